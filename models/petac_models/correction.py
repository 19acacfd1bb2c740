"""From a NAC volume to checked volumes. Serving, evaluation and calibration all call `correct`."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from petac_imaging.cores import all_cores
from petac_imaging.facts import ScanFacts
from petac_imaging.physics.table import MeasuredTable
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample_deferred
from petac_imaging.volume import AIR_HU, Unit, Volume, mapped
from petac_models.bundles.card import Card
from petac_models.bundles.objections import objections, simulated_only
from petac_models.checks.check import Check, first_failure, run_checks
from petac_models.checks.result import RESULT_CHECKS, CoarseResult
from petac_models.checks.scan import SCAN_CHECKS, CoarseScan
from petac_models.model import Model
from petac_models.uptake import Uptake


@dataclass(frozen=True)
class Correction:
    """The images, deferred and on the NAC's grid. `overridden` holds each objection that the caller set aside."""

    sct: Volume | None
    ac: Volume | None
    checks: tuple[Check, ...]
    notes: tuple[str, ...]
    overridden: tuple[str, ...]
    timings_s: Mapping[str, float]
    uptake: Uptake | None = None  # what `ac` is computed from


class Stopped(Refusal):
    """A check failed. `correction` shows why; its images are None if the scan was stopped before the network ran."""

    def __init__(self, code: str, message: str, correction: Correction) -> None:
        super().__init__(code, message)
        self.correction = correction


@all_cores()
def correct(
    model: Model,
    nac: Volume,
    facts: ScanFacts,
    outputs: Sequence[str] = ("sct", "ac"),
    *,
    override: bool = False,
    scale: float | None = None,
    table: MeasuredTable | None = None,
    progress: Progress = no_progress,
    enforce: bool = True,
) -> Correction:
    """Check a NAC, run the model on it, and return the checked images. A failed check raises `Stopped`.

    `override` accepts a scan outside the card, never one that fails a check. `enforce=False` reports failed checks
    instead of raising, for evaluation. `scale` is a site's Bq/mL for one proportional unit of the corrected PET.
    `table` takes the place of the usual table.
    """
    card = model.card
    if missing := [output for output in outputs if output not in card.outputs]:
        raise Refusal("no_such_output", f"Model {card.name} gives no {missing[0]}. Ask for {','.join(card.outputs)}.")
    outside = objections(card, nac.unit, nac.grid, facts)
    if outside and not override:
        raise outside[0]
    if table and (card.correction == "direct" or "sct" not in card.outputs):
        raise Refusal("bad_option", f"Model {card.name} does not correct through a synthetic CT. Leave the table out.")

    overridden = tuple(one.message for one in outside)
    timings_s: dict[str, float] = {}
    with _timed("checks", timings_s):
        checks = check_scan(card, nac)
    if enforce:
        _stop_if_failed(Correction(None, None, tuple(checks), (), overridden, timings_s))
    with _timed("network", timings_s):
        prediction = model.predict(nac, facts, progress)
    progress("checks", 0, 1)
    with _timed("checks", timings_s):
        result = CoarseResult(Uptake(card.correction, prediction, facts.prone), facts)
        checks += check_result(card, result)
        span_mm = result.span_from_lungs_mm() if prediction.sct and card.scope.regions else None
        notes = (*prediction.notes, *simulated_only(card, facts, span_mm))
    progress("checks", 1, 1)
    with _timed("correction", timings_s):
        sct = _synthetic_ct(prediction.sct, nac) if prediction.sct and "sct" in outputs else None
        ac = result.uptake.corrected(nac, table) if "ac" in outputs else None
        if ac and ac.unit is Unit.PROPORTIONAL and scale is not None:
            ac = mapped(ac, lambda values: values * np.float32(scale), Unit.BQ_PER_ML)
    correction = Correction(sct, ac, tuple(checks), notes, overridden, timings_s, result.uptake)
    if enforce:
        _stop_if_failed(correction)
    return correction


def check_scan(card: Card, nac: Volume) -> list[Check]:
    """Run the card's checks of the image alone."""
    return run_checks(SCAN_CHECKS, CoarseScan(nac), card.checks)


def check_result(card: Card, result: CoarseResult) -> list[Check]:
    """Run the card's checks of what the network made of the image."""
    return run_checks(RESULT_CHECKS, result, card.checks)


def _stop_if_failed(correction: Correction) -> None:
    if refusal := first_failure((*SCAN_CHECKS, *RESULT_CHECKS), correction.checks):
        raise Stopped(refusal.code, refusal.message, correction)


def _synthetic_ct(sct: Volume, nac: Volume) -> Volume:
    """Return the CT on the NAC's grid. Linear interpolation would blur skin and lungs more than a real CT does."""
    return mapped(resample_deferred(sct, nac.grid, cubic=True), lambda hu: np.maximum(hu, AIR_HU))


@contextmanager
def _timed(stage: str, timings_s: dict[str, float]) -> Iterator[None]:
    began = time.perf_counter()
    yield
    timings_s[stage] = timings_s.get(stage, 0.0) + time.perf_counter() - began
