"""Each change of status in docs/states.md, with what must change beside it. All run inside a write transaction."""

import time
from typing import Any

from petac_jobs.logs import log
from petac_jobs.store.tables import Delivery, DeliveryStatus, Job, Status


def receive(job: Job) -> None:
    """Reopen a job for more instances. A worker that runs it loses its lease."""
    _restart(job, Status.RECEIVING)
    job.content, job.heard_at = None, time.time()


def queue(job: Job) -> None:
    """Queue a job whose series is whole."""
    _restart(job, Status.QUEUED)
    log("queued", job=job.id)


def requeue(job: Job, delay_s: float = 0) -> None:
    """Put a running job at the back of the queue, so that an input that kills its worker holds up no other."""
    job.status, job.lease, job.worker, job.progress = Status.QUEUED, None, None, {}
    job.due_at = time.time() + delay_s
    log("requeued", job=job.id, attempts=job.attempts)


def succeed(job: Job, report: dict[str, Any]) -> None:
    """End a job with its result. Its deliveries begin as soon as its sender has finished."""
    _finish(job, Status.SUCCEEDED)
    job.report, job.model_sha256 = report, report["model"]["sha256"]
    if not job.superseded_by:
        for delivery in undelivered(job):
            dispatch(delivery)


def fail(job: Job, code: str, detail: str) -> None:
    """End a job with a refusal's code and message."""
    job.error_code, job.error_detail = code, detail
    _finish(job, Status.FAILED)


def stop(job: Job, report: dict[str, Any]) -> None:
    """End a job that a check has stopped. Its picture goes to the destinations that take `qc`."""
    job.report = report
    fail(job, report["stopped"]["code"], report["stopped"]["message"])
    for delivery in undelivered(job):
        if tells_of_stop(job, delivery):
            dispatch(delivery)


def tells_of_stop(job: Job, delivery: Delivery) -> bool:
    """Return whether a check has stopped the job, and this delivery is to take the picture that says so."""
    has_picture = "stopped" in job.report and "qc" in job.report["outputs"]
    return has_picture and "qc" in delivery.outputs and not job.superseded_by


def cancel(job: Job) -> None:
    """End a job without a result."""
    _finish(job, Status.CANCELLED)


def dispatch(delivery: Delivery) -> None:
    """Make a delivery due now."""
    delivery.status, delivery.detail = DeliveryStatus.PENDING, None
    delivery.due_at = delivery.since = time.time()


def withdraw_deliveries(job: Job) -> None:
    """Cancel what a job has not delivered. A delivery that is under way stops before its next images."""
    for delivery in undelivered(job):
        delivery.status, delivery.detail = DeliveryStatus.CANCELLED, None


def undelivered(job: Job) -> list[Delivery]:
    """Return the job's deliveries that are not complete, whatever the reason."""
    return [delivery for delivery in job.deliveries if delivery.status != DeliveryStatus.DELIVERED]


def _restart(job: Job, status: Status) -> None:
    job.status, job.due_at, job.attempts = status, time.time(), 0
    job.lease = job.worker = job.error_code = job.error_detail = None
    job.started_at = job.finished_at = None
    # Of a stopped scan only the picture was delivered, so the series of a later run must still go.
    for delivery in job.deliveries if "stopped" in job.report else undelivered(job):
        delivery.status, delivery.detail = DeliveryStatus.WAITING, None
    job.progress, job.report = {}, {}


def _finish(job: Job, status: Status) -> None:
    job.status, job.lease, job.finished_at = status, None, time.time()
    withdraw_deliveries(job)
    log(status.value, job=job.id, code=job.error_code)
