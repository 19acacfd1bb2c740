"""Radioactive decay, and what the slices' own times say about the moment that their values are corrected to."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta

from petac_imaging.dicom.files.frames import Frame, day_of_series
from petac_imaging.dicom.files.header import Header

DAY = timedelta(days=1)
ROUNDING = timedelta(seconds=2)
_AGREEING_DECAY = 1.02


def decayed(since: datetime, until: datetime, half_life_s: float) -> float:
    """Return the share of the activity at `since` that is left at `until`."""
    half_lives = (until - since).total_seconds() / half_life_s
    return 0.5 ** max(min(half_lives, 100), -100)


def mean_time_s(duration_s: float, half_life_s: float) -> float:
    """Return when, after its start, a frame's count rate equals its mean."""
    rate = math.log(2) / half_life_s
    return math.log(rate * duration_s / -math.expm1(-rate * duration_s)) / rate


def tolerance(half_life_s: float) -> timedelta:
    """Return how far two times may differ and still agree: by 2 % of decay, which is three minutes of F-18."""
    return max(timedelta(seconds=half_life_s * math.log2(_AGREEING_DECAY)), ROUNDING)


def clock_of(moment: datetime) -> timedelta:
    """Return the time of day."""
    return moment - datetime(moment.year, moment.month, moment.day)


def on_nearest_day(moment: datetime, near: datetime) -> datetime:
    """Return the same time of day, on the day that brings it nearest to another moment."""
    return near + (moment - near + DAY / 2) % DAY - DAY / 2


def declared_correction(header: Header) -> str:
    """Return DecayCorrection, which Enhanced PET states as DecayCorrected."""
    enhanced = {"YES": "START", "NO": "NONE"}.get(header.text("DecayCorrected"), "")
    return header.text("DecayCorrection").upper() or enhanced


def series_time(header: Header) -> datetime | None:
    """Return SeriesDate and SeriesTime as one moment."""
    if (time := header.time("SeriesTime")) is None:
        return None
    return (header.date("SeriesDate") or header.date("AcquisitionDate") or day_of_series(header)) + time


def beds_share_one_time(frames: Sequence[Frame]) -> bool:
    """Tell whether every bed position has the AcquisitionTime of the first, as older GE scanners write it."""
    offsets_s = {frame.reference_offset_s for frame in frames}
    if len({frame.acquired for frame in frames}) > 1 or len(offsets_s) == 1 or None in offsets_s:
        return False
    known_s = [offset_s or 0 for offset_s in offsets_s]
    gates_of_one_bed = max(known_s) - min(known_s) < 1 and len({frame.position_mm for frame in frames}) < len(frames)
    return not gates_of_one_bed


def is_dynamic(frames: Sequence[Frame]) -> bool:
    """Tell whether the first position was scanned again at another time, which gates of one acquisition were not."""
    first = frames[0]
    return any(
        abs((frame.reference_offset_s or 0) - (first.reference_offset_s or 0)) > ROUNDING.seconds
        or (frame.acquired and first.acquired and abs(frame.acquired - first.acquired) > ROUNDING)
        for frame in frames
        if math.dist(frame.position_mm, first.position_mm) < 0.1
    )


def acquisition_times(frames: Sequence[Frame]) -> list[datetime | None]:
    """Return when each slice's acquisition began."""
    times = [frame.acquired for frame in frames]
    if (began := times[0]) and beds_share_one_time(frames):
        offsets_s = [frame.reference_offset_s or 0 for frame in frames]
        first_s = min(offsets_s)
        if is_dynamic(frames) and first_s > 0:  # the offsets are to the middles of frames, whose lengths differ
            offsets_s = [s - (frame.duration_s or 0) / 2 for s, frame in zip(offsets_s, frames, strict=True)]
            first_s = min(offsets_s)
        return [began + timedelta(seconds=offset_s - first_s) for offset_s in offsets_s]
    # A scan may run past midnight under one date.
    latest = max(filter(None, times), default=datetime.min)
    return [time + DAY if time and DAY / 2 < latest - time < DAY else time for time in times]


def implied_references(
    header: Header, frames: Sequence[Frame], times: Sequence[datetime | None], half_life_s: float
) -> dict[str, datetime]:
    """Work back from the acquisition to the decay reference, by FrameReferenceTime and by DecayFactor.

    Neither element is a time of day, so anonymisers leave them. One counts only if all slices give the same moment
    by it. Both are returned only if they agree; otherwise FrameReferenceTime alone is.
    """
    beds = {
        (time, frame.duration_s, frame.reference_offset_s, frame.decay_factor)
        for time, frame in zip(times, frames, strict=True)
        if time
    }
    to_start, to_mean, by_factor = [], [], []
    for time, duration_s, offset_s, factor in beds:
        mean = time + timedelta(seconds=mean_time_s(duration_s, half_life_s)) if duration_s else None
        if offset_s is not None:
            to_start.append(time - timedelta(seconds=offset_s))
            to_mean += [mean - timedelta(seconds=offset_s)] if mean else []
        if mean and factor and 1 < factor < 2**10:  # many writers put 1 for "not known"
            by_factor.append(mean - timedelta(seconds=half_life_s * math.log2(factor)))

    def shared(moments: list[datetime]) -> datetime | None:
        agree = moments and len(moments) == len(beds) and max(moments) - min(moments) <= tolerance(half_life_s)
        return min(moments) if agree else None

    start, middle, factored = shared(to_start), shared(to_mean), shared(by_factor)
    # GE counts FrameReferenceTime to a frame's start, and the standard to its mean time. DecayFactor tells which.
    if factored and (readings := [one for one in (start, middle) if one]):
        nearest = min(readings, key=lambda one: abs(one - factored))
        if abs(nearest - factored) <= tolerance(half_life_s):
            return {"FrameReferenceTime": nearest, "DecayFactor": factored}
    counts_to_start = header.made_by("GE") or any(offset_s == 0 for _, _, offset_s, _ in beds)
    if by_offset := start if counts_to_start else middle:
        return {"FrameReferenceTime": by_offset}
    return {"DecayFactor": factored} if factored else {}
