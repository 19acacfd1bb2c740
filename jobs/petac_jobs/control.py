"""What a user may do to a job: cancel it, retry it, erase it."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from petac_imaging.refusal import Refusal
from petac_jobs import states
from petac_jobs.delivery.gate import calibration_is_current
from petac_jobs.site import Site
from petac_jobs.store import audit
from petac_jobs.store.audit import Actor
from petac_jobs.store.folders import remove
from petac_jobs.store.tables import UNFINISHED, Delivery, Job, Shipping, Status


def find_job(session: Session, job_id: str) -> Job:
    job = session.scalar(select(Job).filter_by(id=job_id)) if job_id.isalnum() else None
    if job is None:
        raise Refusal("job_not_found", "There is no job with that id. GET /v1/jobs lists them.")
    return job


def require_images(job: Job) -> None:
    if job.erased:
        raise Refusal("job_erased", "This job's images have been erased. Send the series again.")


def cancel(site: Site, actor: Actor, job_id: str) -> Job:
    """Stop the job and its deliveries. A worker notices when it next renews its lease."""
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


def _deliver_again(site: Site, job: Job, undelivered: list[Delivery]) -> None:
    if calibration_is_current(site.settings, job) or not any(each.status == Shipping.HELD for each in undelivered):
        for delivery in undelivered:
            states.dispatch(delivery)
    else:
        states.queue(job)  # held for want of the calibration that has been accepted since, and that changes the images


def delete(site: Site, actor: Actor, job_id: str) -> None:
    with site.db.write() as session:
        erase(session, actor, find_job(session, job_id))
    remove(site.folders.job(job_id))


def erase(session: Session, actor: Actor, job: Job) -> None:
    """The caller removes the folder after the commit, so that no job is ever listed with half its files."""
    _stop(job)
    job.erased = True
    audit.record(session, actor, "deleted", job.id)


def _stop(job: Job) -> None:
    if job.status in UNFINISHED:
        states.cancel(job)
    states.withdraw_deliveries(job)
