"""The identity of a result, from which the UIDs of its series and instances follow.

An archive keeps the first copy of a UID. So two results must differ in identity if they differ in anything that a
reader sees, and a scan that is only packaged differently must keep its identity, or a resend would add a series.
"""

import hashlib
import json
from collections.abc import Sequence
from datetime import datetime
from itertools import count
from typing import Any

from petac_imaging.dicom import Series
from petac_imaging.dicom.position import patient_position
from petac_imaging.dicom.suv.tracer import radiopharmaceutical
from petac_imaging.dicom.writing.template import INHERITED, INHERITED_BY_PET, SCANNER
from petac_imaging.dicom.writing.timing import GATING_TEXTS
from petac_imaging.physics.table import MeasuredTable
from petac_imaging.volume import Volume
from petac_models.calibration import Calibration
from petac_models.model import Model
from petac_worker.pipeline.scans import Scan

LIST_VERSION = 1  # raise it when an item is added to `_identity`, removed from it or written differently
COMPUTATION_VERSION = 2  # raise it when the same scan and model give other values or another header; 1 was petac 0.3

# The patient, the study and the scanner, as the result's header repeats them.
_TEXTS = (*INHERITED, *INHERITED_BY_PET, *SCANNER, "CorrectedImage")
_NUMBERS = ("SeriesNumber", "PatientSize", "TableHeight")
_FACTS = ("tracer", "nuclide", "age_years", "prone", "septa", "time_of_flight", "scatter_corrected")


def result_key(
    scan: Scan,
    nac: Volume,
    model: Model,
    calibration: Calibration | None,
    table: MeasuredTable | None = None,
    delivered_keys: Sequence[str] = (),
    frames_digest: str | None = None,
) -> str:
    """Return the digest of all that decides a result.

    `delivered_keys` are those of this series' earlier results that have reached an archive, oldest first. A key that
    another has followed is never used again, because the archive may have been told to reject that series. So a series
    that is corrected, and then corrected back, gets a third key, and the newest series is always the right one.
    For a dynamic or gated scan, `nac` is the mean that the network sees, and `frames_digest` is of all its values.
    """
    identity = _identity(scan, nac, model, calibration, table)
    if frames_digest:
        identity |= {"values": frames_digest, "timing": _timing_identity(scan) if isinstance(scan, Series) else None}
    keys = (_digest(identity | {"revision": revision}) for revision in count())
    return next(key for key in keys if key not in delivered_keys or key == delivered_keys[-1])


def _identity(
    scan: Scan, nac: Volume, model: Model, calibration: Calibration | None, table: MeasuredTable | None
) -> dict[str, Any]:
    grid, weight_kg = nac.grid, scan.facts.weight_kg
    return {
        "list_version": LIST_VERSION,
        "computation_version": COMPUTATION_VERSION,
        "model": model.card.sha256,
        "calibration": calibration and calibration.fingerprint,
        "table": table and table.fingerprint,
        "values": hashlib.sha256(nac.array.data).hexdigest(),
        "unit": nac.unit.value,
        "shape": grid.shape,
        "place_um": [round(1000 * value) for value in (*grid.origin_mm, *grid.spacing_mm, *sum(grid.axes, ()))],
        "facts": {name: getattr(scan.facts, name) for name in _FACTS} | {"weight_kg": weight_kg and float(weight_kg)},
        "series": _series_identity(scan) if isinstance(scan, Series) else None,
    }


def _series_identity(series: Series) -> dict[str, Any]:
    header, quantity = series.header, series.quantity
    return {
        "uid": series.uid,
        "frame_of_reference": series.frame_of_reference_uid,
        # Some senders pad a name with empty components.
        "texts": {keyword: text for keyword in _TEXTS if (text := header.text(keyword).rstrip("^="))},
        "numbers": {keyword: header.number(keyword) for keyword in _NUMBERS},
        "position": patient_position(header),
        "radiopharmaceutical": radiopharmaceutical(header).text("Radiopharmaceutical"),
        "dose_bq": quantity.injection.dose_bq,
        "half_life_s": quantity.injection.half_life_s,
        "injected": quantity.injection.time,
        "decay_correction": quantity.decay.correction,
        "decay_reference": quantity.decay.start,
        "acquired": [(frame.acquired, frame.duration_s) for frame in series.frames],
        "supplied": {  # a weight of 91 is one of 91.0
            name: value if isinstance(value, str) else float(value) for name, value in series.supplied.given().items()
        },
    }


def _timing_identity(series: Series) -> dict[str, Any]:
    return {
        "kind": series.timing,
        "texts": [series.header.text(key) for key in (*GATING_TEXTS, "BeatRejectionFlag", "NumberOfRRIntervals")],
        "images": [(one.reference_offset_s, one.decay_factor, one.phase, one.gate) for one in series.frames],
    }


def _digest(identity: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True, default=datetime.isoformat).encode()).hexdigest()
