"""The moment that a series' values are decay-corrected to."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from petac_imaging.dicom.files.frames import Frame, day_of_series
from petac_imaging.dicom.files.header import Header, Key
from petac_imaging.dicom.suv.evidence import Evidence
from petac_imaging.dicom.suv.injection import DAY, LEAD, clock_of

_ROUNDING = timedelta(seconds=1)
_PRIVATE_TIMES = ((0x0009, "GEMS_PETD_01", 0x0D, "GE"), (0x0071, "SIEMENS MED PT", 0x22, "SIEMENS"))


@dataclass(frozen=True)
class Decay:
    """Wherever the header allows, values are brought to START, which is what viewers understand."""

    correction: str  # DecayCorrection of the values after `gains`
    start: datetime | None = None  # for START; never after the first acquisition
    gains: Sequence[float] | None = None  # for each slice


def declared_correction(header: Header) -> str:
    return header.text("DecayCorrection").upper() or {"YES": "START", "NO": "NONE"}.get(
        header.text("DecayCorrected"), ""
    )


def acquisition_times(frames: Sequence[Frame]) -> list[datetime | None]:
    """When each slice's acquisition began."""
    times = [frame.acquired for frame in frames]
    offsets_s = [frame.reference_offset_s for frame in frames if frame.reference_offset_s is not None]
    if (began := times[0]) and len(set(times)) == 1 and len(offsets_s) == len(frames):
        # Older GE scanners give every bed position the time of the first.
        first_s = min(offsets_s)
        return [began + timedelta(seconds=offset_s - first_s) for offset_s in offsets_s]
    # A scan may run past midnight under one date.
    latest = max(filter(None, times), default=datetime.min)
    return [time + DAY if time and DAY / 2 < latest - time < DAY else time for time in times]


def series_time(header: Header) -> datetime | None:
    time = header.time("SeriesTime")
    return (
        None
        if time is None
        else (header.date("SeriesDate") or header.date("AcquisitionDate") or day_of_series(header)) + time
    )


def mean_time_s(duration_s: float, half_life_s: float) -> float:
    """When, after its start, a frame's count rate equals its mean."""
    rate = math.log(2) / half_life_s
    return math.log(rate * duration_s / -math.expm1(-rate * duration_s)) / rate


def decayed(since: datetime, until: datetime, half_life_s: float) -> float:
    half_lives = (until - since).total_seconds() / half_life_s
    return 0.5 ** max(min(half_lives, 100), -100)


def read_decay(
    header: Header, frames: Sequence[Frame], half_life_s: float | None, injected: datetime | None, evidence: Evidence
) -> Decay:
    correction = declared_correction(header)
    times = acquisition_times(frames)
    first = min(filter(None, times), default=None)
    if correction not in ("START", "ADMIN", "NONE"):
        evidence.lack("DecayCorrection", "is not START, ADMIN or NONE")
        return Decay("")
    evidence.use("DecayCorrection" if header.text("DecayCorrection") else "DecayCorrected", correction)
    if correction == "ADMIN":
        if first and injected and half_life_s:
            return Decay("START", first, [decayed(injected, first, half_life_s)] * len(frames))
        return Decay("ADMIN")
    if correction == "NONE":
        return _uncorrected(frames, times, half_life_s, evidence)
    last = max(filter(None, times), default=None)
    for key, moment, latest, how in _candidates(header, frames, times, half_life_s):
        if (injected and moment < injected - LEAD) or (first and moment < first - DAY / 2):
            continue
        if first and last and moment > (last if latest == "last" else first) + _ROUNDING:
            continue
        evidence.use(key, f"{moment:%H:%M:%S}{how}, the decay reference")
        if first and half_life_s and moment > first:
            return Decay("START", first, [decayed(moment, first, half_life_s)] * len(frames))
        return Decay("START", moment)
    evidence.lack("SeriesTime", "is missing or does not fit the acquisition, and no other decay reference does")
    return Decay("START")


def _uncorrected(
    frames: Sequence[Frame], times: Sequence[datetime | None], half_life_s: float | None, evidence: Evidence
) -> Decay:
    starts, durations_s = list(filter(None, times)), [frame.duration_s for frame in frames if frame.duration_s]
    for keyword, values in (("AcquisitionTime", starts), ("ActualFrameDuration", durations_s)):
        if len(values) < len(frames):
            evidence.lack(keyword)
            return Decay("NONE")
        evidence.use(keyword, "of each slice, for its decay")
    if half_life_s is None:
        return Decay("NONE")
    first = min(starts)
    means = [
        start + timedelta(seconds=mean_time_s(s, half_life_s)) for start, s in zip(starts, durations_s, strict=True)
    ]
    return Decay("START", first, [decayed(mean, first, half_life_s) for mean in means])


def _candidates(
    header: Header, frames: Sequence[Frame], times: Sequence[datetime | None], half_life_s: float | None
) -> Iterator[tuple[Key, datetime, str, str]]:
    """In order of trust: the element, its moment, the acquisition that it may not follow, and how it was taken."""
    timed = [(time, frame) for time, frame in zip(times, frames, strict=True) if time]
    earliest = min(timed, key=lambda pair: (pair[0], pair[1].reference_offset_s or 0), default=None)
    scanned = earliest[0] if earliest else series_time(header)
    keys: list[Key] = ["DecayCorrectionDateTime", *(header.private(*where) for where in _PRIVATE_TIMES)]
    for key in keys:
        if stated := header.date_time(key):
            moment = _nearest(clock_of(stated), scanned) if scanned else stated
            yield key, moment, "last", "" if moment == stated else ", its date being shifted"
    if moment_of_series := series_time(header):
        yield "SeriesTime", moment_of_series, "first", ""
    if earliest and half_life_s and (offset_s := earliest[1].reference_offset_s) is not None:
        acquired, frame = earliest
        # GE counts to a frame's start, the standard to its mean time. An offset of 0 can only mean the start.
        if header.made_by("GE") or offset_s == 0:
            yield "FrameReferenceTime", acquired - timedelta(seconds=offset_s), "first", ", back from AcquisitionTime"
        elif frame.duration_s:
            moment = acquired + timedelta(seconds=mean_time_s(frame.duration_s, half_life_s) - offset_s)
            yield "FrameReferenceTime", moment, "last", ", back from AcquisitionTime and the frame's mean time"


def _nearest(clock: timedelta, near: datetime) -> datetime:
    return near + (clock - clock_of(near) + DAY / 2) % DAY - DAY / 2
