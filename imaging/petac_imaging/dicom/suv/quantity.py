"""What a PET series' values are, and the factor that makes them SUV."""

from collections.abc import Sequence
from dataclasses import dataclass

from petac_imaging.dicom.files.frames import Frame
from petac_imaging.dicom.files.header import Header, named
from petac_imaging.dicom.suv.body_size import read_weight_kg, to_body_weight
from petac_imaging.dicom.suv.decay import (
    Decay,
    acquisition_times,
    decayed,
    declared_correction,
    read_decay,
    series_time,
)
from petac_imaging.dicom.suv.evidence import Evidence
from petac_imaging.dicom.suv.injection import Injection, read_dose_bq, read_half_life_s, read_injection_time
from petac_imaging.dicom.suv.supplied import Supplied
from petac_imaging.dicom.suv.tracer import radiopharmaceutical
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Unit

_PHILIPS_SUV, _PHILIPS_BQ_PER_ML = 0x70531000, 0x70531009


@dataclass(frozen=True)
class Quantity:
    unit: Unit
    gains: Sequence[float]  # for each slice, from its rescaled values to `unit`
    suv_factor: float | None  # by the SUV formula, whatever the unit
    evidence: Evidence
    weight_kg: float | None
    injection: Injection
    decay: Decay

    def true_suv_factor(self, label: str) -> float:
        if self.unit is Unit.PROPORTIONAL or self.suv_factor is None:
            raise Refusal("no_suv", f"{label} has no SUV: {self.why_no_suv()}")
        return self.suv_factor

    def why_no_suv(self) -> str:
        """The cause and the remedy, or nothing where there is a true SUV."""
        units = self.evidence.used[named("Units")]
        if self.unit is Unit.PROPORTIONAL and units not in ("GML", "CM2ML"):
            return f"its {named('Units')} are {units}, which have no conversion to Bq/mL. Use a calibrated series."
        return self.evidence.why_not() if self.suv_factor is None else ""


def read_quantity(header: Header, frames: Sequence[Frame], supplied: Supplied, label: str) -> Quantity:
    units = "".join(filter(str.isalnum, frames[0].units[:16])) or "missing"
    formula, ready = Evidence(), Evidence()  # for an SUV from activity, and for one that the scanner worked out
    formula.use("Units", units)
    ready.use("Units", units)
    weight_kg = read_weight_kg(header, supplied, formula)
    injection, decay = _timeline(header, frames, supplied, formula)
    factor = _suv_factor(weight_kg, injection, decay)
    decay_gains = decay.gains or [1.0] * len(frames)

    if units in ("GML", "CM2ML"):
        gain = to_body_weight("BSA" if units == "CM2ML" else frames[0].suv_type or "BW", header, supplied, ready)
        if (supplied.weight_kg or supplied.dose_mbq or supplied.injection_time) and not ready.used.get(
            named("PatientWeight")
        ):
            raise _already_suv(label)
        unit = Unit.SUV_BW if gain else Unit.PROPORTIONAL
        return Quantity(unit, [gain or 1.0] * len(frames), 1.0 if gain else None, ready, weight_kg, injection, decay)

    philips_suv = [frame.philips_suv for frame in frames if frame.philips_suv]
    philips_bq = [frame.philips_bq_per_ml for frame in frames if frame.philips_bq_per_ml]
    has_bq = len(philips_bq) == len(frames)
    if len(philips_suv) == len(frames) and not (has_bq and supplied.given()):
        if supplied.given():
            raise _already_suv(label)
        ready.use(_PHILIPS_SUV, f"{philips_suv[0]:g} SUVbw a count")
        return Quantity(Unit.SUV_BW, philips_suv, 1.0, ready, weight_kg, injection, decay)
    if has_bq:
        formula.use(_PHILIPS_BQ_PER_ML, f"{philips_bq[0]:g} Bq/mL a count")
        decay_gains = [gain * scale for gain, scale in zip(decay_gains, philips_bq, strict=True)]
    unit = Unit.BQ_PER_ML if has_bq or units == "BQML" else Unit.PROPORTIONAL
    return Quantity(unit, decay_gains, factor, formula, weight_kg, injection, decay)


def _timeline(
    header: Header, frames: Sequence[Frame], supplied: Supplied, evidence: Evidence
) -> tuple[Injection, Decay]:
    drug = radiopharmaceutical(header)
    dose_bq = read_dose_bq(drug, supplied, evidence)
    # Values corrected to the injection need no time at all, so none can be lacking.
    timing = Evidence() if declared_correction(header) == "ADMIN" else evidence
    half_life_s = read_half_life_s(drug, timing)
    scanned = min(filter(None, acquisition_times(frames)), default=None) or series_time(header)
    injected = None
    if scanned is None:
        timing.lack("AcquisitionTime", "is missing")
    elif half_life_s:
        injected = read_injection_time(drug, supplied, scanned, half_life_s, timing)
    return Injection(dose_bq, half_life_s, injected), read_decay(header, frames, half_life_s, injected, evidence)


def _suv_factor(weight_kg: float | None, injection: Injection, decay: Decay) -> float | None:
    if weight_kg is None or injection.dose_bq is None:
        return None
    if decay.correction == "ADMIN":
        return 1000 * weight_kg / injection.dose_bq
    if decay.start and injection.time and injection.half_life_s:
        return 1000 * weight_kg / (injection.dose_bq * decayed(injection.time, decay.start, injection.half_life_s))
    return None


def _already_suv(label: str) -> Refusal:
    return Refusal(
        "bad_option",
        f"{label} is stored as SUV, which a supplied weight, dose or time cannot change. Leave those out, or export "
        "the series in Bq/mL.",
    )
