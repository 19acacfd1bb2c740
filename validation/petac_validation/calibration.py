"""Scoring one exam for a calibration. `petac calibrate` and the service's workers both do it this way."""

import hashlib
import time
from collections.abc import Sequence

import numpy as np

from petac_imaging.facts import Scanner
from petac_imaging.physics.table import LEAST_FIELD_MM
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.volume import Unit, Volume
from petac_models.calibration import Calibration, Setup, SiteTable, bridgeable, scan_diameter_mm
from petac_models.correction import correct
from petac_models.model import Model
from petac_validation.exams.sources import Echo, ExamLoop, ExamSource, PairedExam
from petac_validation.measuring.automatic import find_hot_spots
from petac_validation.measuring.scan import hot_spot_values, measure_level
from petac_validation.records import UptakeLevel
from petac_validation.reference import Reference
from petac_validation.registration import measure_alignment
from petac_validation.scores import clamped_on
from petac_validation.site_scores import Agreement, SiteScore, site_table


def score_exam(
    model: Model,
    exam: PairedExam,
    name: str,
    patient: str,
    earlier: Sequence[SiteScore],
    accepted: Calibration | None = None,
    override: bool = False,
) -> SiteScore:
    """Correct an exam and compare it with its reference. A scan that the service would refuse is refused here too.

    The images are gone by the time that a calibration is fitted. So the exam is scored now with each table that may be
    asked for later: the usual one, the site's as this and the `earlier` exams show it, and the `accepted` one.
    """
    reference, has_ct = exam.reference, "sct" in model.card.outputs
    result = correct(model, exam.nac, exam.facts, ("sct", "ac") if has_ct else ("ac",), override=override)
    assert result.ac and result.uptake, "the corrected PET was asked for"
    _require_calibratable(exam.facts.scanner, measure_level(result.ac, reference))
    assert reference.ac, "`measure_level` refuses an exam without one"
    labels = find_hot_spots(reference.ac, reference.body)
    agreements = [_agreement(result.ac, reference, labels, None)]
    alignment = own_table = None
    if result.sct and reference.ct:
        alignment = measure_alignment(reference.ct, clamped_on(result.sct, reference.grid), reference.ct_seen)
    if has_ct and model.card.correction != "direct":
        own_table = _own_table(reference)
        seen = site_table([table for table in (*(one.own_table for one in earlier), own_table) if table])
        for table in filter(None, [seen, accepted.table if accepted else None]):
            agreements.append(_agreement(result.uptake.corrected(exam.nac, table.measured()), reference, labels, table))
    return SiteScore(
        name=name,
        patient=hashlib.sha256(patient.encode()).hexdigest()[:4],
        scored_at=time.time(),
        diameter_mm=scan_diameter_mm(exam.nac),
        alignment=alignment,
        own_table=own_table,
        agreements=agreements,
    )


def measure_exams(
    model: Model,
    sources: Sequence[ExamSource],
    stored: Sequence[Calibration],
    echo: Echo,
    override: bool = False,
    progress: Progress = no_progress,
) -> dict[Setup, list[SiteScore]]:
    """Score each exam, and return the scores by scanner, protocol and tracer. `stored` may be bridged."""
    by_setup: dict[Setup, list[SiteScore]] = {}

    def measure(name: str, source: ExamSource, exam: PairedExam) -> tuple[Setup, SiteScore]:
        setup = Setup.of(exam.facts, model.card.sha256)
        earlier = by_setup.get(setup, [])
        return setup, score_exam(model, exam, name, source.patient, earlier, bridgeable(setup, stored), override)

    loop = ExamLoop("measuring", echo, progress)
    for setup, score in loop.over(sources, measure):
        by_setup.setdefault(setup, []).append(score)
    if not by_setup:
        raise loop.nothing_usable()
    return by_setup


def _agreement(ac: Volume, reference: Reference, labels: np.ndarray, table: SiteTable | None) -> Agreement:
    assert reference.ac
    ours = resample(ac, reference.grid)
    level = measure_level(ours, reference)
    ratios = [spot.max_ratio * level.shape_scale for spot in hot_spot_values(ours, reference.ac, labels, None)]
    return Agreement(level=level, hot_spots=ratios, table_cm2=table.water_cm2 if table else None)


def _own_table(reference: Reference) -> SiteTable | None:
    """Return the table that the exam's CT shows, or None if it shows none, or is too narrow to show all of it."""
    seen = reference.ct_seen
    if seen is not None and seen.any(axis=(0, 1)).sum() * reference.grid.spacing_mm[2] < LEAST_FIELD_MM:
        return None
    try:
        return SiteTable.of(reference.measured_table().attenuation)
    except Refusal:
        return None


def _require_calibratable(scanner: Scanner, level: UptakeLevel) -> None:
    """Refuse an exam whose scanner is unnamed, or whose reference cannot be had in Bq/mL."""
    if not (scanner.manufacturer and scanner.model and scanner.serial):
        raise Refusal(
            "scanner_unknown",
            "The header does not say which scanner this is, so its factor could reach another's scans. Export the "
            "exams with Manufacturer, ManufacturerModelName, and DeviceSerialNumber or StationName.",
        )
    if level.known_scale is None and level.units != (Unit.PROPORTIONAL, Unit.BQ_PER_ML):
        raise Refusal(
            "reference_not_calibrated",
            f"The CT-corrected PET, in {level.units[1]} units, cannot be turned into Bq/mL. Give one in Bq/mL, or "
            "with the patient's weight, the dose and the injection time in its header.",
        )
