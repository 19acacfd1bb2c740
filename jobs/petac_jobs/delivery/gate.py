"""Which results may go to a clinical archive: only those of a model that the site has accepted."""

from petac_imaging.facts import Scanner
from petac_jobs.settings.schema import Destination, Settings
from petac_jobs.store.tables import Job
from petac_models.calibration import Calibration, find_calibration


def reason_to_hold(settings: Settings, job: Job, destination: Destination) -> str | None:
    """Return why the result may not go there, or None. It is asked before every try, as acceptance can end."""
    if destination.research:
        return None
    if job.report["overridden"]:
        return "The scan is outside the model's card, so its result may go only to a research archive."
    if _accepted(settings, job) is None:
        return (
            f"This site has not accepted model {job.model_sha256[:12]} for this scanner and protocol. Accept it with "
            "`petac calibrate` and retry, or set research = true if this is a research archive."
        )
    if not calibration_is_current(settings, job):
        return "This result was made without the calibration that is accepted now. Retry, to compute it again."
    return None


def calibration_is_current(settings: Settings, job: Job) -> bool:
    """Return whether the job's result was made with the calibration that it would get now."""
    accepted = _accepted(settings, job)
    return (job.report["calibration"] or {}).get("fingerprint") == (accepted.fingerprint if accepted else None)


def _accepted(settings: Settings, job: Job) -> Calibration | None:
    return find_calibration(settings.data_dir, Scanner(**job.report["scanner"]), job.model_sha256)
