"""What a result says of itself, in its report and in its headers. Nothing here identifies the patient."""

from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from petac_imaging.dicom import Series
from petac_imaging.volume import Unit, Volume
from petac_models.calibration import Calibration
from petac_models.correction import Correction
from petac_models.model import Model
from petac_worker.pipeline.inputs import Scan

FORMAT_VERSION = 1


def notes_on_scale(scan: Scan, ac: Volume | None) -> tuple[str, ...]:
    """Why the corrected PET gives no SUV, if it does not, and what would mend that."""
    if ac is None or true_suv_factor(scan, ac):
        return ()
    if ac.unit is Unit.PROPORTIONAL:
        remedy = (
            " For SUV, run `petac calibrate` on this scanner's CT-corrected exams." if isinstance(scan, Series) else ""
        )
        return (f"The corrected PET is in proportional units, not SUV.{remedy}",)
    cause = f": {scan.quantity.evidence.why_not()}" if isinstance(scan, Series) else "."
    return (f"The corrected PET is in Bq/mL, but has no SUV{cause}",)


def true_suv_factor(scan: Scan, volume: Volume) -> float | None:
    if volume.unit is Unit.SUV_BW:
        return 1.0
    return scan.facts.suv_factor if volume.unit is Unit.BQ_PER_ML else None


def remarks(scan: Scan, correction: Correction, calibration: Calibration | None) -> tuple[str, ...]:
    """What whoever meets the series in an archive should know."""
    texts = [f"Overridden: {text}" for text in correction.overridden]
    if isinstance(scan, Series) and (record := scan.supplied.record()):
        texts.append(f"{record}.")
    if calibration and calibration.scale is not None:
        texts.append(f"Scaled by a site calibration of {calibration.scale:.6g}.")
    return (*texts, *correction.notes)


def report_of(
    scan: Scan, nac: Volume, model: Model, calibration: Calibration | None, correction: Correction
) -> dict[str, Any]:
    facts, card = asdict(scan.facts), model.card
    scanner = facts.pop("scanner")
    del facts["suv_factor"]  # of an uncalibrated scan it only looks like one; the corrected PET has its own
    source: dict[str, Any] = {
        "label": scan.label,
        "shape": nac.grid.shape,
        "spacing_mm": nac.grid.spacing_mm,
        "unit": nac.unit,
    }
    if isinstance(scan, Series):
        source |= {"series_uid": scan.uid, "study_uid": scan.study_uid, "duplicates_dropped": scan.stack.duplicates}
    runtime = {"provider": model.provider, "precision": model.precision}
    return {
        "format_version": FORMAT_VERSION,
        "petac_version": version("petac"),
        "source": source | facts,
        "scanner": scanner,
        "supplied": scan.supplied.given() if isinstance(scan, Series) else {},
        "model": {"name": card.name, "version": card.version, "sha256": card.sha256, **runtime},
        "calibration": calibration and {"scale": calibration.scale, "fingerprint": calibration.fingerprint},
        "checks": [asdict(check) for check in correction.checks],
        "notes": correction.notes,
        "overridden": correction.overridden,
    }
