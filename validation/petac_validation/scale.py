"""The scale of a scanner's proportional units: fitted on other patients for a report, and measured for a site."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np

from petac_imaging.facts import Scanner
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Unit
from petac_models.calibration import Calibration
from petac_validation.records import UptakeLevel
from petac_validation.statistics import Trend, limits_of_agreement, trend

LEAST_PATIENTS = 10
WIDEST_LIMIT_PERCENT = 20.0


@dataclass(frozen=True)
class SiteExam:
    """What the fit of a scale needs of one exam."""

    name: str
    patient: str
    level: UptakeLevel
    body_diameter_mm: float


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
    """The scale of one scanner and protocol, and how well it serves the exams that it was measured on."""

    scanner: Scanner
    exams: Sequence[SiteExam]
    scale: float | None  # None where the output has its unit already
    errors_percent: Sequence[float]  # of each exam's mean uptake, at the scale fitted on the other patients
    limits_percent: tuple[float, float]
    size_trend: Trend | None  # of the error in percent, against the body's diameter in mm

    def calibration(self, model_sha256: str) -> Calibration:
        """Return the calibration, not yet accepted. Refuse it if one factor does not serve these patients."""
        low, high = self.limits_percent
        if max(-low, high) > WIDEST_LIMIT_PERCENT:
            raise Refusal(
                "limits_too_wide",
                f"The limits of agreement, {low:+.1f} to {high:+.1f} %, reach beyond {WIDEST_LIMIT_PERCENT:.0f} %. "
                "Look at the worst exams with `petac evaluate`, or adapt the model to this scanner with `petac train`.",
            )
        return Calibration(
            scanner=self.scanner,
            model_sha256=model_sha256,
            scale=self.scale,
            limits_of_agreement_percent=self.limits_percent,
            exams=len(self.exams),
            measured_on=date.today(),
        )


def measure_site(scanner: Scanner, exams: Sequence[SiteExam]) -> SiteScale:
    """Fit the scale and its limits of agreement to exams that have passed `require_calibratable`."""
    if (patients := len({exam.patient for exam in exams})) < LEAST_PATIENTS:
        raise Refusal(
            "too_few_exams",
            f"A calibration needs exams of {LEAST_PATIENTS} patients with one scanner and protocol, and this one has "
            f"{patients}. Add exams that hold both the NAC and the CT-corrected PET.",
        )
    scales = [exam.level.known_scale or fitted_scale(exams, exam.patient) for exam in exams]
    gains = np.array(scales, dtype=float) / [exam.level.shape_scale for exam in exams]
    # Only a patient's first exam counts, since a second repeats its error. The log of a ratio is normally distributed.
    first = sorted({exam.patient: index for index, exam in reversed(list(enumerate(exams)))}.values())
    low, high = 100 * np.expm1(limits_of_agreement(np.log(gains[first]).tolist()))
    errors = 100 * (gains - 1)
    return SiteScale(
        scanner=scanner,
        exams=exams,
        scale=fitted_scale(exams) if exams[0].level.known_scale is None else None,
        errors_percent=errors.tolist(),
        limits_percent=(float(low), float(high)),
        size_trend=trend([exams[index].body_diameter_mm for index in first], errors[first].tolist()),
    )


def require_calibratable(scanner: Scanner, level: UptakeLevel) -> None:
    """Refuse an exam whose scanner is unnamed, or whose reference cannot be had in Bq/mL."""
    if not (scanner.manufacturer and scanner.model and scanner.serial):
        raise Refusal(
            "scanner_unknown",
            "The header does not say which scanner this is, so its factor could reach another's scans. Export the "
            "exams with Manufacturer, ManufacturerModelName, and DeviceSerialNumber or StationName.",
        )
    if level.known_scale is None and level.units != (Unit.PROPORTIONAL, Unit.BQ_PER_ML):
        raise Refusal(
            "reference_not_calibrated",
            f"The CT-corrected PET, in {level.units[1]} units, cannot be turned into Bq/mL. Give one in Bq/mL, or "
            "with the patient's weight, the dose and the injection time in its header.",
        )
