"""A worker's hold on a job. Whatever a worker does after its lease has ended changes nothing."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from petac_jobs import states, superseding, versions
from petac_jobs.logs import log
from petac_jobs.site import Site
from petac_jobs.store.folders import remove, sync
from petac_jobs.store.tables import Job, Status

# Another attempt would end the same way, and might take the other programs on that machine with it.
OUT_OF_MEMORY = (
    "out_of_memory",
    "The worker ran out of memory on this scan. Give it more memory, or stop other programs there, then retry.",
)


class LeaseLost(Exception):
    """The job was cancelled, reopened for more instances, or given to another worker."""


def claim(site: Site, worker: str, job_id: str | None = None) -> Job | None:
    """Take the lease of the job named, or else of the one that has waited longest."""
    with site.db.write() as session:
        now = time.time()
        due = select(Job).where(Job.status == Status.QUEUED, Job.due_at <= now)
        job = session.scalar(due.order_by(Job.id != (job_id or ""), Job.due_at).limit(1))
        if job:
            job.status, job.worker, job.lease = Status.RUNNING, worker, secrets.token_hex(8)
            job.started_at, job.due_at, job.attempts = now, now + site.settings.lease_s, job.attempts + 1
            versions.remove_former_members(session, job.id, site.folders.input(job.id))
            log("running", job=job.id, worker=worker, attempt=job.attempts)
    return job


@contextmanager
def holding(site: Site, claimed: Job) -> Iterator[Job]:
    """Yield the job's row in a write transaction, or raise LeaseLost if the lease is no longer this worker's."""
    with site.db.write() as session:
        yield _held(session, claimed)


def _held(session: Session, claimed: Job) -> Job:
    job = session.get_one(Job, claimed.number)
    if job.lease != claimed.lease:
        raise LeaseLost
    return job


def renew(site: Site, claimed: Job, progress: dict[str, Any]) -> None:
    """Extend the lease, and record the progress."""
    with holding(site, claimed) as job:
        job.due_at, job.progress = time.time() + site.settings.lease_s, progress


def publish(site: Site, claimed: Job, report: dict[str, Any]) -> None:
    """Move the attempt's draft to result/ and end the job. Nobody reads that folder before the commit.

    If the report says that a check stopped the scan, the job fails, and keeps that report and its picture.
    """
    draft, result = site.folders.draft(claimed.id, str(claimed.lease)), site.folders.result(claimed.id)
    sync([draft, *draft.rglob("*")])
    with site.db.write() as session:
        job = _held(session, claimed)
        remove(result)  # of an earlier version, or of an attempt that died between its rename and its commit
        draft.rename(result)
        sync([result.parent])
        if "stopped" in report:
            states.stop(job, report)
        else:
            states.succeed(job, report)
            superseding.supersede_erased(site, session, job)


def hand_back(site: Site, claimed: Job, delay_s: float = 0) -> None:
    """Requeue a job for a reason that is not the input's fault, so that the attempt does not count."""
    with holding(site, claimed) as job:
        job.attempts -= 1
        states.requeue(job, delay_s)


def attempt_lost(site: Site, job: Job, cause: str, delay_s: float = 0) -> None:
    """Requeue a job, or fail it if that was its last attempt."""
    if job.attempts < site.settings.max_attempts:
        states.requeue(job, delay_s)
    else:
        detail = f"The job was given up after {job.attempts} attempts: {cause}. See the worker's log, then retry it."
        states.fail(job, "attempts_exhausted", detail)


def recover(site: Site, dead_worker: str | None = None, out_of_memory: bool = False) -> None:
    """Take back the jobs whose lease has run out or, without waiting for that, those of a worker known to be dead."""
    lost = Job.worker == dead_worker if dead_worker else Job.due_at < time.time()
    query = select(Job).where(Job.status == Status.RUNNING, lost)
    with site.db.read() as session:
        if session.scalar(query.limit(1)) is None:
            return
    with site.db.write() as session:
        for job in session.scalars(query).all():
            if out_of_memory:
                states.fail(job, *OUT_OF_MEMORY)
            else:
                attempt_lost(site, job, "its worker died, or ran longer than the setting `max_job_s` allows")
