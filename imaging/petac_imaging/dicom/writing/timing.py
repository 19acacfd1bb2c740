"""What a corrected PET's header says of its time frames or gates."""

from collections.abc import Sequence

import numpy as np
from pydicom import Dataset

from petac_imaging.dicom.files.frames import Frame, Timing
from petac_imaging.dicom.series import Series
from petac_imaging.dicom.suv.decay import acquisition_times
from petac_imaging.dicom.writing.files import Attributes
from petac_imaging.dicom.writing.template import copy_text, put

GATING_TEXTS = ("TriggerSourceOrType", "CardiacFramingType", "PVCRejection", "SkipBeats", "HeartRate")
_COUNTED = ("LowRRValue", "HighRRValue", "IntervalsAcquired", "IntervalsRejected", "NominalInterval")  # of VR IS


def describe_time_frames(template: Dataset, source: Series) -> None:
    """Add to a PET's template that it is dynamic or gated, as its source is."""
    count, header = len(source.stacks), source.header
    put(template, SeriesType=[source.timing.value, "IMAGE"])
    if source.timing is Timing.DYNAMIC:
        put(template, NumberOfTimeSlices=count)
        return
    intervals = int(header.positive("NumberOfRRIntervals") or 1) or 1
    intervals = 1 if count % intervals else intervals
    # The flag Y obliges every image to give the limits of the accepted beats.
    limited = all({"LowRRValue", "HighRRValue"} <= dict(frame.gate).keys() for frame in source.frames)
    flag = header.text("BeatRejectionFlag")
    put(template, NumberOfRRIntervals=intervals, NumberOfTimeSlots=count // intervals)
    put(template, BeatRejectionFlag=flag if flag == "N" or (flag == "Y" and limited) else "")
    copy_text(header, template, GATING_TEXTS)


def kept_timing(source: Series, rejects_beats: bool) -> list[Attributes]:
    """Return for each image of a dynamic or gated series the elements that take the place of a static scan's."""
    frames = source.frames
    kept = _gates(frames, len(source.stacks), rejects_beats) if source.timing is Timing.GATED else [{} for _ in frames]
    # Where the time of day is not believed, the intervals between the frames still hold.
    stated = acquisition_times(frames)
    first = min(filter(None, stated), default=None)
    for elements, frame, believed, time in zip(kept, frames, source.quantity.decay.acquired, stated, strict=True):
        if believed:
            continue
        if frame.decay_factor and source.quantity.decay.correction != "NONE":
            elements["DecayFactor"] = frame.decay_factor
        if frame.reference_offset_s is not None:
            elements["FrameReferenceTime"] = 1000 * frame.reference_offset_s
        elif time and first:
            elements["FrameReferenceTime"] = 1000 * ((time - first).total_seconds() + (frame.duration_s or 0) / 2)
    return kept


def _gates(frames: Sequence[Frame], count: int, rejects_beats: bool) -> list[Attributes]:
    """Enhanced PET gives a gate's delay alone, so its length is taken to be the usual step between delays."""
    delays_ms = [next(filter(None, frame.phase[1:4]), 0.0) for frame in frames]
    step_ms = float(np.median(np.abs(np.diff(delays_ms[:: len(frames) // count]))))
    gates: list[Attributes] = []
    for frame, delay_ms in zip(frames, delays_ms, strict=True):
        stated = {key: value for key, value in frame.gate if rejects_beats or not key.endswith("RRValue")}
        numbers = {key: round(value) if key in _COUNTED else value for key, value in stated.items()}
        gates.append({"TriggerTime": delay_ms, "FrameTime": step_ms, **numbers})
    return gates
