"""Sending the Celery messages: at once for a new job, and again for as long as a job waits beside an idle worker."""

import time
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from petac_jobs.queue.broker import TASK, celery_app
from petac_jobs.site import Site
from petac_jobs.store.tables import Job, Status, Worker


def live_workers(session: Session) -> Sequence[Worker]:
    return session.scalars(select(Worker).where(Worker.alive_until > time.time())).all()


class Announcer:
    """A busy worker takes its next job from the table, so the broker never holds a backlog that could be lost."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.app = celery_app(site.settings)

    def __call__(self) -> None:
        with self.site.db.read() as session:
            busy = set(session.scalars(select(Job.worker).filter_by(status=Status.RUNNING)))
            idle = sum(worker.name not in busy for worker in live_workers(session))
            due = select(Job.id).where(Job.status == Status.QUEUED, Job.due_at <= time.time())
            job_ids = session.scalars(due.order_by(Job.due_at).limit(idle)).all()
        for job_id in job_ids:
            self.app.send_task(TASK, [job_id])

    def check_broker(self) -> None:
        with self.app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
