"""One scan, from its series to a folder of results."""

import hashlib
import json
import time
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from petac_models.correction import Correction, correct

from petac_imaging.dicom import Found, Series, choose_nac
from petac_imaging.dicom.writing.derived import Derivation
from petac_imaging.nifti import NiftiScan
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Volume
from petac_models.calibration import Calibration, find_calibration
from petac_models.data_folder import default_data_dir
from petac_models.model import Model
from petac_worker.pipeline.inputs import Scan
from petac_worker.pipeline.options import OUTPUTS, Options
from petac_worker.pipeline.outputs import write_as_dicom, write_as_nifti
from petac_worker.pipeline.preview import write_preview
from petac_worker.pipeline.publishing import PREVIEW, REPORT, check_free, published

FORMAT_VERSION = 1


def process(
    scan: Scan,
    model: Model,
    folder: Path,
    options: Options | None = None,
    *,
    data_dir: Path | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Fill `folder` and return the content of its report. A Refusal, or any other exception, leaves nothing."""
    started = time.perf_counter()
    options = _settled(options or Options(), scan, model)
    outputs = options.outputs or ()
    calibration = None
    if isinstance(scan, Series):
        choose_nac(Found([scan], []))
        calibration = find_calibration(data_dir or default_data_dir(), scan.facts.scanner, model.card.sha256)
    nac = scan.volume(progress)
    key = _key(scan, nac, model, calibration)
    result_id = hashlib.sha256(f"{key} {options}".encode()).hexdigest()[:32]
    check_free(folder, result_id)
    read = time.perf_counter()

    wanted = tuple(dict.fromkeys("sct" if name == "mu" else name for name in outputs))
    scale = calibration.scale if calibration else None
    try:
        correction = correct(model, nac, scan.facts, wanted, override=options.override, scale=scale, progress=progress)
    except Refusal as refusal:
        raise Refusal(refusal.code, f"{scan.label}: {refusal.message}") from refusal
    corrected = time.perf_counter()

    card = model.card
    derivation = Derivation(key, card.name, card.version, card.sha256, _remarks(scan, correction, calibration))
    report = {"format_version": FORMAT_VERSION, "petac_version": version("petac"), "result_id": result_id}
    report |= _account(scan, nac, model, calibration, correction) | {"options": asdict(options)}
    with published(folder) as draft:
        report["outputs"] = {
            name: _write(name, correction, scan, derivation, draft, options, progress) for name in outputs
        }
        write_preview(nac, correction, card.name, draft / PREVIEW)
        done = time.perf_counter()
        timings_s = {"read": read - started, **correction.timings_s, "write": done - corrected, "total": done - started}
        report["timings_s"] = {stage: round(seconds, 3) for stage, seconds in timings_s.items()}
        text = json.dumps(report, indent=2)
        (draft / REPORT).write_text(text + "\n", encoding="utf-8")
    return json.loads(text)


def _settled(options: Options, scan: Scan, model: Model) -> Options:
    """With the defaults filled in, and the outputs in one order."""
    outputs = tuple(name for name in OUTPUTS if name in (options.outputs or model.card.outputs))
    format_ = options.format or ("dicom" if isinstance(scan, Series) else "nifti")
    if format_ == "dicom" and isinstance(scan, NiftiScan):
        raise Refusal(
            "bad_option", "A NIfTI file has no patient or study to put DICOM series in. Choose the format nifti."
        )
    if format_ == "nifti" and options.ct_grid != "pet":
        raise Refusal("bad_option", f"The {options.ct_grid} grid is for a DICOM series. Choose the format dicom.")
    return replace(options, outputs=outputs, format=format_)


def _key(scan: Scan, nac: Volume, model: Model, calibration: Calibration | None) -> str:
    """All that decides the result, and nothing of how the scan was packaged, so that a resend gives the same UIDs."""
    digest = hashlib.sha256(nac.array.data)
    source = (scan.uid, scan.study_uid, scan.supplied) if isinstance(scan, Series) else ()
    place_mm = [round(value, 3) for value in (*nac.grid.origin_mm, *nac.grid.spacing_mm, *sum(nac.grid.axes, ()))]
    fingerprint = calibration.fingerprint if calibration else None
    digest.update(
        repr((source, place_mm, nac.grid.shape, nac.unit, scan.facts, model.card.sha256, fingerprint)).encode()
    )
    return digest.hexdigest()


def _remarks(scan: Scan, correction: Correction, calibration: Calibration | None) -> tuple[str, ...]:
    """What whoever meets the series in an archive should know."""
    remarks = [f"Overridden: {text}" for text in correction.overridden]
    if isinstance(scan, Series) and (record := scan.supplied.record()):
        remarks.append(f"{record}.")
    if calibration and calibration.scale is not None:
        remarks.append(f"Scaled by a site calibration of {calibration.scale:.6g}.")
    return (*remarks, *correction.notes)


def _account(
    scan: Scan, nac: Volume, model: Model, calibration: Calibration | None, correction: Correction
) -> dict[str, Any]:
    facts, card = asdict(scan.facts), model.card
    scanner = facts.pop("scanner")
    source = {
        "label": scan.label,
        "shape": nac.grid.shape,
        "spacing_mm": nac.grid.spacing_mm,
        "unit": nac.unit,
        **facts,
    }
    if isinstance(scan, Series):
        source |= {"series_uid": scan.uid, "study_uid": scan.study_uid, "duplicates_dropped": scan.stack.duplicates}
    runtime = {"provider": model.provider, "precision": model.precision}
    return {
        "source": source,
        "scanner": scanner,
        "supplied": scan.supplied.given() if isinstance(scan, Series) else {},
        "model": {"name": card.name, "version": card.version, "sha256": card.sha256, **runtime},
        "calibration": calibration and {"scale": calibration.scale, "fingerprint": calibration.fingerprint},
        "checks": [asdict(check) for check in correction.checks],
        "notes": correction.notes,
        "overridden": correction.overridden,
    }


def _write(
    name: str,
    correction: Correction,
    scan: Scan,
    derivation: Derivation,
    draft: Path,
    options: Options,
    progress: Progress,
) -> dict[str, Any]:
    volume = correction.ac if name == "ac" else correction.sct
    assert volume is not None
    if isinstance(scan, Series) and options.format == "dicom" and name != "mu":
        return write_as_dicom(name, volume, scan, derivation, draft, options.ct_grid, progress)
    return write_as_nifti(name, volume, derivation, draft, progress)
