"""What a result says of itself, in its report and in its headers. Nothing here identifies the patient."""

from dataclasses import asdict
from importlib.metadata import version
from math import isfinite
from typing import Any

from petac_imaging.dicom import Series
from petac_imaging.volume import Unit, Volume
from petac_models.calibration import Calibration, CalibrationMatch
from petac_models.checks.check import Check
from petac_models.correction import Correction
from petac_models.model import Model
from petac_models.time_frames.survey import Survey
from petac_worker.pipeline.options import Options
from petac_worker.pipeline.scans import Scan

FORMAT_VERSION = 1


def notes_on_scale(scan: Scan, ac: Volume | None) -> tuple[str, ...]:
    """Return a note on why the corrected PET has no SUV and what would mend that, or nothing if it has one."""
    if ac is None or true_suv_factor(scan, ac):
        return ()
    if ac.unit is Unit.PROPORTIONAL:
        remedy = (
            " For SUV, run `petac calibrate` on this scanner's CT-corrected exams." if isinstance(scan, Series) else ""
        )
        return (f"The corrected PET is in proportional units, not SUV.{remedy}",)
    cause = f": {scan.quantity.evidence.why_not()}" if isinstance(scan, Series) else ", since it comes with no dose."
    return (f"The corrected PET is in Bq/mL, but has no SUV{cause}",)


def true_suv_factor(scan: Scan, volume: Volume) -> float | None:
    """Return the SUVbw for a value of 1 in an output, or None if its values are no true activity."""
    if volume.unit is Unit.SUV_BW:
        return 1.0
    return scan.facts.suv_factor if volume.unit is Unit.BQ_PER_ML else None


def remarks(scan: Scan, correction: Correction, calibration: Calibration | None, options: Options) -> tuple[str, ...]:
    """Return the sentences for an output's header, which tell a reader in an archive how it was made."""
    texts = [f"Overridden: {text}" for text in correction.overridden]
    if isinstance(scan, Series) and (record := scan.supplied.record()):
        texts.append(f"{record}.")
    if options.supplied:
        texts.append(f"Supplied by the user: {' '.join(f'{key}={value}' for key, value in options.supplied.items())}.")
    if (
        options.table
        and calibration
        and calibration.table
        and options.table.fingerprint == calibration.table.measured().fingerprint
    ):
        texts.append(f"Patient table measured from the CTs of the site's calibration ({options.table.fingerprint}).")
    elif options.table:
        texts.append(f"Patient table measured from a CT that the user supplied ({options.table.fingerprint}).")
    if calibration and calibration.scale is not None:
        texts.append(f"Scaled by a site calibration of {calibration.scale:.6g}.")
    return (*texts, *correction.notes)


def report_of(
    scan: Scan, nac: Volume, model: Model, match: CalibrationMatch, options: Options, correction: Correction
) -> dict[str, Any]:
    """Return the content of report.json before anything is written: without outputs, and without a `result_id`."""
    facts, card, calibration = asdict(scan.facts), model.card, match.calibration
    scanner = facts.pop("scanner")
    del facts["suv_factor"]  # an uncalibrated scan's factor gives no true SUV, and each output states its own
    source: dict[str, Any] = {
        "label": scan.label,
        "shape": nac.grid.shape,
        "spacing_mm": nac.grid.spacing_mm,
        "unit": nac.unit,
        "diameter_mm": match.diameter_mm,
    }
    if isinstance(scan, Series):
        source |= {"series_uid": scan.uid, "study_uid": scan.study_uid, "duplicates_dropped": scan.duplicates}
    runtime = {"provider": model.provider, "precision": model.precision}
    return {
        "format_version": FORMAT_VERSION,
        "petac_version": version("petac"),
        "source": source | facts,
        "scanner": scanner,
        "supplied": (scan.supplied.given() if isinstance(scan, Series) else {}) | options.supplied,
        "model": {"name": card.name, "version": card.version, "sha256": card.sha256, **runtime},
        "calibration": calibration and {"scale": calibration.scale, "fingerprint": calibration.fingerprint},
        "checks": [_check_entry(check) for check in correction.checks],
        # No header repeats this note. It changes with the site's other calibrations, and the result's UIDs do not.
        "notes": (*correction.notes, *filter(None, [match.note])),
        "overridden": correction.overridden,
        "result_id": None,
        "options": options.for_report(),
        "outputs": {},
        "timings_s": {stage: round(seconds, 3) for stage, seconds in correction.timings_s.items()},
    }


def time_frames_entry(survey: Survey | None) -> dict[str, Any]:
    """Return what the report of a dynamic or gated scan holds besides that of a static one. Frames count from 1."""
    if survey is None:
        return {}
    frames = survey.frames
    entry = {
        "count": frames.count,
        "gated": frames.gated,
        "durations_s": frames.durations_s,
        "middles_after_injection_s": frames.after_injection_s,
        "used_for_ct": [index + 1 for index in survey.used],
        "movement_from": survey.reference + 1,
        "movement_mm": [shift and round(shift, 1) for shift in survey.movement_mm],
    }
    return {"time_frames": entry}


def _check_entry(check: Check) -> dict[str, Any]:
    return asdict(check) | {"value": check.value if isfinite(check.value) else None}  # JSON has no NaN
