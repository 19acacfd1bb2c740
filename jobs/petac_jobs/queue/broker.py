"""The queue: the Celery application, its transport on one machine, and the sending of its messages.

A message only wakes a worker, so it may be lost or doubled without harm.
"""

import ssl
import time
from collections.abc import Sequence
from pathlib import Path
from queue import Empty
from typing import Any
from uuid import uuid4

from celery import Celery
from kombu.transport import filesystem, virtual
from kombu.utils.json import dumps, loads
from sqlalchemy import select
from sqlalchemy.orm import Session

from petac_imaging.drafts import draft_of
from petac_jobs import references
from petac_jobs.settings.schema import Settings
from petac_jobs.site import Site
from petac_jobs.store.folders import Folders
from petac_jobs.store.tables import Job, Status, Worker

TASK = "petac.run_job"


class Channel(filesystem.Channel):
    """kombu's filesystem channel, made safe against a process that dies while it writes."""

    # Without fan-out, the table of exchanges stays in memory, and not in a file that could be left half written.
    supports_fanout = False
    get_table = virtual.Channel.get_table

    def _put(self, queue: str, payload: Any, **kwargs: Any) -> None:  # type: ignore[override]
        with draft_of(Path(self.data_folder_out) / f"{time.time_ns()}_{uuid4().hex}.{queue}.msg") as draft:
            draft.write_text(dumps(payload), encoding="utf-8")

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        for path in sorted(Path(self.data_folder_in).glob(f"*.{queue}.msg")):
            try:
                content = path.read_bytes()
                path.unlink()
                return loads(content)
            except (FileNotFoundError, ValueError):  # taken by another worker, or emptied by a power cut
                continue
        raise Empty


class Transport(filesystem.Transport):
    """kombu's filesystem transport with that channel."""

    Channel = Channel


def celery_app(settings: Settings) -> Celery:
    """Return the Celery application, on Redis or else on files in the data folder."""
    app = Celery("petac", set_as_current=False, fixups=[])
    app.conf.update(
        task_default_queue="petac",
        task_ignore_result=True,
        task_publish_retry=False,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
    )
    if settings.broker_url:
        options = {"socket_connect_timeout": 3, "socket_timeout": 10, "socket_keepalive": True, "max_retries": 0}
        app.conf.update(broker_url=settings.broker_url, broker_transport_options=options)
        # By default, kombu does not check the certificate.
        if settings.broker_url.startswith("rediss:") and "ssl_" not in settings.broker_url:
            app.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED}
    else:
        folder = str(Folders(settings.data_dir).queue)
        app.conf.update(
            broker_url="filesystem://localhost",
            broker_transport=f"{Transport.__module__}:{Transport.__name__}",
            broker_transport_options={"data_folder_in": folder, "data_folder_out": folder, "polling_interval": 0.02},
        )
    return app


def live_workers(session: Session) -> Sequence[Worker]:
    """Return the workers that have given a sign of life within their lease."""
    return session.scalars(select(Worker).where(Worker.alive_until > time.time())).all()


class Announcer:
    """Each call sends a message for each job that waits beside an idle worker.

    A busy worker takes its next job from the table, so the broker never holds a backlog that could be lost.
    """

    def __init__(self, site: Site) -> None:
        self.site = site
        self.app = celery_app(site.settings)

    def __call__(self) -> None:
        with self.site.db.read() as session:
            busy = set(session.scalars(select(Job.worker).filter_by(status=Status.RUNNING)))
            idle = sum(worker.name not in busy for worker in live_workers(session))
            due = select(Job.id).where(Job.status == Status.QUEUED, Job.due_at <= time.time())
            job_ids: Sequence[str | None] = session.scalars(due.order_by(Job.due_at).limit(idle)).all()
            if idle and not job_ids and session.scalar(references.due()):
                job_ids = [None]  # an exam is to be scored
        for job_id in job_ids:
            self.app.send_task(TASK, [job_id])

    def check_broker(self) -> None:
        """Raise an error if the broker cannot be reached."""
        with self.app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
