"""Making a cohort from the NCI Imaging Data Commons.

Choosing the exams needs no network, since the idc-index package carries the index.
"""

import hashlib
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import numpy as np

from petac_imaging.dicom import Series, choose_nac, find_series
from petac_imaging.dicom.kind import SAYS_NAC
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_training.cohort import Exam, Split, read_cohort, read_exam
from petac_training.preparation.exams import USUAL_SHARES, Shares, seeded_fraction, write_paired_exam
from petac_validation.exams.contours import LesionTable
from petac_validation.exams.finding import read_dicom_exam
from petac_validation.exams.sources import Echo, ExamLoop, ExamSource, PairedExam
from petac_validation.pairing import references_for

LEAST_SLICES = 20
# petac's real test exam is of this patient, so no model may learn from them.
HELD_OUT_PATIENT = "ACRIN-NSCLC-FDG-PET-042"
# These descriptions mark a series that is not one static, transverse volume. In "CT Atten Cor", "cor" is not coronal.
_NO_VOLUME = re.compile(
    r"(?<![a-z])(mip|(?<!atten )cor|coronal|sag|sagittal|gated?|dyn\w*|scout|topogram)(?![a-z])", re.I
)


@dataclass(frozen=True)
class PublicStudy:
    """One study of the archive, as its index describes it."""

    collection: str
    patient: str
    uid: str
    files: dict[str, int]  # the number in each series, by its UID
    size_mb: float
    credit: str


def open_archive() -> Any:
    """Return idc-index's client, with its index cut down to the PET and CT series of studies with a PET."""
    try:
        from idc_index import IDCClient
    except ModuleNotFoundError as error:
        raise Refusal("missing_extra", "--public needs idc-index. Install petac with its `public` extra.") from error
    archive = IDCClient()
    # The client goes through its whole index, a million series, for each download.
    index = archive.index
    with_pet = index.StudyInstanceUID.isin(index.StudyInstanceUID[index.Modality == "PT"])
    archive.index = index[with_pet & index.Modality.isin(["PT", "CT"])].fillna({"SeriesDescription": ""})
    return archive


def select_studies(archive: Any, collections: Sequence[str] = (), seed: int = 0) -> list[PublicStudy]:
    """Return the CC BY studies whose descriptions suggest a NAC, a corrected PET and a CT, with patients shuffled."""
    by_study: dict[str, list[Any]] = {}
    for series in filter(_is_usable, archive.index.sort_values(["StudyInstanceUID", "SeriesInstanceUID"]).itertuples()):
        by_study.setdefault(series.StudyInstanceUID, []).append(series)
    studies = [study for series in by_study.values() if (study := _study(series))]
    if unknown := set(collections) - (known := {study.collection for study in studies}):
        raise Refusal(
            "unknown_collection", f"{min(unknown)} has no such exams. Choose from {', '.join(sorted(known))}."
        )
    chosen = [study for study in studies if not collections or study.collection in collections]
    return sorted(chosen, key=lambda study: seeded_fraction(f"order {study.patient}", seed))


def describe_studies(studies: Sequence[PublicStudy]) -> str:
    """Return a text that counts the studies of each collection, and gives the size of the download."""
    lines = [f"{count:>5}  {credit}" for credit, count in Counter(study.credit for study in studies).most_common()]
    patients, size_gb = len({study.patient for study in studies}), sum(study.size_mb for study in studies) / 1000
    return "\n".join([*lines, f"Exams: {len(studies)}. Patients: {patients}. To download: {size_gb:.1f} GB."])


def _is_usable(series: Any) -> bool:
    return (
        series.license_short_name in ("CC BY 3.0", "CC BY 4.0")
        and series.PatientID != HELD_OUT_PATIENT
        and series.instanceCount >= LEAST_SLICES
        and not re.search("phantom|mouse|pseudo_phi", series.collection_id)
        and not _NO_VOLUME.search(series.SeriesDescription)
    )


def _study(series: Sequence[Any]) -> PublicStudy | None:
    pet = [one for one in series if one.Modality == "PT"]
    uncorrected = [one for one in pet if SAYS_NAC.search(one.SeriesDescription)]
    if not 0 < len(uncorrected) < len(pet) < len(series):
        return None
    first = series[0]
    return PublicStudy(
        collection=first.collection_id,
        patient=first.PatientID,
        uid=first.StudyInstanceUID,
        files={one.SeriesInstanceUID: int(one.instanceCount) for one in series},
        size_mb=sum(one.series_size_MB for one in series),
        credit=f"{first.collection_id}, NCI Imaging Data Commons, doi:{first.source_DOI}, {first.license_short_name}",
    )


def prepare_public(
    archive: Any,
    studies: Sequence[PublicStudy],
    folder: Path,
    echo: Echo,
    shares: Shares = USUAL_SHARES,
    seed: int = 0,
    progress: Progress = no_progress,
) -> list[Exam]:
    """Download studies into a cohort, one at a time, and skip those that an earlier run finished."""

    def write(name: str, source: ExamSource, paired: PairedExam) -> Exam:
        nac, patient = resample(paired.nac, paired.reference.grid).array, _label(source.patient)
        if twin := next((exam for exam in exams if _holds(exam, nac)), None):
            raise Refusal("duplicate_exam", f"Its NAC is that of {twin.name}, under other identifiers.")
        split = splits.setdefault(patient, _split(source.patient, shares, seed))
        try:
            return write_paired_exam(paired, folder / name, patient, split)
        except OSError:
            _require_room(folder, 3 * nac.nbytes / 1e6, "Make room")
            raise

    if any(not path.name.startswith("idc-") for path in folder.glob("*")):
        raise Refusal("output_exists", f"{folder} holds something else than a public cohort. Give a new folder.")
    exams = [read_exam(path.parent) for path in folder.glob("*/exam.json")]
    splits = {exam.patient: exam.split for exam in exams}  # another seed must not move a patient
    sources = [
        ExamSource(
            study.patient, f"{study.patient}, study {study.uid}", partial(_fetch, archive, study), _label(study.uid)
        )
        for study in studies
        if not (folder / _label(study.uid) / "exam.json").exists()
    ]
    loop = ExamLoop("downloading", echo, progress)
    for exam in loop.over(sources, write):
        exams.append(exam)
    if exams:
        return read_cohort(folder)
    raise loop.nothing_usable()


def _holds(exam: Exam, nac: np.ndarray) -> bool:
    """Return whether an exam has these very values. One slice spares reading the rest of nearly every other."""
    if exam.grid.shape != nac.shape:
        return False
    stored, middle = exam.array("nac"), len(nac) // 2
    return np.array_equal(stored[middle], nac[middle]) and np.array_equal(stored, nac)


def _require_room(folder: Path, needed_mb: float, remedy: str) -> None:
    if (free_mb := shutil.disk_usage(folder).free / 1e6) < needed_mb:
        raise OSError(
            f"the disk that holds {folder} is full: it has {free_mb:,.0f} MB free, and the next exam needs "
            f"{needed_mb:,.0f} MB. {remedy}; the same command resumes."
        )


def _require_network() -> None:
    """Raise ConnectionError unless the archive answers at all, which tells a lost study from a lost network."""
    from idc_index import index

    try:
        httpx.head(index.aws_endpoint_url, timeout=30)
    except httpx.TransportError as error:
        raise ConnectionError(
            "the Imaging Data Commons does not answer. Check the network; the same command resumes."
        ) from error


def _fetch(archive: Any, study: PublicStudy) -> PairedExam:
    from idc_index.index import IDCClientInsufficientDiskSpaceError

    with tempfile.TemporaryDirectory(prefix="petac-") as scratch:
        with suppress(IDCClientInsufficientDiskSpaceError):  # it is told below, like a disk that fills meanwhile
            archive.download_from_selection(
                scratch, seriesInstanceUID=list(study.files), dirTemplate="%SeriesInstanceUID", show_progress_bar=False
            )
        # idc-index only logs a failure, and a CT that lacks its last slices would look whole.
        arrived, expected = sum(1 for _ in Path(scratch).glob("*/*.dcm")), sum(study.files.values())
        if arrived < expected:
            missing_mb = study.size_mb * (1 - arrived / expected)
            _require_room(Path(scratch).parent, missing_mb, "Make room, or set TMPDIR to a folder on another disk")
            _require_network()
            raise Refusal("download_incomplete", f"{arrived} of its {expected} files arrived. Run the command again.")
        found = find_series([Path(scratch)])
        nac = max(choose_nac(found), key=lambda series: _merit(series, found.series))
        return replace(read_dicom_exam(nac, found.series, LesionTable()), credit=study.credit)


def _merit(nac: Series, study: Sequence[Series]) -> tuple[int, int]:
    """Rank a study's NAC series: first by their number of references, then by their length."""
    references = () if nac.problem() or nac.not_static() else references_for(nac, study)
    return sum(series is not None for series in references), len(nac.instances)


def _split(patient: str, shares: Shares, seed: int) -> Split:
    """Draw a patient's split without regard to the others, so that a longer run agrees with a shorter one."""
    left = seeded_fraction(patient, seed) * sum(shares.values())
    for split, share in shares.items():
        if (left := left - share) < 0:
            return split
    return "train"


def _label(text: str) -> str:
    return f"idc-{hashlib.sha256(text.encode()).hexdigest()[:10]}"
