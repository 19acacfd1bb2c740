"""The half of the pipeline that writes nothing: reading a scan with all that is known of it, and correcting it."""

from dataclasses import dataclass, replace
from pathlib import Path

from petac_imaging.body import require_long_axis
from petac_imaging.cores import all_cores
from petac_imaging.dicom import Found, Series, choose_nac
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal
from petac_imaging.time_frames import TimeFrames
from petac_imaging.volume import Unit, Volume
from petac_models.calibration import Calibration, CalibrationMatch, Setup, match_calibration
from petac_models.checks.check import Check
from petac_models.correction import Correction, Stopped, correct
from petac_models.data_folder import default_data_dir
from petac_models.model import Model
from petac_models.time_frames.correction import correct_frames, require_attenuation
from petac_models.time_frames.survey import Survey, survey_frames
from petac_worker.pipeline.options import SERIES_FOR, Options
from petac_worker.pipeline.report import notes_on_scale, true_suv_factor
from petac_worker.pipeline.scans import Scan, position_of, time_frames_of, with_acquisition, with_position

_TAKEN_AS_SUPINE = "Nothing says how the patient lay, so the table was put behind the back. If prone, give --position."


@dataclass(frozen=True)
class ReadScan:
    """A scan's values, with the calibration that fits it, and the options with that calibration's table."""

    scan: Scan
    nac: Volume  # of a dynamic or gated scan, the mean that the network sees
    survey: Survey | None
    match: CalibrationMatch
    options: Options


@dataclass(frozen=True)
class Corrected:
    """What `petac.correct` returns. The images are on the scan's grid, and one that was not asked for is None."""

    sct: Volume | None
    ac: Volume | None
    suv_factor: float | None  # the SUVbw for a value of 1 in `ac`, or None if its values are no true activity
    no_suv_because: str | None
    checks: tuple[Check, ...]
    notes: tuple[str, ...]
    overridden: tuple[str, ...]

    def suv(self) -> Volume:
        """Return the corrected PET in SUVbw, or raise a Refusal that says why it has none."""
        if self.ac is None or self.suv_factor is None:
            raise Refusal("no_suv", self.no_suv_because or "There is no corrected PET. Ask for the output ac.")
        return self.ac.with_array(self.ac.array * self.suv_factor, Unit.SUV_BW)


def read_scan(scan: Scan, model: Model, options: Options, data_dir: Path | None, progress: Progress) -> ReadScan:
    """Read a scan for a model, and refuse what is no NAC or does not go with the options."""
    if isinstance(scan, Series):
        choose_nac(Found([scan], []))
    scan = with_position(scan, options)
    stated_facts, scan = scan.facts, with_acquisition(scan, options.acquisition)
    if (frames := time_frames_of(scan)) and "ac" in _series_for(options, model):
        require_attenuation(model.card)
    survey = survey_frames(frames, scan.label, progress) if frames else None
    nac = survey.mean if survey else scan.volume(progress)
    match = CalibrationMatch()
    if isinstance(scan, Series):
        match = match_calibration(data_dir or default_data_dir(), Setup.of(scan.facts, model.card.sha256), nac)
    else:
        require_long_axis(nac, scan.label)
    calibration = match.calibration
    _refuse_what_spoils_calibration(scan, calibration, options, facts_changed=scan.facts != stated_facts)
    if calibration and calibration.table and not options.table:
        options = replace(options, table=calibration.table.measured())
    return ReadScan(scan, nac, survey, match, options)


def correct_scan(read: ReadScan, model: Model, progress: Progress) -> tuple[Scan, Correction, TimeFrames | None]:
    """Run the checks and the model. A check that fails raises Stopped.

    Return the scan, which has lost its SUV if the result disproves it; the correction; and the corrected time frames.
    """
    scan, survey, options = read.scan, read.survey, read.options
    scale = read.match.calibration.scale if read.match.calibration else None
    try:
        if survey:
            survey.stop_if_moved()
        correction = correct(
            model,
            read.nac,
            scan.facts,
            _series_for(options, model),
            override=options.override,
            scale=scale,
            table=options.table,
            progress=progress,
        )
    except Stopped as stopped:
        raise Stopped(stopped.code, f"{scan.label}: {stopped.message}", stopped.correction) from None
    except Refusal as refusal:
        raise Refusal(refusal.code, f"{scan.label}: {refusal.message}") from refusal
    frames = None
    if survey:
        correction = survey.added_to(correction)
        if correction.ac and correction.uptake:
            frames = correct_frames(survey.frames, correction.uptake, scan.facts, scale, options.table)
    if isinstance(scan, Series) and correction.ac:
        scan = scan.held_against(correction.ac)
    uses_table = model.card.correction != "direct" and (correction.ac or options.mu.table)
    guessed = uses_table and not (isinstance(scan, Series) or scan.facts.scanner.units or position_of(scan, options))
    notes = (*correction.notes, *[_TAKEN_AS_SUPINE] * bool(guessed), *notes_on_scale(scan, correction.ac))
    return scan, replace(correction, notes=notes, uptake=None), frames  # this frees the network's outputs


@all_cores()
def correct_in_memory(
    scan: Scan, model: Model, options: Options, data_dir: Path | None = None, progress: Progress = no_progress
) -> Corrected:
    """Correct one static scan as `process` does, and return its images instead of writing them."""
    if not set(options.outputs or ()) <= {"sct", "ac"}:
        raise Refusal("bad_option", "Only sct and ac are returned in memory. Use petac.run for the other outputs.")
    if time_frames_of(scan):
        raise Refusal("dynamic_series", f"{scan.label} has several time frames or gates. Use petac.run for it.")
    read = read_scan(scan, model, options, data_dir, progress)
    scan, correction, _ = correct_scan(read, model, progress)
    # They are computed now, since the caller may go on to change the scan's array.
    sct, ac = (one and one.with_array(one.array) for one in (correction.sct, correction.ac))
    return Corrected(
        sct=sct,
        ac=ac,
        suv_factor=true_suv_factor(scan, ac) if ac else None,
        no_suv_because=next(iter(notes_on_scale(scan, ac)), None),
        checks=correction.checks,
        notes=(*correction.notes, *filter(None, [read.match.note])),
        overridden=correction.overridden,
    )


def _series_for(options: Options, model: Model) -> tuple[str, ...]:
    return tuple(dict.fromkeys(SERIES_FOR[name] for name in options.outputs or model.card.outputs))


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
