"""The gateway's application and a worker in the test's own process, with the background work done step by step."""

import time
from contextlib import ExitStack
from functools import cache

from fastapi.testclient import TestClient
from sqlalchemy import select

from petac_jobs.delivery.courier import Courier
from petac_jobs.reconciler import Reconciler
from petac_jobs.settings.schema import Settings
from petac_jobs.site import open_site
from petac_jobs.store.tables import Job
from petac_models.model import load_model
from petac_service.app import create_app
from petac_worker.runner import Runner
from tests.support.gateway import TOKEN, Calls

_loaded = cache(load_model)


class LocalSite(Calls):
    def __init__(self, data_dir, model, **settings):
        usual = {"data_dir": data_dir, "model": str(model), "token": TOKEN, "min_free_mb": 1}
        given = {key: value for key, value in (usual | settings).items() if value is not None}
        self.site = open_site(Settings.model_validate(given))
        self.app = create_app(self.site)
        self.client = TestClient(self.app, headers={"Authorization": f"Bearer {TOKEN}"})
        self.stack = ExitStack()
        self.stack.callback(self.site.db.close)
        self.stack.enter_context(self.client)  # or it would start an event loop and its threads for each request
        self.runner = Runner(self.site, "worker")
        self.runner.models[str(model)] = _loaded(str(model))
        self.reconciler = Reconciler(self.site)

    def work(self):
        self.runner.run(None)

    def deliver(self):
        """Wait until every sender has finished, then deliver."""
        self.wait(self.site.settings.quiet_s + 1, senders_only=True)
        self.deliver_now()

    def deliver_now(self):
        for name in self.site.settings.destinations:
            Courier(self.site, name)()

    def pass_time(self, job_id, seconds):
        self.wait(seconds, Job.id == job_id)

    def wait(self, seconds, *conditions, senders_only=False):
        """Move the jobs' past further back, then reconcile."""
        with self.site.db.write() as session:
            for job in session.scalars(select(Job).where(*conditions)):
                job.arrived_at = job.arrived_at and job.arrived_at - seconds
                job.heard_at = job.heard_at and job.heard_at - seconds
                if not senders_only:
                    job.due_at -= seconds
                    job.finished_at = job.finished_at and job.finished_at - seconds
                    for delivery in job.deliveries:
                        delivery.due_at -= seconds
                        delivery.since -= seconds
        self.reconciler.listening_since -= seconds
        self.reconciler.last_round = time.time()  # a slow test is no outage
        self.reconciler()

    def close(self):
        self.stack.close()
