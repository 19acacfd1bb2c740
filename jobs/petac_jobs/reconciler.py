"""Bringing the job table in line with what has happened: dead workers, senders that have finished, old images."""

import time

from sqlalchemy import ColumnElement, false, or_, select, update

from petac_jobs import leases, patients, receiving, retention
from petac_jobs.logs import log
from petac_jobs.site import Site
from petac_jobs.store.tables import Job, Status

SWEEP_S = 600


class Reconciler:
    """One round for each call. Any number of these may run, one in each gateway."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.listening_since = self.last_round = time.time()
        self.next_sweep = 0.0

    def __call__(self) -> None:
        leases.recover(self.site)
        now = time.time()
        # A sender's silence means nothing while petac was down, without its database or refusing images.
        if self.site.low_on_disk() or now - self.last_round > max(self.site.settings.quiet_s, 10):
            self.listening_since = now
        self._note_open_transfers(now)
        self.last_round = now
        self._judge_quiet_series(now)
        self._release_deliveries(now)
        retention.erase_expired(self.site)
        if now > self.next_sweep:
            self.next_sweep = now + SWEEP_S
            retention.sweep(self.site)
            patients.note_older_jobs(self.site)

    def _note_open_transfers(self, now: float) -> None:
        """Count a sender as heard while it keeps a transfer open. Other gateways learn of that through the table."""
        settings = self.site.settings
        open_ones: list[ColumnElement[bool]] = []
        for transfer in list(self.site.open_transfers):
            open_ones.append(Job.series_uid.in_(list(transfer.series_uids)))
            if transfer.is_request:  # its series are not known before its body is complete
                open_ones.append(
                    (Job.sender == transfer.sender) & (Job.arrived_at > transfer.began_at - settings.quiet_s)
                )
        # Some senders never close an association, so its last image of a series counts for stall_s only.
        self._set_heard(now, Job.heard_at < now, Job.arrived_at > now - settings.stall_s, or_(false(), *open_ones))

    def _judge_quiet_series(self, now: float) -> None:
        settings = self.site.settings
        with self.site.db.read() as session:
            jobs = session.scalars(select(Job).filter_by(status=Status.RECEIVING)).all()
        for job in jobs:
            silent_s = now - max(job.heard_at or 0, self.listening_since)
            counted_short = job.received < max(job.expected or 0, job.least_slices)
            if silent_s > (settings.stall_s if counted_short else settings.quiet_s):
                try:
                    receiving.queue_if_whole(self.site, job, silent_s)
                except Exception as error:  # one series must not hold up the others, nor the retention
                    log("series could not be judged", error, job=job.id)

    def _release_deliveries(self, now: float) -> None:
        """Mark the senders that have been silent for quiet_s as finished, which lets their results leave."""
        if (quiet_since := now - self.site.settings.quiet_s) > self.listening_since:
            self._set_heard(None, Job.heard_at < quiet_since, Job.status != Status.RECEIVING)

    def _set_heard(self, heard_at: float | None, *conditions: ColumnElement[bool]) -> None:
        with self.site.db.read() as session:
            if session.scalar(select(Job.id).where(*conditions).limit(1)) is None:
                return
        with self.site.db.write() as session:
            session.execute(update(Job).where(*conditions).values(heard_at=heard_at))
