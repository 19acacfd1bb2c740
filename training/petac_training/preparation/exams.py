"""Writing paired exams as a cohort that is split by patient, and reading them back for evaluation."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.volume import Unit
from petac_training.cohort import Exam, Split, is_cohort, read_cohort, write_exam
from petac_validation.exams.contours import label_volume
from petac_validation.exams.sources import Echo, ExamLoop, ExamSource, PairedExam
from petac_validation.reference import Reference

# The splits get their first patient in this order, so a lone exam is tested and never trained on.
Shares = Mapping[Split, float]
USUAL_SHARES: Shares = {"test": 0.2, "train": 0.6, "validation": 0.2}


def prepare(
    sources: Sequence[ExamSource],
    folder: Path,
    echo: Echo,
    shares: Shares = USUAL_SHARES,
    seed: int = 0,
    progress: Progress = no_progress,
) -> list[Exam]:
    """Write the usable exams to a cohort, and return them.

    A patient gets a split only once an exam has been read, so exams that are left out do not upset the shares.
    """
    patients: dict[str, tuple[str, Split]] = {}

    def write(name: str, source: ExamSource, paired: PairedExam) -> Exam:
        counts = Counter(split for _, split in patients.values())
        emptiest = min((split for split in shares if shares[split]), key=lambda split: counts[split] / shares[split])
        patient, split = patients.setdefault(source.patient, (f"patient-{len(patients) + 1:04}", emptiest))
        return write_paired_exam(paired, folder / name, patient, split)

    loop = ExamLoop("preparing", echo, progress)
    if exams := list(loop.over(sorted(sources, key=lambda source: seeded_fraction(source.patient, seed)), write)):
        return exams
    raise loop.nothing_usable()


def require_empty(folder: Path) -> None:
    """Refuse an output folder that holds anything.

    A cohort stores no patient IDs, so adding to one could put a patient into two splits.
    """
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Refusal("output_exists", f"{folder} is not an empty folder. Give a new one.")


def seeded_fraction(patient: str, seed: int) -> float:
    """Return a number from 0 to 1 that looks random but depends only on the arguments."""
    return int.from_bytes(hashlib.sha256(f"{seed} {patient}".encode()).digest()[:6]) / 2**48


def write_paired_exam(paired: PairedExam, folder: Path, patient: str, split: Split) -> Exam:
    """Write one exam to its folder in a cohort, with all arrays on the reference's grid."""
    reference = paired.reference
    volumes = {"nac": resample(paired.nac, reference.grid), "ac": reference.ac, "ct": reference.ct}
    regions = [np.flatnonzero(mask) for mask in reference.regions.values()]
    labels = {
        "ct_seen": reference.ct_seen,
        "lesions": reference.lesion_labels,
        "regions": label_volume(regions, reference.grid) if regions else None,
    }
    arrays: dict[str, np.ndarray] = {name: volume.array for name, volume in volumes.items() if volume}
    arrays |= {name: array for name, array in labels.items() if array is not None}
    exam = Exam(
        folder=folder,
        patient=patient,
        split=split,
        simulated=reference.simulated,
        grid=reference.grid,
        units=dict.fromkeys(arrays, Unit.LABEL) | {name: volume.unit for name, volume in volumes.items() if volume},
        facts=paired.facts,
        regions=dict(enumerate(reference.regions, start=1)),
        lesions=reference.lesions,
        groups=paired.groups,
        credit=paired.credit,
    )
    if reference.table is not None:
        table = np.broadcast_to(reference.table, reference.grid.shape)
        arrays["table"] = table[table.any(axis=(1, 2))].mean(axis=0)  # of the slices that the CT covers
    write_exam(exam, arrays)
    return exam


def refuse_cohorts(inputs: Sequence[Path]) -> None:
    """Refuse a cohort among inputs that should be DICOM or a manifest."""
    if any(is_cohort(path) for path in inputs):
        raise Refusal("bad_option", "This is a cohort already. Only `petac evaluate` takes one, as its only input.")


def cohort_sources(folder: Path, split: Split | None) -> list[ExamSource]:
    """Return the exams of one split of a cohort, or of all splits, for evaluation."""
    if not (exams := read_cohort(folder, split)):
        raise Refusal("empty_split", f"{folder} has no {split} exams. Choose others with --split.")
    if split is None:  # so that the report tells the exams that a model may have learnt from the others
        exams = [replace(exam, groups={**exam.groups, "split": exam.split}) for exam in exams]
    return [ExamSource(exam.patient, f"{exam.split} split", partial(_read_exam, exam), exam.name) for exam in exams]


def _read_exam(exam: Exam) -> PairedExam:
    labels = {name: np.array(exam.array(name)) for name in ("ct_seen", "regions", "lesions") if name in exam.units}
    reference = Reference(
        grid=exam.grid,
        ac=exam.volume("ac") if "ac" in exam.units else None,
        ct=exam.volume("ct") if "ct" in exam.units else None,
        ct_seen=labels["ct_seen"] > 0 if "ct_seen" in labels else None,
        suv_factor=exam.facts.suv_factor,
        simulated=exam.simulated,
        table=exam.table(),
        regions={name: labels["regions"] == label for label, name in exam.regions.items() if "regions" in labels},
        lesion_labels=labels.get("lesions"),
        lesions=exam.lesions,
    )
    return PairedExam(exam.volume("nac"), exam.facts, reference, exam.groups)
