"""Bringing the job table back in line with what has happened: dead workers, quiet senders, old images."""

import time

from sqlalchemy import select

from petac_jobs import leases, receiving, retention, states
from petac_jobs.logs import log
from petac_jobs.site import Site
from petac_jobs.store.tables import Job, Status

SWEEP_S = 600


class Reconciler:
    """Any number of these may run, one in each gateway."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.listening_since = self.last_look = time.time()
        self.next_sweep = 0.0

    def __call__(self) -> None:
        leases.recover(self.site)
        self.close_quiet_series()
        retention.erase_expired(self.site)
        if time.time() > self.next_sweep:
            self.next_sweep = time.time() + SWEEP_S
            retention.sweep(self.site)

    def close_quiet_series(self) -> None:
        settings, now = self.site.settings, time.time()
        with self.site.db.read() as session:
            jobs = session.scalars(select(Job).filter_by(status=Status.RECEIVING)).all()
        # A sender's silence means nothing while petac was down, without its database or refusing images.
        if self.site.low_on_disk() or now - self.last_look > max(settings.quiet_s, 10):
            self.listening_since = now
        self.last_look = now
        for job in jobs:
            silent_s = now - max(job.due_at, self.listening_since)
            counted_short = job.expected is not None and job.received < job.expected
            if silent_s > (settings.stall_s if counted_short else settings.quiet_s):
                try:
                    self._judge(job, stalled=silent_s > settings.stall_s)
                except Exception as error:  # one series must not hold up the others, nor the retention
                    log("series could not be judged", error, job=job.id)

    def _judge(self, seen: Job, stalled: bool) -> None:
        problem = receiving.queue_if_whole(self.site, seen.id)
        if problem and (stalled or problem.code != receiving.INCOMPLETE):
            with self.site.db.write() as session:
                job = session.get_one(Job, seen.number)
                if (job.status, job.due_at) == (Status.RECEIVING, seen.due_at):
                    states.fail(job, problem.code, problem.message)
