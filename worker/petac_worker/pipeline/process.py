"""One scan, from its series to a folder of results."""

import hashlib
import json
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from petac_imaging.cores import all_cores, meanwhile
from petac_imaging.dicom import Found, Series, choose_nac
from petac_imaging.dicom.writing.derived import Derivation
from petac_imaging.nifti import NiftiScan
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal
from petac_models.calibration import find_calibration
from petac_models.correction import Correction, correct
from petac_models.data_folder import default_data_dir
from petac_models.model import Model
from petac_worker.pipeline.account import notes_on_scale, remarks, report_of, true_suv_factor
from petac_worker.pipeline.identity import result_key
from petac_worker.pipeline.inputs import Scan
from petac_worker.pipeline.options import OUTPUTS, Options
from petac_worker.pipeline.outputs import write_as_dicom, write_as_nifti
from petac_worker.pipeline.preview import write_preview
from petac_worker.pipeline.publishing import PREVIEW, REPORT, check_free, published


@all_cores()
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
    read = time.perf_counter()

    wanted = tuple(dict.fromkeys("sct" if name == "mu" else name for name in outputs))
    scale = calibration.scale if calibration else None
    with meanwhile(result_key, scan, nac, model, calibration) as hashing:
        try:
            correction = correct(
                model, nac, scan.facts, wanted, override=options.override, scale=scale, progress=progress
            )
        except Refusal as refusal:
            raise Refusal(refusal.code, f"{scan.label}: {refusal.message}") from refusal
    key = hashing.result()
    result_id = hashlib.sha256(f"{key} {options}".encode()).hexdigest()[:32]
    check_free(folder, result_id)
    correction = replace(correction, notes=(*correction.notes, *notes_on_scale(scan, correction.ac)))
    corrected = time.perf_counter()

    card = model.card
    derivation = Derivation(key, card.name, card.version, card.sha256, remarks(scan, correction, calibration))
    report = report_of(scan, nac, model, calibration, correction) | {"result_id": result_id, "options": asdict(options)}
    with published(folder) as draft:
        with meanwhile(write_preview, nac, correction, card.name, draft / PREVIEW):
            report["outputs"] = {
                name: _write(name, correction, scan, derivation, draft, options, progress) for name in outputs
            }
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
        written = write_as_dicom(name, volume, scan, derivation, draft, options.ct_grid, progress)
    else:
        written = write_as_nifti(name, volume, derivation, draft, progress)
    return written | {"suv_factor": true_suv_factor(scan, volume)}
