"""Erasing images that have had their time, and what crashes leave behind."""

import time
from contextlib import suppress
from pathlib import Path

from sqlalchemy import delete, select

from petac_jobs import control, references
from petac_jobs.site import Site
from petac_jobs.store.audit import PETAC
from petac_jobs.store.folders import remove
from petac_jobs.store.tables import UNDELIVERED, Delivery, Job, Token, Worker

DAY_S = 86_400


def kept_until(site: Site, job: Job) -> float | None:
    """Return when `erase_expired` will take a job's images, or None if they are gone or its time has not begun."""
    if job.erased or job.finished_at is None or any(delivery.status in UNDELIVERED for delivery in job.deliveries):
        return None
    return max([job.finished_at, *(one.since for one in job.deliveries)]) + site.settings.retention_days * DAY_S


def erase_expired(site: Site) -> None:
    """Erase the jobs that ended, or were last delivered, retention_days ago. An undelivered result is kept."""
    cutoff = time.time() - site.settings.retention_days * DAY_S
    needed = Job.deliveries.any(Delivery.status.in_(UNDELIVERED) | (Delivery.since > cutoff))
    expired = select(Job).where(~Job.erased, Job.finished_at < cutoff, ~needed).limit(100)
    with site.db.read() as session:
        if session.scalar(expired) is None:
            return
    with site.db.write() as session:
        jobs = session.scalars(expired).all()
        for job in jobs:
            control.erase(session, PETAC, job)
    for job in jobs:
        remove(site.folders.job(job.id))
    site.db.overwrite_deleted()


def sweep(site: Site) -> None:
    """Remove the folders and rows that crashes have left behind."""
    folders, attempts = list(site.folders.jobs.iterdir()), list(site.folders.jobs.glob("*/work-*"))
    # The lookup waits for the write lock, so whoever was making a listed folder has committed or failed by then.
    with site.db.write() as session:
        leases = dict(session.execute(select(Job.id, Job.lease).where(~Job.erased)).all())
        strays = [folder for folder in folders if folder.name not in leases]
        erased = {folder for folder in strays if session.scalar(select(Job.erased).filter_by(id=folder.name))}
        session.execute(delete(Worker).where(Worker.alive_until < time.time()))
        session.execute(delete(Token).where(Token.expires_at < time.time()))
    for folder in strays:
        # A folder that the table does not know is kept for the retention time, since the table may be the wrong one.
        _remove_if_older(folder, -1 if folder in erased else site.settings.retention_days * DAY_S)
    for attempt in attempts:
        if attempt != site.folders.work(attempt.parent.name, str(leases.get(attempt.parent.name))):
            remove(attempt)
    references.erase_expired(site)
    site.folders.remove_abandoned_spools()


def _remove_if_older(path: Path, age_s: float) -> None:
    with suppress(FileNotFoundError):
        if time.time() - path.stat().st_mtime > age_s:
            remove(path)
