"""A job as the API shows it."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict
from sqlalchemy import select

from petac_jobs.retention import kept_until
from petac_jobs.site import Site
from petac_jobs.store.tables import Delivery, DeliveryStatus, Job, Scoring, Status
from petac_jobs.superseding import SupersededSeries, superseded_series


class View(BaseModel):
    """The base of what the API returns."""

    model_config = ConfigDict(protected_namespaces=())


class Count(View):
    """How far the current stage has come."""

    done: int
    total: int


class Instances(View):
    """The slices that have come, and the count in their headers."""

    received: int
    expected: int | None


class Error(View):
    """Why a job failed or was cancelled."""

    code: str
    detail: str


class DeliveryView(View):
    """The sending of a job's outputs to one destination."""

    destination: str
    status: DeliveryStatus
    outputs: list[str]
    attempts: int
    images_arrived: int  # that the destination has confirmed
    images_total: int | None  # known once the job has succeeded
    detail: str | None
    next_attempt_at: datetime | None


class Validation(View):
    """What became of the comparison with the scanner's own corrected PET, and how far its CT lies from the PET."""

    status: Literal["waiting", "scored", "mismatched", "not_scored"]
    detail: str | None
    calibration: str | None  # the id of the calibration that it counts for
    shift_mm: tuple[float, float, float] | None = None
    diaphragm_mm: float | None = None


class JobView(View):
    """A job."""

    id: str
    status: Status
    stage: str
    progress: Count
    error: Error | None
    study_uid: str
    series_uid: str
    label: str
    patient_id: str | None  # these four are erased with the images
    patient_name: str | None
    accession: str | None
    study_date: str | None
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
    links: dict[str, str]  # of `result`, `report` and `preview`, those that can be fetched
    deliveries: list[DeliveryView]
    validation: Validation | None  # only under a rule with `validate`
    superseded_by: str | None
    superseded_series: list[SupersededSeries]
    erased: bool
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    kept_until: datetime | None  # when the images will be erased; None while it runs or has a delivery to make


def job_views(site: Site, jobs: Sequence[Job]) -> list[JobView]:
    """Return the jobs as the API shows them, each with the superseded series that archives still hold."""
    with site.db.read() as session:
        superseded = superseded_series(session, jobs)
        ids = [job.id for job in jobs]
        scorings = {one.job_id: one for one in session.scalars(select(Scoring).where(Scoring.job_id.in_(ids)))}
    return [_job_view(site, job, superseded[job.id], scorings.get(job.id)) for job in jobs]


def _job_view(site: Site, job: Job, superseded: list[SupersededSeries], scoring: Scoring | None) -> JobView:
    stage, count = _progress(job)
    copied = ("id", "status", "study_uid", "series_uid", "label", "sender", "via", "model_sha256", "requested")
    return JobView(
        **{name: getattr(job, name) for name in (*copied, "attempts", "erased", "superseded_by")},
        **{name: getattr(job, name) for name in ("patient_id", "patient_name", "accession", "study_date")},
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
        links={name: f"/v1/jobs/{job.id}/{file}" for name, file in _files(job).items()},
        deliveries=[_delivery_view(job, delivery) for delivery in job.deliveries],
        validation=_validation(job, scoring),
        superseded_series=superseded,
        created_at=datetime.fromtimestamp(job.created_at, UTC),
        started_at=moment(job.started_at),
        finished_at=moment(job.finished_at),
        kept_until=moment(kept_until(site, job)),
    )


def moment(seconds: float | None) -> datetime | None:
    """Return a time of the job table as a date and time in UTC."""
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def _validation(job: Job, scoring: Scoring | None) -> Validation | None:
    if scoring is None or job.superseded_by or job.status in (Status.FAILED, Status.CANCELLED):
        return None
    if scoring.due_at is not None and not job.erased:
        return Validation(status="waiting", detail=None, calibration=scoring.setup_id)
    status: Any = "not_scored" if not scoring.score else "mismatched" if scoring.detail else "scored"
    return Validation(status=status, detail=scoring.detail, calibration=scoring.setup_id, **scoring.alignment)


def _progress(job: Job) -> tuple[str, Count]:
    if job.status == Status.RECEIVING:
        return job.status, Count(done=job.received, total=job.expected or 0)
    if job.status == Status.RUNNING and job.progress:
        return job.progress["stage"], Count(done=job.progress["done"], total=job.progress["total"])
    return job.status, Count(done=int(job.status == Status.SUCCEEDED), total=1)


def _files(job: Job) -> dict[str, str]:
    if job.erased or not job.report:
        return {}
    files = {"report": "report.json", "preview": "preview.png"}  # a scan that a check stopped has these too
    return files | ({"result": "result"} if job.status == Status.SUCCEEDED else {})


def _delivery_view(job: Job, delivery: Delivery) -> DeliveryView:
    made = [name for name in delivery.outputs if name in job.report.get("outputs", {})]  # of a stopped scan, only qc
    outputs = [job.report["outputs"][name] for name in made]
    total = sum(output["files"] for output in outputs) if outputs else None
    arrived = sum(delivery.arrived.get(output["series_uid"], 0) for output in outputs)
    detail, next_attempt_at = delivery.detail, None
    if delivery.status == DeliveryStatus.PENDING and job.heard_at:
        detail = "Waiting until the sender has finished."
    elif delivery.status == DeliveryStatus.PENDING:
        next_attempt_at = moment(delivery.due_at)
    elif delivery.status == DeliveryStatus.CANCELLED and total:
        detail = f"Stopped after {arrived} of {total} images had arrived."
    return DeliveryView(
        **{name: getattr(delivery, name) for name in ("destination", "status", "attempts")},
        outputs=made or delivery.outputs,
        images_arrived=arrived,
        images_total=total,
        detail=detail,
        next_attempt_at=next_attempt_at,
    )
