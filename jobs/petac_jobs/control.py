"""What a user may do to a job: cancel it, retry it, erase it."""

from contextlib import suppress

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from petac_imaging.refusal import Refusal
from petac_jobs import patients, references, states, superseding, versions
from petac_jobs.delivery.gate import calibration_is_current
from petac_jobs.site import Site
from petac_jobs.store import audit
from petac_jobs.store.audit import Actor
from petac_jobs.store.folders import remove
from petac_jobs.store.tables import UNFINISHED, Delivery, DeliveryStatus, Job, Status

# What stays of the report of a deleted job: enough to say which series an archive was sent, and nothing of the patient.
_KEPT_OF_REPORT = ("format_version", "petac_version", "model", "key", "timings_s")
_KEPT_OF_OUTPUT = ("path", "unit", "files", "series_uid", "sop_class_uid")


def find_job(session: Session, job_id: str) -> Job:
    """Return the job with this id, or refuse with `job_not_found`."""
    job = session.scalar(select(Job).filter_by(id=job_id)) if job_id.isalnum() else None
    if job is None:
        raise Refusal("job_not_found", "There is no job with that id. Look for it in the list of jobs.")
    return job


def require_images(job: Job) -> None:
    """Refuse with `job_erased` if the job's images have been erased."""
    if job.erased:
        raise Refusal("job_erased", "This job's images have been erased. Send the series again.")


def cancel(site: Site, actor: Actor, job_id: str) -> Job:
    """Stop the job and its deliveries. A worker notices at its next heartbeat, a delivery before its next images."""
    with site.db.write() as session:
        job = find_job(session, job_id)
        _stop(job)
        audit.record(session, actor, "cancelled", job.id)
    return job


def retry(site: Site, actor: Actor, job_id: str) -> Job:
    """Run a failed or cancelled job again, or try a finished job's deliveries again."""
    with site.db.write() as session:
        job = find_job(session, job_id)
        require_images(job)
        if job.superseded_by:
            raise Refusal("nothing_to_retry", f"Job {job.superseded_by} has superseded this one. Retry that job.")
        undelivered = states.undelivered(job)
        if job.status in (Status.FAILED, Status.CANCELLED):
            # A series that never became whole is judged again, and never run as it is.
            (states.queue if job.content else states.receive)(job)
        elif job.status == Status.SUCCEEDED and undelivered:
            _deliver_again(site, job, undelivered)
        else:
            raise Refusal("nothing_to_retry", f"This job is {job.status} and has no delivery left to retry.")
        audit.record(session, actor, "retried", job.id)
    site.job_queued.set()
    return job


def retry_held(site: Site, actor: Actor, *conditions: ColumnElement[bool]) -> list[str]:
    """Retry the jobs that have a held delivery and meet the conditions, oldest first, and return their ids."""
    held = select(Job.id).where(Job.deliveries.any(Delivery.status == DeliveryStatus.HELD), *conditions)
    with site.db.read() as session:
        job_ids = session.scalars(held.order_by(Job.number)).all()
    retried = []
    for job_id in job_ids:
        with suppress(Refusal):  # one that was deleted or superseded meanwhile must not stop the others
            retried.append(retry(site, actor, job_id).id)
    return retried


def _deliver_again(site: Site, job: Job, undelivered: list[Delivery]) -> None:
    is_held = any(delivery.status == DeliveryStatus.HELD for delivery in undelivered)
    if is_held and not calibration_is_current(site.settings, job):
        states.queue(job)  # the calibration that has been accepted since changes the images
    else:
        for delivery in undelivered:
            states.dispatch(delivery)


def delete(site: Site, actor: Actor, job_id: str) -> None:
    """Erase the images of a job and of those that it supersedes, and all that their records say of the patient."""
    if site.low_on_disk():  # the job table needs room to record the deletion
        with site.db.read() as session:
            job_ids = [job.id for job in _with_superseded(session, job_id)]
        _remove_files(site, job_ids)
    with site.db.write() as session:
        jobs = _with_superseded(session, job_id)
        for job in jobs:
            erase(session, actor, job)
            _forget_patient(job)
            references.detach(session, job)
    _remove_files(site, [job.id for job in jobs])
    for job in jobs:
        remove(references.study_folder(site, job.study_uid))
    site.db.overwrite_deleted()


def erase(session: Session, actor: Actor, job: Job) -> None:
    """Mark a job as erased. The caller removes its folder after the commit, so no job is listed with half its files."""
    _stop(job)
    job.erased, job.heard_at = True, None
    job.options = {}
    patients.forget(job)
    versions.forget_members(session, job.id)
    audit.record(session, actor, "deleted", job.id)


def _with_superseded(session: Session, job_id: str) -> list[Job]:
    series_uid = find_job(session, job_id).series_uid
    return [job for job in superseding.jobs_of_series(session, series_uid) if job_id in (job.id, job.superseded_by)]


def _forget_patient(job: Job) -> None:
    """Clear the label, the refusal and the report, which quote the series description, weight and age."""
    job.label = "Deleted series"
    job.error_detail = job.error_detail and "The details were deleted with the job."
    outputs = {
        name: {key: value for key, value in output.items() if key in _KEPT_OF_OUTPUT}
        for name, output in job.report.get("outputs", {}).items()
    }
    job.report = {key: value for key, value in job.report.items() if key in _KEPT_OF_REPORT} | {"outputs": outputs}


def _remove_files(site: Site, job_ids: list[str]) -> None:
    for job_id in job_ids:
        remove(site.folders.job(job_id))
    site.folders.remove_abandoned_spools()


def _stop(job: Job) -> None:
    if job.status in UNFINISHED:
        states.cancel(job)
    states.withdraw_deliveries(job)
