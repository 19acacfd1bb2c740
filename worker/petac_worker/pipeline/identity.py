"""The identity of a result, from which the UIDs of its series and instances follow."""

import hashlib

from petac_imaging.dicom import Series
from petac_imaging.physics.table import MeasuredTable
from petac_imaging.volume import Volume
from petac_models.calibration import Calibration
from petac_models.model import Model
from petac_worker.pipeline.inputs import Scan


def result_key(
    scan: Scan, nac: Volume, model: Model, calibration: Calibration | None, table: MeasuredTable | None = None
) -> str:
    """All that decides the result, and nothing of how the scan was packaged, so that a resend gives the same UIDs."""
    digest = hashlib.sha256(nac.array.data)
    source = (scan.uid, scan.study_uid, scan.supplied) if isinstance(scan, Series) else ()
    place_mm = [round(value, 3) for value in (*nac.grid.origin_mm, *nac.grid.spacing_mm, *sum(nac.grid.axes, ()))]
    fingerprint = calibration.fingerprint if calibration else None
    digest.update(
        repr((source, place_mm, nac.grid.shape, nac.unit, scan.facts, model.card.sha256, fingerprint)).encode()
    )
    digest.update(table.fingerprint.encode() if table else b"")
    return digest.hexdigest()
