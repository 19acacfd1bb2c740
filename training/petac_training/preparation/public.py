"""A cohort from the NCI Imaging Data Commons. Choosing needs no network, since idc-index carries its index."""

import hashlib
import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from petac_imaging.dicom import choose_nac, find_series
from petac_imaging.dicom.kind import _SAYS_NAC as SAYS_NAC
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal
from petac_training.cohort import Exam, Split, read_cohort, read_exam
from petac_training.preparation import export
from petac_training.preparation.lesion_table import LesionTable
from petac_training.preparation.sources import PairedExam, Source, Tell, Walk
from petac_training.preparation.writing import USUAL_SHARES, Shares, draw, store

LEAST_SLICES = 20
# petac's real test exam is of this patient, so no model may learn from them.
HELD_OUT_PATIENT = "ACRIN-NSCLC-FDG-PET-042"
_NO_VOLUME = re.compile(
    r"(?<![a-z])(mip|cor|coronal|sag|sagittal|fusion|fused|gated?|dyn\w*|scout|topogram)(?![a-z])", re.I
)
_QUERY = f"""
    SELECT collection_id, PatientID, StudyInstanceUID, SeriesInstanceUID, Modality, instanceCount, series_size_MB,
           source_DOI, license_short_name, coalesce(SeriesDescription, '') AS description
    FROM index
    WHERE Modality IN ('PT', 'CT') AND instanceCount >= {LEAST_SLICES}
      AND license_short_name IN ('CC BY 3.0', 'CC BY 4.0') AND PatientID != '{HELD_OUT_PATIENT}'
      AND NOT regexp_matches(collection_id, 'phantom|mouse|pseudo_phi')
      AND StudyInstanceUID IN (SELECT StudyInstanceUID FROM index WHERE Modality = 'PT')
    ORDER BY StudyInstanceUID, SeriesInstanceUID
"""


@dataclass(frozen=True)
class PublicStudy:
    collection: str
    patient: str
    uid: str
    files: dict[str, int]  # the number in each series, by its UID
    size_mb: float
    credit: str

    @property
    def name(self) -> str:
        return f"idc-{_digest(self.uid)}"


def open_archive() -> Any:
    try:
        from idc_index import IDCClient
    except ModuleNotFoundError as error:
        raise Refusal("missing_extra", "--public needs idc-index. Install petac with its `public` extra.") from error
    return IDCClient()


def select(archive: Any, collections: Sequence[str] = (), seed: int = 0) -> list[PublicStudy]:
    """The CC BY studies with NAC, corrected PET and CT by their descriptions, in a shuffled order of patients."""
    by_study: dict[str, list[Any]] = {}
    for series in archive.sql_query(_QUERY).itertuples():
        if not _NO_VOLUME.search(series.description):
            by_study.setdefault(series.StudyInstanceUID, []).append(series)
    studies = [study for series in by_study.values() if (study := _study(series))]
    if unknown := set(collections) - (known := {study.collection for study in studies}):
        raise Refusal(
            "unknown_collection", f"{min(unknown)} has no such exams. Choose from {', '.join(sorted(known))}."
        )
    chosen = [study for study in studies if not collections or study.collection in collections]
    return sorted(chosen, key=lambda study: draw(f"order {study.patient}", seed))


def describe(studies: Sequence[PublicStudy]) -> str:
    lines = [f"{count:>5}  {credit}" for credit, count in Counter(study.credit for study in studies).most_common()]
    patients, size_gb = len({study.patient for study in studies}), sum(study.size_mb for study in studies) / 1000
    return "\n".join([*lines, f"Exams: {len(studies)}. Patients: {patients}. To download: {size_gb:.1f} GB."])


def prepare_public(
    archive: Any,
    studies: Sequence[PublicStudy],
    folder: Path,
    tell: Tell,
    shares: Shares = USUAL_SHARES,
    seed: int = 0,
    progress: Progress = no_progress,
) -> list[Exam]:
    """Downloads one study at a time, and passes over those that an earlier run finished."""

    def write(name: str, source: Source, paired: PairedExam) -> Exam:
        patient = f"idc-{_digest(source.patient)}"
        return store(paired, folder / name, patient, splits.setdefault(patient, _split(source.patient, shares, seed)))

    if any(not path.name.startswith("idc-") for path in folder.glob("*")):
        raise Refusal("output_exists", f"{folder} holds something else than a public cohort. Give a new folder.")
    earlier = [read_exam(path.parent) for path in folder.glob("*/exam.json")]
    splits = {exam.patient: exam.split for exam in earlier}  # another seed must not move a patient
    sources = [
        Source(study.patient, f"{study.patient}, study {study.uid}", partial(_fetch, archive, study), study.name)
        for study in studies
        if not (folder / study.name / "exam.json").exists()
    ]
    walk = Walk("downloading", tell, progress)
    if list(walk.over(sources, write)) or earlier:
        return read_cohort(folder)
    raise walk.nothing_usable()


def _study(series: Sequence[Any]) -> PublicStudy | None:
    pet = [one for one in series if one.Modality == "PT"]
    uncorrected = [one for one in pet if SAYS_NAC.search(one.description)]
    # Two reconstructions of one acquisition have the same number of slices.
    counts = {one.instanceCount for one in uncorrected} & {one.instanceCount for one in pet if one not in uncorrected}
    ct = [one for one in series if one.Modality == "CT"]
    if not counts or not ct:
        return None
    wanted, first = [one for one in pet if one.instanceCount in counts] + ct, uncorrected[0]
    return PublicStudy(
        collection=first.collection_id,
        patient=first.PatientID,
        uid=first.StudyInstanceUID,
        files={one.SeriesInstanceUID: int(one.instanceCount) for one in wanted},
        size_mb=sum(one.series_size_MB for one in wanted),
        credit=f"{first.collection_id}, NCI Imaging Data Commons, doi:{first.source_DOI}, {first.license_short_name}",
    )


def _fetch(archive: Any, study: PublicStudy) -> PairedExam:
    with tempfile.TemporaryDirectory(prefix="petac-") as scratch:
        archive.download_from_selection(
            scratch, seriesInstanceUID=list(study.files), dirTemplate="%SeriesInstanceUID", show_progress_bar=False
        )
        # idc-index only logs a failure, and a CT that lacks its last slices would look whole.
        arrived, expected = sum(1 for _ in Path(scratch).glob("*/*.dcm")), sum(study.files.values())
        if not arrived:
            raise ConnectionError(
                "nothing came from the Imaging Data Commons. Check the network; the same command resumes."
            )
        if arrived < expected:
            raise Refusal("download_incomplete", f"{arrived} of its {expected} files arrived. Run the command again.")
        found = find_series([Path(scratch)])
        nac = max(choose_nac(found), key=lambda series: len(series.instances))
        return replace(export.read_exam(nac, found.series, LesionTable()), credit=study.credit)


def _split(patient: str, shares: Shares, seed: int) -> Split:
    """From the patient alone, so that a longer run agrees with a shorter one."""
    left = draw(patient, seed) * sum(shares.values())
    for split, share in shares.items():
        if (left := left - share) < 0:
            return split
    return "train"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]
