"""Which results may go to a clinical archive: only those of a model that the site has accepted."""

from petac_imaging.facts import Scanner
from petac_jobs.settings.schema import Destination, Settings
from petac_jobs.store.tables import Job
from petac_models.calibration import NO_TRACER, Calibration, Setup, find_calibration, why_no_calibration


def reason_to_hold(settings: Settings, job: Job, destination: Destination) -> str | None:
    """Return why the result may not go there, or None. It is asked before every try, as acceptance can end."""
    if destination.research:
        return None
    if job.report["overridden"]:
        return "The scan is outside the model's card, so its result may go only to a research archive."
    if accepted_for(settings, job) is None:
        cause = why_no_calibration(settings.data_dir, setup_of(job), job.report["source"].get("diameter_mm"))
        return (
            f"This site has not accepted model {job.model_sha256[:12]} for this scan. {f'{cause} ' if cause else ''}"
            "Accept it under Calibrations or with `petac calibrate`, or set `research = true` for a research archive."
        )
    if not calibration_is_current(settings, job):
        return "This result was made without the calibration that is accepted now. Retry, to compute it again."
    return None


def calibration_is_current(settings: Settings, job: Job) -> bool:
    """Return whether the job's result was made with the calibration that it would get now."""
    accepted = accepted_for(settings, job)
    return (job.report["calibration"] or {}).get("fingerprint") == (accepted.fingerprint if accepted else None)


def setup_of(job: Job) -> Setup:
    """Return the scanner, protocol, tracer and model of a job that has a report."""
    return Setup(Scanner(**job.report["scanner"]), job.model_sha256, job.report["source"].get("tracer") or NO_TRACER)


def accepted_for(settings: Settings, job: Job) -> Calibration | None:
    """Return the calibration that the job would get now."""
    return find_calibration(settings.data_dir, setup_of(job), job.report["source"].get("diameter_mm"))
