"""A corrected series supersedes the old one: the old job's deliveries stop, and its series in archives are named."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from petac_jobs import states
from petac_jobs.site import Site
from petac_jobs.store import audit
from petac_jobs.store.tables import UNFINISHED, Job

_OF_SERIES = select(Job).where(Job.series_uid == bindparam("series_uid")).order_by(Job.number)
_CURRENT = _OF_SERIES.where(~Job.erased, Job.superseded_by.is_(None))


@dataclass(frozen=True)
class SupersededSeries:
    """A series of a superseded result that was sent to an archive. petac cannot take it back."""

    destination: str
    series_uid: str
    images: int  # those that the archive has confirmed; it may also hold some whose answer was lost
    job_id: str


def jobs_of_series(session: Session, series_uid: str) -> Sequence[Job]:
    """Return all jobs of a source series, oldest first."""
    return session.scalars(_OF_SERIES, {"series_uid": series_uid}).all()


def current_jobs(site: Site, session: Session, series_uid: str) -> list[Job]:
    """Return the jobs of a series that are not superseded and still have their images, oldest first."""
    jobs = session.scalars(_CURRENT, {"series_uid": series_uid})
    return [job for job in jobs if site.folders.input(job.id).is_dir()]  # a restore may have left the images out


def last_job(session: Session, series_uid: str) -> Job | None:
    """Return the newest job of a series, even if it is erased."""
    return next(reversed(jobs_of_series(session, series_uid)), None)


def wanted_deliveries(job: Job) -> dict[str, list[str]]:
    """Return the outputs that the job was to send, by destination."""
    return {delivery.destination: delivery.outputs for delivery in job.deliveries}


def supersede(session: Session, old: Job, new: Job) -> None:
    """Stop what `old` has not delivered. An upload by REST is still computed, since its sender waits for it."""
    for job in jobs_of_series(session, old.series_uid):
        if job is old or job.superseded_by == old.id:
            job.superseded_by = new.id
    if old.status in UNFINISHED and old.via != "rest":
        old.error_code, old.error_detail = "superseded", f"The series was sent again. Job {new.id} has taken over."
        states.cancel(old)
    states.withdraw_deliveries(old)
    audit.record(session, audit.PETAC, "superseded", old.id, f"by {new.id}")


def supersede_erased(site: Site, session: Session, new: Job) -> None:
    """Let a new result supersede the delivered ones whose images are gone, so that they could not be compared."""
    if new.deliveries and not new.superseded_by:
        current = current_jobs(site, session, new.series_uid)
        for old in jobs_of_series(session, new.series_uid):
            shared = wanted_deliveries(old).keys() & wanted_deliveries(new).keys()
            if shared and old.number < new.number and not (old.superseded_by or old in current):
                supersede(session, old, new)


def delivered_keys(session: Session, series_uid: str, model_sha256: str) -> list[str]:
    """Return the keys of this model's results for the series that have reached an archive, oldest first."""
    return [
        other.report["key"]
        for other in jobs_of_series(session, series_uid)
        if other.model_sha256 == model_sha256
        and "key" in other.report
        and any(delivery.arrived for delivery in other.deliveries)
    ]


def superseded_series(session: Session, jobs: Iterable[Job]) -> dict[str, list[SupersededSeries]]:
    """Return, by job id, what archives hold of a job if it is superseded, or else of the jobs that it supersedes."""
    jobs = list(jobs)
    found: dict[str, list[SupersededSeries]] = {job.id: [] for job in jobs}
    query = select(Job).where(Job.series_uid.in_({job.series_uid for job in jobs}), Job.superseded_by.is_not(None))
    for old in session.scalars(query.order_by(Job.number)).all():
        new = session.scalars(select(Job).filter_by(id=old.superseded_by)).one()
        outputs = new.report.get("outputs", {}).values()
        still_right = {output["series_uid"] for output in outputs}  # a resend that changed nothing has the same UIDs
        held = [
            SupersededSeries(delivery.destination, series_uid, images, old.id)
            for delivery in old.deliveries
            for series_uid, images in delivery.arrived.items()
            if series_uid not in still_right
        ]
        for job_id in found.keys() & {old.id, new.id}:
            known = {(one.destination, one.series_uid) for one in found[job_id]}
            found[job_id] += [one for one in held if (one.destination, one.series_uid) not in known]
    return found
