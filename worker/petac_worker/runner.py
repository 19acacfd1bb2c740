"""The Celery task: claim a job, run the pipeline under its lease, publish the result."""

import errno
import signal
import time
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Lock
from typing import Any

from sqlalchemy.exc import OperationalError

from petac_imaging.dicom import choose_nac, find_series
from petac_imaging.refusal import Refusal
from petac_jobs import leases, states
from petac_jobs.leases import LeaseLost
from petac_jobs.logs import describe, log
from petac_jobs.site import Site
from petac_jobs.store.folders import remove
from petac_jobs.store.tables import Job, Worker
from petac_models.bundles.registry import find_bundle
from petac_models.model import Model, load_model
from petac_worker.pipeline.options import Options
from petac_worker.pipeline.process import process


@dataclass
class Attempt:
    job: Job
    progress: dict[str, Any] = field(default_factory=dict)
    lost: bool = False

    def report(self, stage: str, done: int, total: int) -> None:
        if self.lost:
            raise LeaseLost
        self.progress = {"stage": stage, "done": done, "total": total}


class Runner:
    def __init__(self, site: Site, name: str) -> None:
        self.site, self.name = site, name
        self.models: dict[str, Model] = {}
        self.attempt: Attempt | None = None
        self.next_sign_of_life = 0.0
        self.stopping = False
        self.busy = Lock()

    def model(self, name: str) -> Model:
        """Loaded once, and again if its bundle has been replaced. Loading runs the self-test."""
        settings = self.site.settings
        if name not in self.models or self.models[name].card != find_bundle(name, settings.data_dir).card:
            model = self.models[name] = load_model(name, settings.device, data_dir=settings.data_dir)
            log("model ready", model=model.card.name, provider=model.provider, precision=model.precision)
        return self.models[name]

    def run(self, job_id: str | None) -> None:
        """The job that the message names, then whatever else is waiting."""
        with self.busy:
            while not self.stopping and (job := leases.claim(self.site, self.name, job_id)):
                self._run_one(job)

    def _run_one(self, job: Job) -> None:
        self.attempt = Attempt(job)
        signal.alarm(self.site.settings.max_job_s)  # the kernel then ends this process, whatever it is stuck in
        try:
            with suppress(LeaseLost):
                self._try(self.attempt)
        finally:
            signal.alarm(0)
            self.attempt = None
            remove(self.site.folders.work(job.id, str(job.lease)))

    def _try(self, attempt: Attempt) -> None:
        site, claimed = self.site, attempt.job
        try:
            leases.publish(site, claimed, self._compute(attempt))
        except LeaseLost:
            raise
        except Refusal as refusal:
            with leases.holding(site, claimed) as job:
                states.fail(job, refusal.code, refusal.message)
        except Exception as error:
            log("attempt failed", error, job=claimed.id)
            disk_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
            if disk_full or isinstance(error, OperationalError):
                remove(site.folders.work(claimed.id, str(claimed.lease)))
                leases.hand_back(site, claimed, site.settings.retry_s)
            else:
                with leases.holding(site, claimed) as job:
                    leases.attempt_lost(site, job, describe(error), site.settings.retry_s)

    def _compute(self, attempt: Attempt) -> dict[str, Any]:
        job, folders = attempt.job, self.site.folders
        folders.input(job.id).stat()  # a data folder that is not mounted is no reason to refuse the scan
        series = choose_nac(find_series([folders.input(job.id)], attempt.report), job.series_uid)[0]
        options = Options(outputs=tuple(job.requested), override=job.override)
        draft = folders.draft(job.id, str(job.lease))
        return process(series, self.model(job.model), draft, options, data_dir=folders.root, progress=attempt.report)

    def heartbeat(self) -> None:
        """From another thread: renew the lease, with the progress so far, and tell /readyz that this worker lives."""
        if attempt := self.attempt:
            try:
                leases.renew(self.site, attempt.job, attempt.progress)
            except LeaseLost:
                attempt.lost = True
        if (now := time.time()) > self.next_sign_of_life and not self.stopping:
            hashes = [model.card.sha256 for model in list(self.models.values())]
            with self.site.db.write() as session:
                session.merge(Worker(name=self.name, models=hashes, alive_until=now + self.site.settings.lease_s))
            self.next_sign_of_life = now + self.site.settings.lease_s / 4

    def stop(self) -> None:
        self.stopping = True
        if attempt := self.attempt:
            with suppress(LeaseLost):
                leases.hand_back(self.site, attempt.job)
