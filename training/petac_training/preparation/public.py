"""Downloading the chosen exams of the public archive into a cohort."""

import hashlib
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from petac_imaging.dicom import Series, choose_nac, find_series
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal
from petac_training.cohort import Exam, Split, read_cohort, read_exam
from petac_training.preparation import export
from petac_training.preparation.archive import PublicStudy
from petac_training.preparation.lesion_table import LesionTable
from petac_training.preparation.sources import PairedExam, Source, Tell, Walk
from petac_training.preparation.writing import USUAL_SHARES, Shares, draw, store
from petac_validation.pairing import references_for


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
        patient = _label(source.patient)
        return store(paired, folder / name, patient, splits.setdefault(patient, _split(source.patient, shares, seed)))

    if any(not path.name.startswith("idc-") for path in folder.glob("*")):
        raise Refusal("output_exists", f"{folder} holds something else than a public cohort. Give a new folder.")
    earlier = [read_exam(path.parent) for path in folder.glob("*/exam.json")]
    splits = {exam.patient: exam.split for exam in earlier}  # another seed must not move a patient
    sources = [
        Source(study.patient, f"{study.patient}, study {study.uid}", partial(_fetch, archive, study), _label(study.uid))
        for study in studies
        if not (folder / _label(study.uid) / "exam.json").exists()
    ]
    walk = Walk("downloading", tell, progress)
    if list(walk.over(sources, write)) or earlier:
        return read_cohort(folder)
    raise walk.nothing_usable()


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
        nac = max(choose_nac(found), key=lambda series: _merit(series, found.series))
        return replace(export.read_exam(nac, found.series, LesionTable()), credit=study.credit)


def _merit(nac: Series, study: Sequence[Series]) -> tuple[int, int]:
    """Of a study's NAC series, the longest with the most references is taken."""
    references = () if nac.problem() else references_for(nac, study)
    return sum(series is not None for series in references), len(nac.instances)


def _split(patient: str, shares: Shares, seed: int) -> Split:
    """From the patient alone, so that a longer run agrees with a shorter one."""
    left = draw(patient, seed) * sum(shares.values())
    for split, share in shares.items():
        if (left := left - share) < 0:
            return split
    return "train"


def _label(text: str) -> str:
    return f"idc-{hashlib.sha256(text.encode()).hexdigest()[:10]}"
