"""Each change of a job's status, with what must change beside it. All run inside a write transaction."""

import time
from typing import Any

from petac_jobs.logs import log
from petac_jobs.store.tables import Delivery, Job, Shipping, Status


def receive(job: Job) -> None:
    _restart(job, Status.RECEIVING)
    job.content = None


def queue(job: Job) -> None:
    _restart(job, Status.QUEUED)
    log("queued", job=job.id)


def requeue(job: Job, delay_s: float = 0) -> None:
    """To the back of the queue, so that an input that kills its worker holds up no other."""
    job.status, job.lease, job.worker, job.progress = Status.QUEUED, None, None, {}
    job.due_at = time.time() + delay_s
    log("requeued", job=job.id, attempts=job.attempts)


def succeed(job: Job, report: dict[str, Any]) -> None:
    _finish(job, Status.SUCCEEDED)
    job.report, job.model_sha256 = report, report["model"]["sha256"]
    for delivery in undelivered(job):
        dispatch(delivery)


def fail(job: Job, code: str, detail: str) -> None:
    job.error_code, job.error_detail = code, detail
    _finish(job, Status.FAILED)


def cancel(job: Job) -> None:
    _finish(job, Status.CANCELLED)


def dispatch(delivery: Delivery) -> None:
    delivery.status, delivery.detail = Shipping.PENDING, None
    delivery.due_at = delivery.since = time.time()


def withdraw_deliveries(job: Job) -> None:
    for delivery in undelivered(job):
        delivery.status = Shipping.CANCELLED


def undelivered(job: Job) -> list[Delivery]:
    return [delivery for delivery in job.deliveries if delivery.status != Shipping.DELIVERED]


def _restart(job: Job, status: Status) -> None:
    job.status, job.due_at, job.attempts = status, time.time(), 0
    job.lease = job.worker = job.error_code = job.error_detail = None
    job.started_at = job.finished_at = None
    job.progress, job.report = {}, {}
    for delivery in undelivered(job):
        delivery.status, delivery.detail = Shipping.WAITING, None


def _finish(job: Job, status: Status) -> None:
    job.status, job.lease, job.finished_at = status, None, time.time()
    withdraw_deliveries(job)
    log(status.value, job=job.id, code=job.error_code)
