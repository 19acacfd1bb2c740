"""A job as the API shows it."""

from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, ConfigDict

from petac_jobs.store.tables import Delivery, Job, Shipping, Status


class View(BaseModel):
    model_config = ConfigDict(protected_namespaces=())


class Count(View):
    done: int
    total: int


class Instances(View):
    received: int
    expected: int | None


class Error(View):
    code: str
    detail: str


class DeliveryView(View):
    destination: str
    status: Shipping
    outputs: list[str]
    attempts: int
    detail: str | None
    next_attempt_at: datetime | None


class JobView(View):
    id: str
    status: Status
    stage: str
    progress: Count
    error: Error | None
    study_uid: str
    series_uid: str
    label: str
    sender: str
    via: str
    instances: Instances
    model: str
    model_sha256: str
    requested: list[str]
    attempts: int
    outputs: dict[str, dict[str, Any]]
    checks: list[dict[str, Any]]
    notes: list[str]
    overridden: list[Any]
    timings: dict[str, float]
    deliveries: list[DeliveryView]
    erased: bool
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


def job_view(job: Job) -> JobView:
    stage, count = _progress(job)
    copied = ("id", "status", "study_uid", "series_uid", "label", "sender", "via", "model_sha256", "requested")
    return JobView(
        **{name: getattr(job, name) for name in (*copied, "attempts", "erased")},
        stage=stage,
        progress=count,
        error=Error(code=job.error_code, detail=job.error_detail or "") if job.error_code else None,
        instances=Instances(received=job.received, expected=job.expected),
        model=job.model_name,
        outputs=job.report.get("outputs", {}),
        checks=job.report.get("checks", []),
        notes=job.report.get("notes", []),
        overridden=job.report.get("overridden", []),
        timings=job.report.get("timings_s", {}),
        deliveries=[_delivery_view(delivery) for delivery in job.deliveries],
        created_at=datetime.fromtimestamp(job.created_at, UTC),
        started_at=moment(job.started_at),
        finished_at=moment(job.finished_at),
    )


def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def _progress(job: Job) -> tuple[str, Count]:
    if job.status == Status.RECEIVING:
        return job.status, Count(done=job.received, total=job.expected or 0)
    if job.status == Status.RUNNING and job.progress:
        return job.progress["stage"], Count(done=job.progress["done"], total=job.progress["total"])
    return job.status, Count(done=int(job.status == Status.SUCCEEDED), total=1)


def _delivery_view(delivery: Delivery) -> DeliveryView:
    return DeliveryView(
        **{name: getattr(delivery, name) for name in ("destination", "status", "outputs", "attempts", "detail")},
        next_attempt_at=moment(delivery.due_at) if delivery.status == Shipping.PENDING else None,
    )
