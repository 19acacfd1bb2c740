"""The lesion statistics of Ma et al. 2024, with their sign: a positive difference means that ours is too low."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from petac_validation.report.rows import Row
from petac_validation.statistics import (
    NORMAL_95,
    anova_p,
    clustered_signed_rank_p,
    fit_mixed_model,
    intraclass_correlation,
)

METRICS = {"suv_max": "SUVmax", "suv_mean": "SUVmean"}
FEATURES = {"hu_mean": "HUmean", "hu_max": "HUmax", "volume_ml": "Volume, mL", "site": "Site", "psma_rads": "PSMA-RADS"}
LEAST_LESIONS = 3
LEAST_LESIONS_PER_COEFFICIENT = 5


@dataclass(frozen=True)
class Repeatability:
    """The bias, the SD and the repeatability coefficient of some lesions' relative differences."""

    lesions: int
    patients: int
    bias_percent: float
    sd_percent: float | None
    rc_percent: float | None


@dataclass(frozen=True)
class Effect:
    """How the relative difference depends on one feature of the lesions."""

    feature: str
    level: str  # for a category, against its commonest level
    beta: float
    error: float
    t: float
    p: float


@dataclass(frozen=True)
class MetricAnalysis:
    """All of Ma's lesion statistics for SUVmax or for SUVmean."""

    repeatability: Repeatability
    icc: float | None
    signed_rank_p: float | None
    effects: list[Effect]


def repeatability(differences: Sequence[float], patients: Sequence[str]) -> Repeatability:
    """Summarise relative differences, allowing for several lesions of one patient."""
    sd = fit_mixed_model(differences, patients).variance ** 0.5 if len(differences) >= LEAST_LESIONS else None
    rc = None if sd is None else NORMAL_95 * 2**0.5 * sd  # 2.77 SD, as in the paper's table 4
    return Repeatability(len(differences), len(set(patients)), float(np.mean(differences)), sd, rc)


def analyse(lesions: Sequence[Row], basis: str) -> dict[str, dict[str, MetricAnalysis]]:
    """Return Ma's statistics by origin and then by metric. Lesions of different origins are never pooled."""
    origins: dict[str, list[Row]] = {}
    for lesion in lesions:
        # The paper takes only PSMA-RADS 4 and 5.
        if lesion[f"{basis}suv_max_percent"] is not None and (lesion["psma_rads"] or "5") >= "4":
            origins.setdefault(lesion["origin"], []).append(lesion)
    return {
        origin: {name: _analyse_metric(rows, metric, f"{basis}{metric}_percent") for metric, name in METRICS.items()}
        for origin, rows in origins.items()
    }


def _analyse_metric(lesions: Sequence[Row], metric: str, error: str) -> MetricAnalysis:
    icc = p = None
    if len(in_suv := [row for row in lesions if row[metric] is not None]) >= LEAST_LESIONS:
        truth = np.array([row[metric] for row in in_suv])
        ours = truth * [1 + row[error] / 100 for row in in_suv]
        icc = intraclass_correlation(truth, ours, _patients(in_suv))
        p = clustered_signed_rank_p(truth - ours, _patients(in_suv))
    features = {metric: f"Original {METRICS[metric]}"} | FEATURES
    effects = [effect for column, name in features.items() for effect in _effects(lesions, error, column, name)]
    return MetricAnalysis(repeatability([-row[error] for row in lesions], _patients(lesions)), icc, p, effects)


def _effects(lesions: Sequence[Row], error: str, column: str, name: str) -> list[Effect]:
    rows = [row for row in lesions if row[column] is not None]
    values, differences = [row[column] for row in rows], [-row[error] for row in rows]
    if len(set(values)) < 2:
        return []
    if isinstance(values[0], str):
        levels = sorted(set(values), key=lambda level: (-values.count(level), level))[1:]
        design = np.array([[value == level for level in levels] for value in values], dtype=float)
    else:
        levels, design = [""], np.array(values)[:, None]
    if len(rows) < LEAST_LESIONS_PER_COEFFICIENT * (len(levels) + 1):
        return []
    fit = fit_mixed_model(differences, _patients(rows), design)
    p = anova_p(differences, _patients(rows), design)
    estimates = zip(levels, fit.coefficients[1:].tolist(), fit.errors[1:].tolist(), strict=True)
    return [Effect(name, level, beta, spread, beta / spread, p) for level, beta, spread in estimates]


def _patients(rows: Sequence[Row]) -> list[str]:
    return [row["patient"] for row in rows]
