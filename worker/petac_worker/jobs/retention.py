"""Erasing images that have had their time, and what crashes leave behind."""

import time
from contextlib import suppress

from sqlalchemy import delete, select

from petac_worker.jobs import control
from petac_worker.site import Site
from petac_worker.store.audit import PETAC
from petac_worker.store.folders import remove
from petac_worker.store.tables import UNDELIVERED, Delivery, Job, Token, Worker

DAY_S = 86_400


def erase_expired(site: Site) -> None:
    """The time counts from the end of the job or of its last delivery. An undelivered result is never erased."""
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


def sweep(site: Site) -> None:
    now = time.time()
    folders = {folder.name: folder for folder in site.folders.jobs.iterdir()}
    attempts = list(site.folders.jobs.glob("*/work-*"))
    # Listed first and looked up in a write transaction: whoever was making one of them has then committed or failed.
    with site.db.write() as session:
        known = {
            row.id: row for row in session.execute(select(Job.id, Job.erased, Job.lease).where(Job.id.in_(folders)))
        }
        session.execute(delete(Worker).where(Worker.alive_until < now))
        session.execute(delete(Token).where(Token.expires_at < now))
    for name, folder in folders.items():
        # A folder that the table does not know is kept for the retention time: the table may be the wrong one.
        with suppress(FileNotFoundError):
            if (
                known[name].erased
                if name in known
                else now - folder.stat().st_mtime > site.settings.retention_days * DAY_S
            ):
                remove(folder)
    for attempt in attempts:
        if (job := known.get(attempt.parent.name)) and str(job.lease) not in attempt.name:
            remove(attempt)
    for spool in site.folders.incoming.iterdir():
        with suppress(FileNotFoundError):
            if now - spool.stat().st_mtime > site.settings.max_upload_s:
                remove(spool)
