"""Telling the time frames or gates of a series apart, and refusing a series that lacks some."""

from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise

from petac_imaging.dicom.files.frames import Frame, Timing
from petac_imaging.dicom.files.header import named
from petac_imaging.dicom.slices import Slice
from petac_imaging.dicom.suv.decay import acquisition_times
from petac_imaging.limits import MAX_IMAGES_IN_TIME_FRAMES
from petac_imaging.refusal import Refusal

Place = Sequence[Slice]
"""The slices at one position: one, or it and its copies, or those of several times."""

_AGAIN = "Send the whole series again."


def timing_of(places: Sequence[Place], label: str) -> Timing:
    """Return whether a series is static, dynamic or gated. Positions that repeat without a reason are refused."""
    first = places[0][0].instance
    declared = {one.instance.timing for place in places for one in place} - {Timing.STATIC}
    repeats = [len({_moment(one.frame) for one in place}) for place in places]
    if not declared and sum(count > 1 for count in repeats) <= len(places) / 2:
        return Timing.STATIC
    if first.modality != "PT":
        raise Refusal("dynamic_series", f"{label} is a dynamic or gated CT. Send a static reconstruction.")
    if declared:
        return max(declared)
    phases = [one.frame.phase for one in max(places, key=len)]
    if len({phase[1:] for phase in phases}) > 1:
        return Timing.GATED
    if len(set(phases)) > 1:
        return Timing.DYNAMIC
    raise Refusal(
        "dynamic_series",
        f"{label} has each {named('ImagePositionPatient')} at up to {max(repeats)} times, but its "
        f"{named('SeriesType')} says neither DYNAMIC nor GATED. Correct that, or send a static reconstruction.",
    )


def split_by_time(places: Sequence[Place], timing: Timing, label: str, vouched: bool) -> list[list[Place]]:
    """Return the places of each time frame, in order. `vouched` is a user's word that no frames follow the last."""
    slices = [one for place in places for one in place]
    acquired = dict(zip(map(id, slices), acquisition_times([one.frame for one in slices]), strict=True))

    def order(one: Slice) -> tuple[object, ...]:
        phase = [value or 0 for value in one.frame.phase]
        time = one.frame.reference_offset_s or 0, acquired[id(one)] or datetime.min
        return (*phase, *time) if timing is Timing.GATED else (*time, *phase)

    by_time = []
    for place in places:
        moments: dict[tuple[object, ...], list[Slice]] = {}
        for one in sorted(place, key=order):
            moments.setdefault(order(one), []).append(one)
        by_time.append(list(moments.values()))
    count, least = max(map(len, by_time)), min(map(len, by_time))
    expected = None if vouched else max(one.instance.expected_time_frames or 0 for one in slices)
    word = "gates" if timing is Timing.GATED else "time frames"
    if max(count, expected or 0) * len(places) > MAX_IMAGES_IN_TIME_FRAMES:
        raise Refusal(
            "too_large",
            f"{label} has {max(count, expected or 0):,} {word} of {len(places):,} slices, over the limit of "
            f"{MAX_IMAGES_IN_TIME_FRAMES:,} images. Reconstruct it in fewer.",
        )
    if least < count:
        lacking = sum(count - len(moments) for moments in by_time)
        raise _incomplete(label, f"lacks {lacking} of the images of {count} {word} of {len(places)} slices")
    frames: list[list[Place]] = [[moments[index] for moments in by_time] for index in range(count)]
    # Equal counts do not prove that every position has the same frames, unless they are the declared count.
    orders = [[order(place[0]) for place in frame] for frame in frames] if count != expected else []
    numbers = [frame[0][0].frame.phase[0] or 0 for frame in frames]
    if any(max(one) >= min(other) for one, other in pairwise(orders)) or len({b - a for a, b in pairwise(numbers)}) > 1:
        raise _incomplete(label, f"lacks images between its first and its last {word}")
    if not vouched and count < (expected or 2):
        raise _incomplete(
            label,
            f"has {count} of its {expected or 'several'} {word}",
            f" If the scan ended early, give `petac run` --slices {len(places)}.",
        )
    return frames


def _moment(frame: Frame) -> tuple[object, ...]:
    return frame.acquired, frame.reference_offset_s, frame.phase


def _incomplete(label: str, fault: str, remedy: str = "") -> Refusal:
    return Refusal("incomplete_series", f"{label} {fault}. {_AGAIN}{remedy}")
