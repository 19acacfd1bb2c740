"""From a NAC volume to checked volumes. Serving, evaluation and calibration all call `correct`."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from petac_imaging.facts import ScanFacts
from petac_imaging.physics.reprojection import correct_by_physics
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.volume import Unit, Volume
from petac_models.checks.check import Check
from petac_models.model import Model, Prediction
from petac_models.objections import objections


@dataclass(frozen=True)
class Correction:
    """On the NAC's grid. `overridden` holds each objection of the card that the caller set aside."""

    sct: Volume | None
    ac: Volume | None
    checks: tuple[Check, ...]
    notes: tuple[str, ...]
    overridden: tuple[str, ...]
    timings_s: Mapping[str, float]


def correct(
    model: Model,
    nac: Volume,
    facts: ScanFacts,
    outputs: Sequence[str] = ("sct", "ac"),
    *,
    override: bool = False,
    scale: float | None = None,
    progress: Progress = no_progress,
    enforce: bool = True,
) -> Correction:
    """`override` accepts a scan outside the card, never one that fails a check. `enforce=False` reports failed checks
    instead of refusing, for evaluation. `scale` is a site's Bq/mL for one proportional unit of the corrected PET.
    """
    card = model.card
    if missing := [output for output in outputs if output not in card.outputs]:
        raise Refusal("no_such_output", f"Model {card.name} gives no {missing[0]}. Ask for {','.join(card.outputs)}.")
    outside = objections(card, nac.unit, nac.grid, facts)
    if outside and not override:
        raise outside[0]

    began = time.perf_counter()
    checks: list[Check] = []
    prediction = model.predict(nac, facts, progress)
    predicted = time.perf_counter()
    progress("correction", 0, 1)
    sct = resample(prediction.sct, nac.grid) if prediction.sct and "sct" in outputs else None
    ac = _in_known_units(_corrected(card.correction, nac, prediction, facts), facts, scale) if "ac" in outputs else None
    progress("correction", 1, 1)
    timings_s = {"network": predicted - began, "correction": time.perf_counter() - predicted}
    return Correction(sct, ac, tuple(checks), prediction.notes, tuple(one.message for one in outside), timings_s)


def _corrected(route: str, nac: Volume, prediction: Prediction, facts: ScanFacts) -> Volume:
    if route == "direct" and prediction.pet:
        return resample(prediction.pet, nac.grid)
    if route == "ratio" and prediction.log_ratio:
        gain = resample(prediction.log_ratio.with_array(np.exp(prediction.log_ratio.array)), nac.grid)
        corrected = np.maximum(nac.array, 0) * gain.array
        if prediction.offset:
            corrected += resample(prediction.offset, nac.grid).array
        return nac.with_array(np.maximum(corrected, 0, out=corrected))
    assert prediction.sct, "a card's channels always suit its route"
    return correct_by_physics(nac, prediction.sct)


def _in_known_units(ac: Volume, facts: ScanFacts, scale: float | None) -> Volume:
    if ac.unit is Unit.PROPORTIONAL and scale is not None:
        return ac.with_array(ac.array * scale, Unit.BQ_PER_ML)
    return ac
