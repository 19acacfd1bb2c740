"""Which time frames the network is shown, and whether the patient lay still enough for one map to serve them all.

Everything here goes by the shape of a frame and not by its brightness, so scaling a frame changes none of it.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from petac_imaging.movement import Landmarks
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample, smooth
from petac_imaging.time_frames import TimeFrames
from petac_imaging.volume import Array, Volume
from petac_models.checks.check import Check, Definition, first_failure, run_checks
from petac_models.correction import Correction, Stopped

BOLUS_S = 120.0  # until then the tracer is in the blood, and has not drawn the body's outline
SAME_UPTAKE = 0.995  # the likeness to the last frame from which a frame is added to the network's input
SETTLED = 0.98  # the likeness of the last two frames that shows, where the times are unknown, that the bolus is over
FILLS_THE_BODY = 0.85  # of the largest volume over which any frame's activity is spread
MOST_MOVEMENT_MM = {False: 10.0, True: 25.0}  # between time frames, and between gates, where breathing is expected
LEAST_LIKENESS = 0.9
_SKETCH_MM = 20.0


@dataclass(frozen=True)
class Survey:
    """What was found in the frames of one scan."""

    frames: TimeFrames
    digest: str  # of all their values
    used: Sequence[int]  # the frames in `mean`
    mean: Volume  # the network's input
    reference: int  # the frame that the movement is measured from
    movement_mm: Sequence[float | None]  # None for a frame that could not be placed
    checks: tuple[Check, ...]

    @property
    def note(self) -> str:
        """What a reader of the result should know of its frames."""
        word, count = "gate" if self.frames.gated else "time frame", self.frames.count
        first, last = self.used[0] + 1, self.used[-1] + 1
        source = f"{word} {first}" if first == last else f"the mean of {word}s {first} to {last}"
        text = f"One synthetic CT, from {source}, corrects all {count} {word}s. The preview shows that image."
        if unplaced := sum(shift is None for shift in self.movement_mm):
            text += f" Movement could not be measured in {unplaced} of them, too early or too noisy to show the body."
        return text

    def stop_if_moved(self) -> None:
        """Raise Stopped if a check of the movement has failed."""
        if refusal := first_failure(FRAME_CHECKS, self.checks):
            raise Stopped(refusal.code, refusal.message, Correction(None, None, self.checks, (), (), {}))

    def added_to(self, correction: Correction) -> Correction:
        """Return the correction of `mean` with this survey's checks and note."""
        return replace(correction, checks=(*self.checks, *correction.checks), notes=(self.note, *correction.notes))


@dataclass(frozen=True)
class _Placed:
    sketches: Sequence[Array]
    movement_mm: Sequence[float | None]


def movement_mm(placed: _Placed) -> float:
    """Return the largest shift of any part of the body, in any frame, from its place in the reference frame."""
    return max(shift or 0.0 for shift in placed.movement_mm)


def frame_likeness(placed: _Placed) -> float | None:
    """Return the least likeness of two successive frames that both fill the body, of which one could not be placed.

    Noise leaves it near 1. A patient who has moved too far to be found does not.
    """
    spreads = [float(sketch.sum()) ** 2 for sketch in placed.sketches]
    full = [index for index, spread in enumerate(spreads) if spread >= FILLS_THE_BODY * max(spreads)]
    pairs = [pair for pair in pairwise(full) if any(placed.movement_mm[index] is None for index in pair)]
    return min((_likeness(placed.sketches[one], placed.sketches[other]) for one, other in pairs), default=None)


_REMEDY = "One map cannot correct them all. Reconstruct the frames before and after the movement as separate series."
FRAME_CHECKS: tuple[Definition[_Placed], ...] = (
    Definition(movement_mm, "patient_moved", "The patient moved between frames", _REMEDY),
    Definition(frame_likeness, "patient_moved", "The frames do not show one body in one place", _REMEDY),
)


def survey_frames(frames: TimeFrames, label: str, progress: Progress = no_progress) -> Survey:
    """Read the frames one at a time, choose those that suit a model, and measure the movement of all."""
    digest, sketches, totals = hashlib.sha256(), [], []
    for done, volume in enumerate(frames, start=1):
        digest.update(volume.array.data)
        coarse = np.maximum(resample(volume, volume.grid.with_spacing((_SKETCH_MM,) * 3)).array, 0)
        coarse = smooth(coarse, _SKETCH_MM, (_SKETCH_MM,) * 3)
        totals.append(float(coarse.sum(dtype=np.float64)))
        sketches.append(np.sqrt(coarse / np.float32(totals[-1] or 1)))
        progress("reading", done, frames.count)
    used = _suitable(frames, sketches, label)
    durations_s = frames.durations_s or [1.0] * frames.count
    # A single frame, since a mean of frames before and after a movement would match both.
    reference = used[0] if frames.gated else max(used, key=lambda index: (durations_s[index], index))
    landmarks = Landmarks(frames.volume(reference))

    shares = {index: durations_s[index] / sum(durations_s[one] for one in used) for index in used}
    level = sum(share * totals[index] for index, share in shares.items())
    mean, shifts_mm = np.zeros(volume.grid.shape, np.float32), []
    for index, volume in enumerate(frames):
        if index in shares:
            mean += volume.array * np.float32(shares[index] * level / totals[index])
        shifts_mm.append(max((one for one in landmarks.shifts_mm(volume) if one is not None), default=None))
        progress("measuring movement", index + 1, frames.count)
    limits = {"movement_mm": (None, MOST_MOVEMENT_MM[frames.gated]), "frame_likeness": (LEAST_LIKENESS, None)}
    checks = run_checks(FRAME_CHECKS, _Placed(sketches, shifts_mm), limits)
    return Survey(frames, digest.hexdigest(), used, volume.with_array(mean), reference, shifts_mm, tuple(checks))


def _suitable(frames: TimeFrames, sketches: Sequence[Array], label: str) -> list[int]:
    """Return all gates, or the last time frames as far back as their uptake is alike. Empty ones do not count."""
    lit = [index for index, sketch in enumerate(sketches) if sketch.any()]
    if not lit:
        raise Refusal("no_body", f"{label}: Every frame is empty. Send the patient's NAC series.")
    if frames.gated:
        return lit
    last = sketches[lit[-1]]
    if times_s := frames.after_injection_s:
        late = [index for index in lit if times_s[index] >= BOLUS_S]
        cause = f"All frames lie within {BOLUS_S / 60:g} minutes of the injection"
    else:
        late = lit if len(lit) > 1 and _likeness(sketches[lit[-2]], last) >= SETTLED else []
        cause = "The last two frames differ, as they do in a bolus or after a movement"
    if not late:
        raise Refusal("no_body", f"{label}: {cause}, so none can give the synthetic CT. Include later frames.")
    used = [late.pop()]
    while late and _likeness(sketches[late[-1]], last) >= SAME_UPTAKE:
        used.insert(0, late.pop())
    return used


def _likeness(one: Array, other: Array) -> float:
    """Return the Bhattacharyya coefficient of two frames: 1 if they differ only in scale, 0 if they do not overlap."""
    return float((one * other).sum())
