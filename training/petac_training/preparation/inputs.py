"""What the user gave: DICOM, a manifest of NIfTI files, or a cohort."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from petac_imaging.nifti import is_nifti
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal
from petac_training.cohort import Exam, Split, read_cohort
from petac_training.preparation.export import dicom_sources
from petac_training.preparation.lesion_table import LesionTable
from petac_training.preparation.manifest import manifest_sources
from petac_training.preparation.sources import PairedExam, Source, Tell
from petac_validation.reference import Reference


def is_cohort(path: Path) -> bool:
    return any(path.glob("*/exam.json"))


def find_sources(
    inputs: Sequence[Path], table: LesionTable, tell: Tell, progress: Progress = no_progress
) -> list[Source]:
    """In DICOM, or in one manifest."""
    if any(is_cohort(path) for path in inputs):
        raise Refusal("bad_option", "This is a cohort already. Only `petac evaluate` takes one, as its only input.")
    if any(is_nifti(path) for path in inputs):
        raise Refusal("needs_manifest", "A NIfTI file does not say what it is. List the files in a CSV manifest.")
    if not any(path.is_file() and path.suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx") for path in inputs):
        return dicom_sources(inputs, table, tell, progress)
    if len(inputs) > 1:
        raise Refusal("bad_option", "A manifest cannot be given with other input. Give a lesion table with --lesions.")
    return manifest_sources(inputs[0])


def cohort_sources(folder: Path, split: Split | None) -> list[Source]:
    if not (exams := read_cohort(folder, split)):
        raise Refusal("empty_split", f"{folder} has no {split} exams. Choose others with --split.")
    if split is None:  # so that the report tells the exams that a model may have learnt from the others
        exams = [replace(exam, groups={**exam.groups, "split": exam.split}) for exam in exams]
    return [Source(exam.patient, f"{exam.split} split", partial(_read_exam, exam), exam.name) for exam in exams]


def tell_unused(table: LesionTable, tell: Tell) -> None:
    if lines := table.unused_lines():
        tell(f"These lines of the lesion table match no contour of an exam: {', '.join(map(str, lines))}.")


def _read_exam(exam: Exam) -> PairedExam:
    labels = {name: np.array(exam.array(name)) for name in ("ct_seen", "regions", "lesions") if name in exam.units}
    reference = Reference(
        grid=exam.grid,
        ac=exam.volume("ac") if "ac" in exam.units else None,
        ct=exam.volume("ct") if "ct" in exam.units else None,
        ct_seen=labels["ct_seen"] > 0 if "ct_seen" in labels else None,
        suv_factor=exam.facts.suv_factor,
        simulated=exam.simulated,
        regions={name: labels["regions"] == label for label, name in exam.regions.items() if "regions" in labels},
        lesion_labels=labels.get("lesions"),
        lesions=exam.lesions,
    )
    return PairedExam(exam.volume("nac"), exam.facts, reference, exam.groups)
