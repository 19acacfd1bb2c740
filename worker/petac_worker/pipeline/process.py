"""One scan, from its series to a folder of results."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from petac_imaging.cores import all_cores, meanwhile
from petac_imaging.dicom import Series
from petac_imaging.dicom.kind import WARNING
from petac_imaging.dicom.writing.derived import Derivation, write_corrected_pet, write_synthetic_ct
from petac_imaging.nifti import NiftiScan, write_nifti
from petac_imaging.nifti_frames import write_nifti_frames
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal
from petac_imaging.time_frames import TimeFrames
from petac_imaging.volume import Unit, Volume, mapped
from petac_models.correction import Correction, Stopped
from petac_models.model import Model
from petac_worker.pipeline.correcting import correct_scan, read_scan
from petac_worker.pipeline.identity import result_key
from petac_worker.pipeline.map_output import write_map
from petac_worker.pipeline.options import OUTPUTS, SERIES_FOR, Options
from petac_worker.pipeline.output_folder import (
    PREVIEW,
    check_free,
    finished_report,
    holds_result,
    publishing,
    write_report,
)
from petac_worker.pipeline.preview import write_preview
from petac_worker.pipeline.report import notes_on_scale, remarks, report_of, time_frames_entry, true_suv_factor
from petac_worker.pipeline.scans import Scan


@all_cores()
def process(
    scan: Scan,
    model: Model,
    folder: Path,
    options: Options | None = None,
    *,
    data_dir: Path | None = None,
    delivered_keys: Sequence[str] = (),
    resume: bool = False,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Correct one scan, write its outputs, picture and report into `folder`, and return the report.

    If a check stops the scan, this raises Stopped, and `folder` holds the picture and a report whose `stopped` says
    why. Any other Refusal, and any other exception, leaves nothing. With `resume`, a folder that holds all of this very
    result is left as it is.
    """
    started = time.perf_counter()
    read = read_scan(scan, model, _with_defaults(options or Options(), scan, model), data_dir, progress)
    nac, survey, match, options = read.nac, read.survey, read.match, read.options
    outputs, calibration = options.outputs or (), match.calibration
    was_read = time.perf_counter()

    def identify() -> tuple[str, str]:
        digest = survey.digest if survey else None
        key = result_key(read.scan, nac, model, calibration, options.table, delivered_keys, digest)
        return key, hashlib.sha256(f"{key} {options.for_report()}".encode()).hexdigest()[:32]

    if resume and (finished := finished_report(folder)):
        if finished["result_id"] == (result_id := identify()[1]):
            return finished
        check_free(folder, result_id)
    with meanwhile(identify) as hashing:
        try:
            scan, correction, frames = correct_scan(read, model, progress)
        except Stopped as stopped:
            if holds_result(folder):  # an earlier result is never replaced
                raise Refusal(stopped.code, stopped.message) from stopped
            report = report_of(read.scan, nac, model, match, options, stopped.correction) | time_frames_entry(survey)
            _publish_stop(stopped, report, nac, folder)
            raise
    key, result_id = hashing.result()
    check_free(folder, result_id)
    if "suv" in outputs and (why_not := notes_on_scale(scan, correction.ac)):
        raise Refusal("no_suv", f"{scan.label}: {why_not[0]} The output ac needs no SUV.")
    corrected = time.perf_counter()

    card = model.card
    derivation = Derivation(key, card.name, card.version, card.sha256, remarks(scan, correction, calibration, options))
    report = report_of(scan, nac, model, match, options, correction) | {"result_id": result_id, "key": key}
    report |= time_frames_entry(survey)
    with publishing(folder, result_id) as draft:
        with meanwhile(write_preview, nac, correction, card.name, draft / PREVIEW):
            report["outputs"] = {
                name: _write_output(name, correction, frames, scan, derivation, draft, options, progress)
                for name in outputs
            }
        done = time.perf_counter()
        timings_s = {"read": was_read - started, **correction.timings_s}
        timings_s |= {"write": done - corrected, "total": done - started}
        report["timings_s"] = {stage: round(seconds, 3) for stage, seconds in timings_s.items()}
        return write_report(draft, report)


def _with_defaults(options: Options, scan: Scan, model: Model) -> Options:
    """Return the options with the defaults for this scan and model filled in, and the outputs in one order."""
    outputs = tuple(name for name in OUTPUTS if name in (options.outputs or model.card.outputs))
    format_ = options.format or ("dicom" if isinstance(scan, Series) else "nifti")
    if format_ == "dicom" and not isinstance(scan, Series):
        raise Refusal(
            "bad_option", f"{scan.label} has no patient or study to put DICOM series in. Choose the format nifti."
        )
    if format_ == "nifti" and options.ct_grid != "pet":
        raise Refusal("bad_option", f"The {options.ct_grid} grid is for a DICOM series. Choose the format dicom.")
    return replace(options, outputs=outputs, format=format_)


def _publish_stop(stopped: Stopped, report: dict[str, Any], nac: Volume, folder: Path) -> None:
    """Leave the picture and the report of a scan that a check has stopped, and no series."""
    failed = [check.name for check in stopped.correction.checks if not check.passed]
    report |= {"stopped": {"code": stopped.code, "message": stopped.message, "checks": failed}}
    with publishing(folder, None) as draft:
        # The label is left out of the picture, since a series description is free text.
        reason = stopped.message.removeprefix(f"{report['source']['label']}: ")
        write_preview(nac, stopped.correction, report["model"]["name"], draft / PREVIEW, stopped_because=reason)
        write_report(draft, report)


def _write_output(
    name: str,
    correction: Correction,
    frames: TimeFrames | None,
    scan: Scan,
    derivation: Derivation,
    folder: Path,
    options: Options,
    progress: Progress,
) -> dict[str, Any]:
    """Write one output in the format that was asked for, and return its entry for the report.

    `frames` are those of the corrected PET, if the scan is dynamic or gated.
    """
    volume, frames = (correction.ac, frames) if SERIES_FOR[name] == "ac" else (correction.sct, None)
    assert volume is not None
    if name == "mu":
        return write_map(volume, scan, options, folder, _description(name, Unit.MU_PER_CM, derivation))
    if name == "suv":
        volume, frames = _in_suv(volume, frames, scan)
    if isinstance(scan, Series) and options.format == "dicom" and name != "suv":
        entry = _write_dicom(name, volume, frames, scan, derivation, folder, options.ct_grid, progress)
    else:
        entry = _write_nifti(name, volume, frames, scan, derivation, folder, progress)
    return entry | {"suv_factor": true_suv_factor(scan, volume)}


def _in_suv(ac: Volume, frames: TimeFrames | None, scan: Scan) -> tuple[Volume, TimeFrames | None]:
    factor = np.float32(true_suv_factor(scan, ac))

    def in_suv(volume: Volume) -> Volume:
        return mapped(volume, lambda values: values * factor, Unit.SUV_BW)

    return in_suv(ac), frames and replace(frames, volume=lambda index: in_suv(frames.volume(index)))


def _write_dicom(
    name: str,
    volume: Volume,
    frames: TimeFrames | None,
    source: Series,
    derivation: Derivation,
    folder: Path,
    ct_grid: str,
    progress: Progress,
) -> dict[str, Any]:
    if name == "sct":
        matrix = None if ct_grid == "pet" else int(ct_grid)
        written = write_synthetic_ct(volume, source, derivation, folder / name, matrix, progress)
    else:
        written = write_corrected_pet(volume, source, derivation, folder / name, progress, frames)
    return {
        "path": name,
        "unit": volume.unit.value,
        "files": len(written.paths),
        "series_uid": written.series_uid,
        "sop_class_uid": written.sop_class_uid,
    }


def _write_nifti(
    name: str,
    volume: Volume,
    frames: TimeFrames | None,
    scan: Scan,
    derivation: Derivation,
    folder: Path,
    progress: Progress,
) -> dict[str, Any]:
    path = folder / f"{name}.nii.gz"
    description = _description(name, volume.unit, derivation)
    if frames:
        source = scan.path if isinstance(scan, NiftiScan) else None
        write_nifti_frames(frames, volume, path, description, source, progress)
    else:
        write_nifti(volume, path, description)
        progress(f"writing {path.name}", 1, 1)
    return {"path": path.name, "unit": volume.unit.value, "files": 1, "series_uid": None, "sop_class_uid": None}


def _description(name: str, unit: Unit, derivation: Derivation) -> str:
    model = f"petac model {derivation.model_name} {derivation.model_version}, {derivation.model_sha256}."
    return " ".join([f"{WARNING}: {name} ({unit}).", model, *derivation.remarks])
