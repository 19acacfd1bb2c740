"""The corrected PET on the scale of the NAC, for methods that learn the ratio between them."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from petac_imaging.body import TISSUE_ABOVE_HU
from petac_imaging.facts import Scanner
from petac_imaging.physics.reprojection import correct_by_physics
from petac_imaging.volume import Unit
from petac_training.cohort import Exam

EXAMS_FOR_A_FACTOR = 12


def scanner_factors(exams: Sequence[Exam]) -> dict[Scanner, float]:
    """NAC units for one Bq/mL, for each scanner whose NAC is in proportional units.

    No header gives it, so the NAC is corrected by physics with the true CT, which keeps its units, and held against
    the scanner's corrected PET. A ratio learned on that scale agrees with the physics route and with weights that were
    trained on simulations. One factor for all exams of a scanner keeps the differences between patients, which are
    what a network must learn; `petac calibrate` later measures whatever common error is left.
    """
    groups = defaultdict(list)
    for exam in exams:
        if exam.units["nac"] is Unit.PROPORTIONAL:
            groups[exam.facts.scanner].append(exam)
    return {
        scanner: float(np.median([_factor(exam) for exam in group[:EXAMS_FOR_A_FACTOR]]))
        for scanner, group in groups.items()
    }


def nac_units_per_ac_unit(exam: Exam, factors: dict[Scanner, float]) -> float:
    if exam.units["nac"] is Unit.PROPORTIONAL:
        return _bq_per_ml(exam, "ac") * factors[exam.facts.scanner]
    return _bq_per_ml(exam, "ac") / _bq_per_ml(exam, "nac")


def _bq_per_ml(exam: Exam, name: str) -> float:
    return 1 / (exam.facts.suv_factor or 1.0) if exam.units[name] is Unit.SUV_BW else 1.0


def _factor(exam: Exam) -> float:
    ct = exam.volume("ct")
    tissue = ct.array > TISSUE_ABOVE_HU
    by_physics = correct_by_physics(exam.volume("nac"), ct, exam.facts.prone).array[tissue].mean()
    return float(by_physics / exam.array("ac")[tissue].mean()) / _bq_per_ml(exam, "ac")
