"""The corrected PET of every time frame, from the correction of the frames' mean.

The network sees the mean alone. A frame's estimate is the network's estimate times the ratio of two activities that
physics gives through the synthetic CT: the frame's and the mean's. What the simulated scanner has wrong largely cancels
in that ratio. The estimate then goes through the formula in `detail`, so a frame keeps its lesions as a static scan
does, and a frame that equals the mean gets just what a static scan would.
"""

from dataclasses import replace

import numpy as np

from petac_imaging.facts import ScanFacts
from petac_imaging.physics.inversion import Inversion
from petac_imaging.physics.table import MeasuredTable
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.time_frames import TimeFrames
from petac_imaging.volume import Unit, Volume, mapped
from petac_models.bundles.card import Card
from petac_models.uptake import Uptake

_FLOOR = 0.02  # of the mean activity; where there is less, the ratio tends to that of the totals


def require_attenuation(card: Card) -> None:
    """Refuse a model that cannot lend its correction to other frames."""
    if card.correction == "direct" or "sct" not in card.outputs:
        raise Refusal(
            "dynamic_series",
            f"Model {card.name} does not correct through a synthetic CT, which time frames and gates need. "
            "Choose another model.",
        )


def correct_frames(
    frames: TimeFrames, uptake: Uptake, facts: ScanFacts, scale: float | None = None, table: MeasuredTable | None = None
) -> TimeFrames:
    """Return the corrected frames, each computed when it is asked for. `uptake` is that of the frames' mean.

    `scale` and `table` are as for `correct`.
    """
    mean, sct, estimate = uptake.prediction.nac, uptake.prediction.sct, uptake.estimate
    assert sct, "`require_attenuation` has refused a model without one"
    inversion = Inversion(sct, facts.prone)
    protocol = inversion.fit(mean, estimate, facts.time_of_flight)
    usual = inversion.activity(mean, protocol).array
    floor = _FLOOR * usual.sum() / max(np.count_nonzero(usual), 1)

    def corrected(index: int) -> Volume:
        nac = frames.volume(index)
        measured = resample(nac, mean.grid)
        activity = inversion.activity(measured, protocol)
        ratio = activity.with_array((activity.array + floor * (activity.array.sum() / usual.sum())) / (usual + floor))
        result = uptake.by_formula(nac, measured, estimate.array * resample(ratio, mean.grid).array, table)
        if result.unit is Unit.PROPORTIONAL and scale is not None:
            return mapped(result, lambda values: values * np.float32(scale), Unit.BQ_PER_ML)
        return result

    return replace(frames, volume=corrected)
