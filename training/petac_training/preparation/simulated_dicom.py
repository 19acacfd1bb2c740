"""A simulated cohort as the DICOM studies that a PET/CT scanner would have written."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from petac_imaging.body import TISSUE_ABOVE_HU
from petac_imaging.dicom.writing.phantom import write_phantom_series
from petac_imaging.drafts import draft_of
from petac_imaging.physics.attenuation import WATER_MU_PER_CM, hu_to_mu, mu_to_hu
from petac_imaging.physics.table import Table, table_attenuation
from petac_imaging.progress import Progress, no_progress
from petac_training.cohort import Exam

KINDS: tuple[Literal["nac", "ac", "ct"], ...] = ("nac", "ac", "ct")
BODY_LENGTH_MM = 1400.0  # a person weighs about as much as this length of their trunk
LEAST_ADULT_KG = 55.0


def write_studies(exams: Sequence[Exam], folder: Path, progress: Progress = no_progress) -> None:
    """Write each simulated exam as `folder`/EXAM/{nac,ac,ct}, whole or not at all. Those already there are kept."""
    for done, exam in enumerate(exams, start=1):
        if not (folder / exam.name).exists():
            with draft_of(folder / exam.name) as draft:
                _write_study(exam, draft)
        progress("Writing DICOM", done, len(exams))


def _write_study(exam: Exam, folder: Path) -> None:
    volumes = {kind: exam.volume(kind) for kind in KINDS}
    ct = volumes["ct"]
    mu, table = hu_to_mu(ct.array), exam.table()
    if table is None:  # a training exam's `ac` is what the usual table would give
        table = table_attenuation(ct.array > TISSUE_ABOVE_HU, ct.grid.spacing_mm[1], Table(), exam.facts.prone)
    volumes["ct"] = ct.with_array(mu_to_hu(mu + table))
    facts = replace(exam.facts, weight_kg=exam.facts.weight_kg or _weight_kg(exam, mu))
    marks = {"SyntheticData": "YES", "StudyDescription": "SIMULATED, no real person"}
    for kind, volume in volumes.items():
        write_phantom_series(
            volume, folder / kind, kind, exam=exam.name, patient=exam.patient, facts=facts, attributes=marks
        )


def _weight_kg(exam: Exam, mu_per_cm: np.ndarray) -> float:
    """Return a plausible weight, which a header needs for an SUV. The dose is then chosen to give the exam's own."""
    in_view_kg = float(mu_per_cm.sum()) / WATER_MU_PER_CM * exam.grid.voxel_ml / 1000
    grown = min((exam.facts.age_years or 18) / 18, 1)
    return round(max(in_view_kg * max(BODY_LENGTH_MM / exam.grid.extent_mm[0], 1), LEAST_ADULT_KG * grown))
