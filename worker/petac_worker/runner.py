"""The Celery task: claim a job, run the pipeline under its lease, publish the result."""

import errno
import json
import re
import signal
import time
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Event, Lock
from typing import Any

from sqlalchemy.exc import OperationalError

from petac_imaging.dicom import Supplied, choose_nac, find_series
from petac_imaging.refusal import Refusal
from petac_jobs import leases, references, states, superseding
from petac_jobs.leases import OUT_OF_MEMORY, LeaseLost
from petac_jobs.logs import describe, log
from petac_jobs.site import Site
from petac_jobs.store.folders import remove
from petac_jobs.store.tables import Job, Scoring, Worker
from petac_models.bundles.registry import find_bundle
from petac_models.correction import Stopped
from petac_models.model import Model, load_model
from petac_models.runtimes.cuda import CudaFailure
from petac_worker.pipeline.options import MapOptions, Options
from petac_worker.pipeline.output_folder import REPORT
from petac_worker.pipeline.process import process
from petac_worker.pipeline.qc import add_qc

# onnxruntime and OpenVINO report a failed allocation as an error of their own, which only its text tells apart.
_NO_MEMORY = re.compile(r"bad_alloc|bad allocation|failed to allocate|out of memory", re.IGNORECASE)


@dataclass
class Attempt:
    """One run of a job under one lease."""

    job: Job
    progress: dict[str, Any] = field(default_factory=dict)
    lost: bool = False

    def report(self, stage: str, done: int, total: int) -> None:
        """Note the pipeline's progress, and stop it if the lease has been lost."""
        if self.lost:
            raise LeaseLost
        self.progress = {"stage": stage, "done": done, "total": total}


class Runner:
    """Runs one job at a time, and keeps the models that it has loaded."""

    def __init__(self, site: Site, name: str) -> None:
        self.site, self.name = site, name
        self.models: dict[str, Model] = {}
        self.attempt: Attempt | None = None
        self.scoring: Scoring | None = None
        self.next_sign_of_life = 0.0
        self.stopping = False
        self.busy = Lock()
        self.gpu_failed = Event()  # the process must then end, since a CUDA context does not recover

    def model(self, name: str) -> Model:
        """Return a model. It is loaded and self-tested once, and again if its bundle has been replaced."""
        settings = self.site.settings
        if name not in self.models or self.models[name].card != find_bundle(name, settings.data_dir).card:
            model = self.models[name] = load_model(name, settings.device, data_dir=settings.data_dir)
            log("model ready", model=model.card.name, provider=model.provider, precision=model.precision)
        return self.models[name]

    def run(self, job_id: str | None) -> None:
        """Run the job that a message names, then whatever else is waiting. Scores go first: deliveries await them."""
        with self.busy:
            while not (self.stopping or self.gpu_failed.is_set()):
                if exam := references.claim(self.site):
                    self._score(*exam)
                elif job := leases.claim(self.site, self.name, job_id):
                    self._run_one(job)
                else:
                    return

    def _score(self, claimed: Scoring, job: Job) -> None:
        from petac_worker.scoring import score_job  # a site that does not validate is spared its libraries

        self.scoring = claimed
        signal.alarm(self.site.settings.max_job_s)
        try:
            score_job(self.site, claimed, job, self.model(job.model))
        except Exception as error:  # the end of the lease brings the exam back
            log("scoring failed", error, job=job.id)
            if isinstance(error, CudaFailure):
                self.gpu_failed.set()
        finally:
            signal.alarm(0)
            self.scoring = None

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
            code = error.errno if isinstance(error, OSError) else None
            if isinstance(error, CudaFailure):
                self.gpu_failed.set()
                with leases.holding(site, claimed) as job:
                    leases.attempt_lost(site, job, describe(error), site.settings.retry_s)
            elif code in (errno.ENOSPC, errno.EDQUOT) or isinstance(error, OperationalError):
                remove(site.folders.work(claimed.id, str(claimed.lease)))
                leases.hand_back(site, claimed, site.settings.retry_s)
            elif isinstance(error, MemoryError) or code == errno.ENOMEM or _NO_MEMORY.search(str(error)):
                with leases.holding(site, claimed) as job:
                    states.fail(job, *OUT_OF_MEMORY)
            else:
                with leases.holding(site, claimed) as job:
                    leases.attempt_lost(site, job, describe(error), site.settings.retry_s)

    def _compute(self, attempt: Attempt) -> dict[str, Any]:
        job, folders = attempt.job, self.site.folders
        folders.input(job.id).stat()  # a data folder that is not mounted is no reason to refuse the scan
        series = choose_nac(find_series([folders.input(job.id)], attempt.report), job.series_uid)[0]
        series = series.supplied_with(Supplied(**job.options.get("supplied", {})))
        options = Options(
            outputs=tuple(name for name in job.requested if name != "qc"),
            ct_grid=job.options.get("ct_grid", "pet"),
            override=job.override,
            mu=MapOptions(**job.options.get("mu", {})),
        )
        draft = folders.draft(job.id, str(job.lease))
        model = self.model(job.model)
        with self.site.db.read() as session:
            keys = superseding.delivered_keys(session, job.series_uid, model.card.sha256)
        try:
            report = process(
                series, model, draft, options, data_dir=folders.root, delivered_keys=keys, progress=attempt.report
            )
        except Stopped:
            report = json.loads((draft / REPORT).read_bytes())
        if "qc" not in job.requested:
            return report
        key = report.get("key") or f"{job.content} {job.plan} {report['calibration']}"  # a stopped scan has no key
        return add_qc(series, report, draft, key)

    def heartbeat(self) -> None:
        """Renew the lease, with the progress so far, and tell /readyz that this worker lives. Any thread may."""
        if attempt := self.attempt:
            try:
                leases.renew(self.site, attempt.job, attempt.progress)
            except LeaseLost:
                attempt.lost = True
        if scoring := self.scoring:
            references.renew(self.site, scoring)
        if (now := time.time()) > self.next_sign_of_life and not self.stopping:
            hashes = [model.card.sha256 for model in list(self.models.values())]
            with self.site.db.write() as session:
                session.merge(Worker(name=self.name, models=hashes, alive_until=now + self.site.settings.lease_s))
            self.next_sign_of_life = now + self.site.settings.lease_s / 4

    def stop(self) -> None:
        """Take no more jobs, and hand back the one that is running."""
        self.stopping = True
        if attempt := self.attempt:
            with suppress(LeaseLost):
                leases.hand_back(self.site, attempt.job)
