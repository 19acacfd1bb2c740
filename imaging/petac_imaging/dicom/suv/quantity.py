"""What a PET series' values are, and the factor that makes them SUV."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Self

import numpy as np

from petac_imaging.dicom.files.frames import Frame
from petac_imaging.dicom.files.header import Header, named
from petac_imaging.dicom.suv.body_size import read_weight_kg, to_body_weight
from petac_imaging.dicom.suv.decay import acquisition_times, decayed, declared_correction, mean_time_s
from petac_imaging.dicom.suv.evidence import Evidence, Supplied
from petac_imaging.dicom.suv.timeline import Timeline, read_timeline, states_injection_time
from petac_imaging.dicom.suv.tracer import radiopharmaceutical, read_dose_bq, read_half_life_s
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Unit, Volume

_PHILIPS_SUV, _PHILIPS_BQ_PER_ML = 0x70531000, 0x70531009
_MOST_OF_DOSE = 1.2  # an image holds at most the dose, but for errors of calibration and of scatter correction
_SAMPLED_EVERY_MM = 20


@dataclass(frozen=True)
class Injection:
    """What a result's header may say of the injection. None stands for what is missing or not believed."""

    dose_bq: float | None
    half_life_s: float | None
    time: datetime | None


@dataclass(frozen=True)
class Decay:
    """How values are decay-corrected. Where the header allows, they are brought to START, which viewers understand."""

    correction: str  # DecayCorrection of the values after `gains`
    acquired: Sequence[datetime | None]  # for each slice, by the clock of `start`
    start: datetime | None = None  # for START; never after the first acquisition
    gains: Sequence[float] | None = None  # for each slice

    def without_times(self) -> Self:
        """Return the same correction, for a series whose times are not believed."""
        return replace(self, acquired=[None] * len(self.acquired), start=None)


@dataclass(frozen=True)
class Quantity:
    """The unit of a series' values, and all that its SUV is computed from."""

    unit: Unit
    gains: Sequence[float]  # for each slice, from its rescaled values to `unit`
    suv_factor: float | None  # by the SUV formula, whatever the unit
    evidence: Evidence
    weight_kg: float | None
    injection: Injection
    decay: Decay

    def true_suv_factor(self, label: str) -> float:
        """Return SUVbw for one `unit`, or raise a Refusal that says why there is none."""
        if self.unit is Unit.PROPORTIONAL or self.suv_factor is None:
            raise Refusal("no_suv", f"{label} has no SUV: {self.why_no_suv()}")
        return self.suv_factor

    def why_no_suv(self) -> str:
        """Return the cause and the remedy, or "" where there is a true SUV."""
        units = self.evidence.used[named("Units")]
        if self.unit is Unit.PROPORTIONAL and units not in ("GML", "CM2ML"):
            return f"its {named('Units')} are {units}, which have no conversion to Bq/mL. Use a calibrated series."
        return self.evidence.why_not() if self.suv_factor is None else ""

    def held_against(self, image: Volume) -> Self:
        """Return this quantity, but without SUV, dose and times if an image in Bq/mL holds more than was injected."""
        if image.unit is not Unit.BQ_PER_ML or (dose_bq := _dose_left_bq(self.injection, self.decay)) is None:
            return self
        # Sampling saves computing a deferred image twice. Only a suspect one is summed whole.
        stride = max(int(_SAMPLED_EVERY_MM / image.grid.spacing_mm[0]), 1)
        if _activity_bq(image, stride) <= dose_bq or (total_bq := _activity_bq(image, 1)) <= _MOST_OF_DOSE * dose_bq:
            return self
        evidence = deepcopy(self.evidence)
        fault = (
            f"and the times leave {dose_bq / 1e6:.3g} MBq at the scan, but the image holds {total_bq / 1e6:.3g} MBq, "
            "so the dose, a time or the image's scale is wrong"
        )
        evidence.lack("RadionuclideTotalDose", fault, "--dose-mbq or --uptake-min")
        injection = replace(self.injection, dose_bq=None, time=None)
        return replace(self, suv_factor=None, evidence=evidence, injection=injection, decay=self.decay.without_times())


def read_quantity(header: Header, frames: Sequence[Frame], supplied: Supplied, label: str) -> Quantity:
    """Work out from the headers what a PET's values are, and how they become SUV."""
    units = "".join(filter(str.isalnum, frames[0].units[:16])) or "missing"
    formula, ready = Evidence(), Evidence()  # for an SUV from activity, and for one that the scanner worked out
    formula.use("Units", units)
    ready.use("Units", units)
    weight_kg = read_weight_kg(header, supplied, formula)
    injection, decay = _injection_and_decay(header, frames, supplied, formula)
    dose_left_bq = _dose_left_bq(injection, decay)
    factor = 1000 * weight_kg / dose_left_bq if weight_kg and dose_left_bq else None
    decay_gains = decay.gains or [1.0] * len(frames)

    if units in ("GML", "CM2ML"):
        gain = to_body_weight("BSA" if units == "CM2ML" else frames[0].suv_type or "BW", header, supplied, ready)
        if supplied.changes_suv() and named("PatientWeight") not in ready.used:
            raise _already_suv(label)
        unit = Unit.SUV_BW if gain else Unit.PROPORTIONAL
        return Quantity(unit, [gain or 1.0] * len(frames), 1.0 if gain else None, ready, weight_kg, injection, decay)

    philips_suv = [frame.philips_suv for frame in frames if frame.philips_suv]
    philips_bq = [frame.philips_bq_per_ml for frame in frames if frame.philips_bq_per_ml]
    has_bq = len(philips_bq) == len(frames)
    if len(philips_suv) == len(frames) and not (has_bq and supplied.changes_suv()):
        if supplied.changes_suv():
            raise _already_suv(label)
        ready.use(_PHILIPS_SUV, f"{philips_suv[0]:g} SUVbw a count")
        return Quantity(Unit.SUV_BW, philips_suv, 1.0, ready, weight_kg, injection, decay)
    if has_bq:
        formula.use(_PHILIPS_BQ_PER_ML, f"{philips_bq[0]:g} Bq/mL a count")
        decay_gains = [gain * scale for gain, scale in zip(decay_gains, philips_bq, strict=True)]
    unit = Unit.BQ_PER_ML if has_bq or units == "BQML" else Unit.PROPORTIONAL
    return Quantity(unit, decay_gains, factor, formula, weight_kg, injection, decay)


def _injection_and_decay(
    header: Header, frames: Sequence[Frame], supplied: Supplied, evidence: Evidence
) -> tuple[Injection, Decay]:
    drug, correction = radiopharmaceutical(header), declared_correction(header)
    dose_bq = read_dose_bq(drug, supplied, evidence)
    # Values corrected to the injection need no time at all, so none can be lacking.
    timing = Evidence() if correction == "ADMIN" else evidence
    half_life_s = read_half_life_s(drug, timing)
    timeline = read_timeline(header, frames, supplied, half_life_s, timing) if half_life_s else None
    if correction in ("START", "ADMIN", "NONE"):
        evidence.use("DecayCorrection" if header.text("DecayCorrection") else "DecayCorrected", correction)
        decay = _decay(correction, frames, timeline, half_life_s, evidence)
    else:
        evidence.lack("DecayCorrection", "is not START, ADMIN or NONE")
        decay = Decay("", acquisition_times(frames))
    if timeline and decay.start:
        return Injection(dose_bq, half_life_s, timeline.injected), decay
    if not timeline and states_injection_time(drug):  # it cannot be told which end of the interval is false
        decay = decay.without_times()
    # Given a dose and no time, a viewer might compute an SUV as if nothing had decayed.
    return Injection(dose_bq if correction == "ADMIN" else None, half_life_s, None), decay


def _decay(
    correction: str, frames: Sequence[Frame], timeline: Timeline | None, half_life_s: float | None, evidence: Evidence
) -> Decay:
    acquired = timeline.acquired if timeline else acquisition_times(frames)
    if correction == "NONE":
        return _correcting_decay(frames, acquired, half_life_s, evidence)
    if not (timeline and half_life_s):
        return Decay(correction, acquired)
    start = min([timeline.reference, *filter(None, acquired)])
    corrected_to = timeline.injected if correction == "ADMIN" else timeline.reference
    return Decay("START", acquired, start, [decayed(corrected_to, start, half_life_s)] * len(frames))


def _correcting_decay(
    frames: Sequence[Frame], acquired: Sequence[datetime | None], half_life_s: float | None, evidence: Evidence
) -> Decay:
    """Correct the slices of a series without decay correction to the start of the first."""
    starts, durations_s = list(filter(None, acquired)), [frame.duration_s for frame in frames if frame.duration_s]
    for keyword, values in (("AcquisitionTime", starts), ("ActualFrameDuration", durations_s)):
        if len(values) < len(frames):
            evidence.lack(keyword)
            return Decay("NONE", acquired)
        evidence.use(keyword, "of each slice, for its decay")
    if half_life_s is None:
        return Decay("NONE", acquired)
    first = min(starts)
    means = [
        start + timedelta(seconds=mean_time_s(s, half_life_s)) for start, s in zip(starts, durations_s, strict=True)
    ]
    return Decay("START", acquired, first, [decayed(mean, first, half_life_s) for mean in means])


def _dose_left_bq(injection: Injection, decay: Decay) -> float | None:
    """Return the dose at the moment that the values are corrected to."""
    if injection.dose_bq and decay.start and injection.time and injection.half_life_s:
        return injection.dose_bq * decayed(injection.time, decay.start, injection.half_life_s)
    return injection.dose_bq if decay.correction == "ADMIN" else None


def _activity_bq(image: Volume, stride: int) -> float:
    """Estimate an image's total activity from every `stride`th slice."""
    count, rows, columns = image.grid.shape
    sampled = range(min(stride, count) // 2, count, stride)
    sums = [image.part((slice(index, index + 1), slice(0, rows), slice(0, columns))).sum() for index in sampled]
    return float(np.mean(sums, dtype=np.float64)) * count * image.grid.voxel_ml


def _already_suv(label: str) -> Refusal:
    return Refusal(
        "bad_option",
        f"{label} is stored as SUV, which a supplied weight, dose or time cannot change. Leave those out, or export "
        "the series in Bq/mL.",
    )
