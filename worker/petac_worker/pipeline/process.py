"""One scan, from its series to a folder of results."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from petac_imaging.cores import all_cores, meanwhile
from petac_imaging.dicom import Found, Series, choose_nac
from petac_imaging.dicom.kind import WARNING
from petac_imaging.dicom.writing.derived import Derivation, write_corrected_pet, write_synthetic_ct
from petac_imaging.nifti import NiftiScan, write_nifti
from petac_imaging.nifti_frames import write_nifti_frames
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal
from petac_imaging.time_frames import TimeFrames
from petac_imaging.volume import Unit, Volume
from petac_models.calibration import Calibration, CalibrationMatch, Setup, match_calibration
from petac_models.correction import Correction, Stopped, correct
from petac_models.data_folder import default_data_dir
from petac_models.model import Model
from petac_models.time_frames.correction import correct_frames, require_attenuation
from petac_models.time_frames.survey import survey_frames
from petac_worker.pipeline.identity import result_key
from petac_worker.pipeline.inputs import Scan, time_frames_of, with_acquisition
from petac_worker.pipeline.map_output import write_map
from petac_worker.pipeline.options import OUTPUTS, Options
from petac_worker.pipeline.output_folder import PREVIEW, check_free, holds_result, publishing, write_report
from petac_worker.pipeline.preview import write_preview
from petac_worker.pipeline.report import notes_on_scale, remarks, report_of, time_frames_entry, true_suv_factor


@all_cores()
def process(
    scan: Scan,
    model: Model,
    folder: Path,
    options: Options | None = None,
    *,
    data_dir: Path | None = None,
    delivered_keys: Sequence[str] = (),
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Correct one scan, write its outputs, picture and report into `folder`, and return the report.

    If a check stops the scan, this raises Stopped, and `folder` holds the picture and a report whose `stopped` says
    why. Any other Refusal, and any other exception, leaves nothing.
    """
    started = time.perf_counter()
    options = _with_defaults(options or Options(), scan, model)
    outputs = options.outputs or ()
    if isinstance(scan, Series):
        choose_nac(Found([scan], []))
    stated_facts, scan = scan.facts, with_acquisition(scan, options.acquisition)
    if (frames := time_frames_of(scan)) and "ac" in outputs:
        require_attenuation(model.card)
    survey = survey_frames(frames, scan.label, progress) if frames else None
    nac = survey.mean if survey else scan.volume(progress)
    match = CalibrationMatch()
    if isinstance(scan, Series):
        match = match_calibration(data_dir or default_data_dir(), Setup.of(scan.facts, model.card.sha256), nac)
    calibration = match.calibration
    _refuse_what_spoils_calibration(scan, calibration, options, facts_changed=scan.facts != stated_facts)
    if calibration and calibration.table and not options.table:
        options = replace(options, table=calibration.table.measured())
    read = time.perf_counter()

    wanted = tuple(dict.fromkeys("sct" if name == "mu" else name for name in outputs))
    scale = calibration.scale if calibration else None
    digest = survey.digest if survey else None
    with meanwhile(result_key, scan, nac, model, calibration, options.table, delivered_keys, digest) as hashing:
        try:
            if survey:
                survey.stop_if_moved()
            correction = correct(
                model,
                nac,
                scan.facts,
                wanted,
                override=options.override,
                scale=scale,
                table=options.table,
                progress=progress,
            )
        except Refusal as refusal:
            message = f"{scan.label}: {refusal.message}"
            if not isinstance(refusal, Stopped) or holds_result(folder):  # an earlier result is never replaced
                raise Refusal(refusal.code, message) from refusal
            stopped = Stopped(refusal.code, message, refusal.correction)
            report = report_of(scan, nac, model, match, options, stopped.correction) | time_frames_entry(survey)
            _publish_stop(stopped, report, nac, folder)
            raise stopped from None
    key = hashing.result()
    result_id = hashlib.sha256(f"{key} {options.for_report()}".encode()).hexdigest()[:32]
    check_free(folder, result_id)
    if survey:
        correction = survey.added_to(correction)
    if frames and correction.ac and correction.uptake:
        frames = correct_frames(frames, correction.uptake, scan.facts, scale, options.table)
    if isinstance(scan, Series) and correction.ac:
        scan = scan.held_against(correction.ac)
    notes = (*correction.notes, *notes_on_scale(scan, correction.ac))
    correction = replace(correction, notes=notes, uptake=None)  # this frees the network's outputs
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
        timings_s = {"read": read - started, **correction.timings_s, "write": done - corrected, "total": done - started}
        report["timings_s"] = {stage: round(seconds, 3) for stage, seconds in timings_s.items()}
        return write_report(draft, report)


def _with_defaults(options: Options, scan: Scan, model: Model) -> Options:
    """Return the options with the defaults for this scan and model filled in, and the outputs in one order."""
    outputs = tuple(name for name in OUTPUTS if name in (options.outputs or model.card.outputs))
    format_ = options.format or ("dicom" if isinstance(scan, Series) else "nifti")
    if format_ == "dicom" and isinstance(scan, NiftiScan):
        raise Refusal(
            "bad_option", "A NIfTI file has no patient or study to put DICOM series in. Choose the format nifti."
        )
    if format_ == "nifti" and options.ct_grid != "pet":
        raise Refusal("bad_option", f"The {options.ct_grid} grid is for a DICOM series. Choose the format dicom.")
    return replace(options, outputs=outputs, format=format_)


def _refuse_what_spoils_calibration(
    scan: Scan, calibration: Calibration | None, options: Options, facts_changed: bool
) -> None:
    """Refuse options that mend an error which the calibration's scale mends too, since the SUV would be false."""
    if calibration is None or calibration.scale is None:
        return
    if options.table:
        fitted, remedy = f"with the {'site' if calibration.table else 'usual'} table", "--table"
    elif facts_changed:
        fitted, remedy = "on the headers as they are", "the options on time of flight, scatter and septa"
    else:
        return
    raise Refusal(
        "bad_option",
        f"{scan.label}: This scanner's calibration was fitted {fitted}, and makes up for that already. Correcting "
        f"twice would give a false SUV. Leave out {remedy}. Or, for proportional units, set PETAC_DATA_DIR to a folder "
        "without that calibration.",
    )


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
    volume, frames = (correction.ac, frames) if name == "ac" else (correction.sct, None)
    assert volume is not None
    if name == "mu":
        return write_map(volume, scan, options, folder, _description(name, Unit.MU_PER_CM, derivation))
    if isinstance(scan, Series) and options.format == "dicom":
        entry = _write_dicom(name, volume, frames, scan, derivation, folder, options.ct_grid, progress)
    else:
        entry = _write_nifti(name, volume, frames, scan, derivation, folder, progress)
    return entry | {"suv_factor": true_suv_factor(scan, volume)}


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
