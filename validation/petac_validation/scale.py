"""The scale of a scanner's proportional units: fitted on other patients for a report, and measured for a site."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from petac_validation.records import UptakeLevel
from petac_validation.statistics import Trend, limits_of_agreement, trend

LOWEST_RATIO = 0.01  # that of a lesion which is lost, since 0 has no logarithm


@dataclass(frozen=True)
class SiteExam:
    """What the fit of a scale needs of one exam."""

    name: str
    patient: str
    level: UptakeLevel
    body_diameter_mm: float
    hot_spots: Sequence[float] = ()  # our highest value over the reference's, once the means are made equal

    def gain(self, scale: float | None) -> float:
        """Return our mean uptake over the reference's, at a calibration's scale."""
        return (self.level.known_scale or scale or 1.0) / self.level.shape_scale


def fitted_scale(exams: Sequence[SiteExam], without_patient: str | None = None) -> float | None:
    """Return the geometric mean of the patients' scales, or None with no patient.

    Each patient counts once. All exams must be of one scanner and protocol.
    """
    logs = defaultdict(list)
    for exam in exams:
        if exam.patient != without_patient:
            logs[exam.patient].append(np.log(exam.level.shape_scale))
    return float(np.exp(np.mean([np.mean(values) for values in logs.values()]))) if logs else None


@dataclass(frozen=True)
class SiteScale:
    """The scale of one scanner, protocol and tracer, and how well it serves the exams that it was measured on."""

    exams: Sequence[SiteExam]
    patients: int
    scale: float | None  # None where the output has its unit already
    errors_percent: Sequence[float]  # of each exam's mean uptake, at the scale fitted on the other patients
    limits_percent: tuple[float, float] | None  # None with fewer than three patients
    size_trend: Trend | None  # of the error in percent, against the body's diameter in mm
    hot_spot_errors_percent: Sequence[float]  # of their highest values, at the same scales
    hot_spot_limits_percent: tuple[float, float] | None


def measure_site(exams: Sequence[SiteExam], scale: float | None = None) -> SiteScale:
    """Fit the scale and its limits of agreement to some exams. A `scale` that is given is only tested."""
    if scale is None:
        scales = [fitted_scale(exams, exam.patient) or exam.level.shape_scale for exam in exams]
        scale = fitted_scale(exams) if exams and exams[0].level.known_scale is None else None
    else:
        scales = [scale] * len(exams)
    gains = np.array([exam.gain(its_scale) for exam, its_scale in zip(exams, scales, strict=True)])
    # Only a patient's first exam counts, since a second repeats its error.
    first = sorted({exam.patient: index for index, exam in reversed(list(enumerate(exams)))}.values())
    errors = 100 * (gains - 1)
    spots = np.array([gains[index] * ratio for index in first for ratio in exams[index].hot_spots])
    return SiteScale(
        exams=exams,
        patients=len(first),
        scale=scale,
        errors_percent=errors.tolist(),
        limits_percent=ratio_limits_percent(gains[first]),
        size_trend=trend([exams[index].body_diameter_mm for index in first], errors[first].tolist()),
        hot_spot_errors_percent=(100 * (spots - 1)).tolist(),
        hot_spot_limits_percent=ratio_limits_percent(spots),
    )


def ratio_limits_percent(ratios: np.ndarray, weights: Sequence[float] | None = None) -> tuple[float, float] | None:
    """Return the 95 % limits of ratios, whose logarithm is normally distributed."""
    if len(ratios) < 3:
        return None
    low, high = 100 * np.expm1(limits_of_agreement(np.log(ratios.clip(min=LOWEST_RATIO)).tolist(), weights))
    return float(low), float(high)
