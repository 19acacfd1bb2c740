"""What is worked out from a cohort before the first step: usable exams, grid, normalisation and each exam's scale."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, get_args

import numpy as np

from petac_imaging.body import TISSUE_ABOVE_HU
from petac_imaging.facts import Scanner
from petac_imaging.physics.reprojection import correct_by_physics
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.volume import Unit
from petac_models.patching.hints import hint_values
from petac_models.patching.normalisation import ClippedSuv, Normalisation, Nyul, robust_level
from petac_models.patching.tiling import Tiling
from petac_training.cohort import Exam
from petac_training.method import Method
from petac_training.patches.source import STORED, PatchSource, scaled_nac, suv_factor
from petac_training.recipe import from_table, recipe_error

NORMALISATIONS = {kind.kind: kind for kind in get_args(Normalisation)}
EXAMS_FOR_A_FACTOR = 12

log = logging.getLogger(__name__)


def read_normalisation(table: dict[str, Any]) -> Normalisation:
    """Build the normalisation that a recipe's or a run's table describes."""
    if (kind := NORMALISATIONS.get(str(table.get("kind")))) is None:
        raise recipe_error(
            "normalisation.kind", f"must be one of {', '.join(NORMALISATIONS)}, not {table.get('kind')!r}"
        )
    return from_table(kind, table, "normalisation")


def takes_suv(normalisation: dict[str, Any], method: Method) -> bool:
    """Return whether the network's input is in SUV, and not relative to the scan's own level."""
    return normalisation.get("kind") in (ClippedSuv.kind, Nyul.kind) or "pet" in method.needs


def usable(exams: Sequence[Exam], method: Method, in_suv: bool) -> list[Exam]:
    """Return the training and validation exams that hold what the method needs."""
    faults = [(exam, _lack(exam, method, in_suv)) for exam in exams if exam.split != "test"]
    if not any(exam.split == "train" and fault is None for exam, fault in faults):
        why = "; ".join(f"{exam.name} lacks {fault}" for exam, fault in faults[:3] if fault)
        raise Refusal(
            "no_exams", f"No exam can be trained on: {why or 'none is in the train split'}. Add some that can."
        )
    for exam, fault in faults:
        if fault:
            log.warning("Exam %s is left out: it lacks %s.", exam.name, fault)
        else:
            _check_files(exam)
    return [exam for exam, fault in faults if fault is None]


def _check_files(exam: Exam) -> None:
    for name in exam.units:
        try:
            whole = exam.array(name).shape == exam.grid.shape
        except (ValueError, EOFError, FileNotFoundError):
            whole = False
        if not whole:
            raise Refusal(
                "bad_exam", f"Remove exam {exam.name} from the cohort, or copy it again: {name}.npy is damaged."
            )


def _lack(exam: Exam, method: Method, in_suv: bool) -> str | None:
    names = {STORED[part] for part in method.needs}
    if "ac" in names and "ac" not in exam.units:
        return "a corrected PET"
    needs_physics = "ac" in method.needs and exam.units["nac"] is Unit.PROPORTIONAL
    if ("ct" in names or needs_physics) and "ct" not in exam.units:
        return "a CT"
    mixed_units = "ac" in method.needs and (exam.units["ac"] is Unit.SUV_BW) != (exam.units["nac"] is Unit.SUV_BW)
    if ((in_suv or mixed_units) and not suv_factor(exam, "nac")) or (
        "pet" in method.needs and not suv_factor(exam, "ac")
    ):
        return "an SUV factor"
    return None


def fitted_tiling(tiling: Tiling, exams: Sequence[Exam]) -> Tiling:
    """Return the tiling with the cohort's median voxel size wherever the recipe leaves that open.

    The network will know no other size. Only a 2D network takes slices of any thickness.
    """
    usual_mm = np.quantile([exam.grid.upright().spacing_mm for exam in exams], 0.5, axis=0, method="lower").tolist()
    z, y, x = (given or usual for given, usual in zip(tiling.spacing_mm, usual_mm, strict=True))
    return replace(tiling, spacing_mm=(tiling.spacing_mm[0] if tiling.patch[0] == 1 else z, y, x))


def fitted_normalisation(table: dict[str, Any], tiling: Tiling, exams: Sequence[Exam]) -> dict[str, Any]:
    """Return the normalisation's table in full, with Nyul's landmarks fitted on these exams."""
    if table.get("kind") == Nyul.kind and "standard" not in table:
        volumes = (resample(scaled_nac(exam, in_suv=True)[0], tiling.grid_for(exam.grid)) for exam in exams)
        table = table | {"standard": Nyul.fit(volumes).standard}
    return asdict(read_normalisation(table))


def scanner_factors(exams: Sequence[Exam]) -> dict[Scanner, float]:
    """Return the NAC units for one Bq/mL, for each scanner whose NAC is in proportional units.

    No header gives it, so the NAC is corrected by physics with the true CT, which keeps its units, and compared with
    the scanner's corrected PET. A ratio learned on that scale agrees with the physics route and with weights that were
    trained on simulations. One factor for all exams of a scanner keeps the differences between patients, which are
    what a network must learn; `petac calibrate` later measures whatever common error is left.
    """
    groups = defaultdict(list)
    for exam in exams:
        if exam.units["nac"] is Unit.PROPORTIONAL:
            groups[exam.facts.scanner].append(exam)
    return {
        scanner: float(np.median([_nac_units_per_bq_per_ml(exam) for exam in group[:EXAMS_FOR_A_FACTOR]]))
        for scanner, group in groups.items()
    }


def nac_units_per_ac_unit(exam: Exam, factors: dict[Scanner, float]) -> float:
    """Return the factor that brings an exam's corrected PET to the scale of its NAC."""
    if exam.units["nac"] is Unit.PROPORTIONAL:
        return _bq_per_ml(exam, "ac") * factors[exam.facts.scanner]
    return _bq_per_ml(exam, "ac") / _bq_per_ml(exam, "nac")


def _bq_per_ml(exam: Exam, name: str) -> float:
    return 1 / (exam.facts.suv_factor or 1.0) if exam.units[name] is Unit.SUV_BW else 1.0


def _nac_units_per_bq_per_ml(exam: Exam) -> float:
    ct = exam.volume("ct")
    tissue = ct.array > TISSUE_ABOVE_HU
    by_physics = correct_by_physics(exam.volume("nac"), ct, exam.facts.prone).array[tissue].mean()
    return float(by_physics / exam.array("ac")[tissue].mean()) / _bq_per_ml(exam, "ac")


def measure(
    exam: Exam, tiling: Tiling, normalisation: dict[str, Any], method: Method, scales: dict[Scanner, float]
) -> PatchSource:
    """Measure the window, curve and scales of an exam that is on the model's grid, so that it can give patches."""
    volume, input_factor = scaled_nac(exam, takes_suv(normalisation, method))
    factors = {"input": input_factor} | dict.fromkeys(method.needs, 1.0)
    if "pet" in factors:
        factors["pet"] = suv_factor(exam, "ac") or 1.0
    if {"nac", "ac"} & factors.keys():
        factors["nac"] = input_factor / robust_level(volume)
    if "ac" in factors:
        factors["ac"] = factors["nac"] * nac_units_per_ac_unit(exam, scales)
    curve = read_normalisation(normalisation).for_scan(volume)
    return PatchSource(
        exam, tiling.window(volume), curve, factors, method.channels, hint_values(method.hints, exam.facts)
    )
