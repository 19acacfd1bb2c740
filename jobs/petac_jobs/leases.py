"""A worker's hold on a job. Whatever a worker does after its lease has ended changes nothing."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import select

from petac_jobs import states
from petac_jobs.logs import log
from petac_jobs.site import Site
from petac_jobs.store.folders import remove, sync
from petac_jobs.store.tables import Job, Status


class LeaseLost(Exception):
    """The job was cancelled, or given to another worker."""


def claim(site: Site, worker: str, job_id: str | None = None) -> Job | None:
    """The job named, or else the one that has waited longest."""
    with site.db.write() as session:
        now = time.time()
        due = select(Job).where(Job.status == Status.QUEUED, Job.due_at <= now)
        job = session.scalar(due.order_by(Job.id != (job_id or ""), Job.due_at).limit(1))
        if job:
            job.status, job.worker, job.lease = Status.RUNNING, worker, secrets.token_hex(8)
            job.started_at, job.due_at, job.attempts = now, now + site.settings.lease_s, job.attempts + 1
            log("running", job=job.id, worker=worker, attempt=job.attempts)
    return job


@contextmanager
def holding(site: Site, claimed: Job) -> Iterator[Job]:
    """The job's row in a write transaction, if the lease is still this worker's."""
    with site.db.write() as session:
        job = session.get_one(Job, claimed.number)
        if job.lease != claimed.lease:
            raise LeaseLost
        yield job


def renew(site: Site, claimed: Job, progress: dict[str, Any]) -> None:
    with holding(site, claimed) as job:
        job.due_at, job.progress = time.time() + site.settings.lease_s, progress


def publish(site: Site, claimed: Job, report: dict[str, Any]) -> None:
    """Nobody reads result/ before the commit says "succeeded", and by then all of it is on the disk."""
    work, result = site.folders.draft(claimed.id, str(claimed.lease)), site.folders.result(claimed.id)
    sync([work, *work.rglob("*")])
    with holding(site, claimed) as job:
        remove(result)  # of an attempt that died between its rename and its commit
        work.rename(result)
        sync([result.parent])
        states.succeed(job, report)


def hand_back(site: Site, claimed: Job, delay_s: float = 0) -> None:
    """For a reason that is not the input's fault, so the attempt does not count."""
    with holding(site, claimed) as job:
        job.attempts -= 1
        states.requeue(job, delay_s)


def attempt_lost(site: Site, job: Job, cause: str, delay_s: float = 0) -> None:
    if job.attempts < site.settings.max_attempts:
        states.requeue(job, delay_s)
    else:
        detail = f"The job was given up after {job.attempts} attempts: {cause}. See the worker's log, then retry it."
        states.fail(job, "attempts_exhausted", detail)


def recover(site: Site, dead_worker: str | None = None) -> None:
    """Take back the jobs whose lease has run out or, without waiting for that, those of a worker known to be dead."""
    lost = Job.worker == dead_worker if dead_worker else Job.due_at < time.time()
    query = select(Job).where(Job.status == Status.RUNNING, lost)
    with site.db.read() as session:
        if session.scalar(query.limit(1)) is None:
            return
    with site.db.write() as session:
        for job in session.scalars(query).all():
            attempt_lost(site, job, "its worker died, perhaps short of memory, or ran longer than max_job_s")
