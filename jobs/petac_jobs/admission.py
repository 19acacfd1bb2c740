"""Making jobs: room for them, their identity, and taking a whole series at once."""

import hashlib
import secrets
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from petac_imaging.dicom import Series
from petac_imaging.refusal import Refusal
from petac_jobs import states
from petac_jobs.delivery.gate import calibration_is_current
from petac_jobs.plan import Plan
from petac_jobs.site import Site
from petac_jobs.store import audit
from petac_jobs.store.audit import Actor
from petac_jobs.store.folders import sync
from petac_jobs.store.tables import UNFINISHED, Delivery, Job, Shipping, Status

DISK_FULL = Refusal("disk_full", "petac is short of disk space and takes no images for now. Send them again later.")


def require_disk(site: Site, needed_mb: float = 0) -> None:
    if site.low_on_disk(needed_mb):
        raise Refusal(*DISK_FULL.args)


def require_place_in_queue(site: Site, session: Session) -> None:
    if (session.scalar(select(func.count()).where(Job.status.in_(UNFINISHED))) or 0) >= site.settings.max_queue:
        raise Refusal("queue_full", "petac's queue is full. Send the series again later.")


def content_name(path: Path) -> str:
    """The hash of an instance without its file meta information, which differs from one transport to the next."""
    with path.open("rb") as file:
        head = file.read(144)
        has_meta = head[128:140] == b"DICM\2\0\0\0UL\4\0"
        file.seek(144 + int.from_bytes(head[140:], "little") if has_meta else 0)
        return hashlib.file_digest(file, "sha256").hexdigest()


def content_digest(names: Iterable[str]) -> str:
    return hashlib.sha256("".join(sorted(names)).encode()).hexdigest()


def submit(site: Site, actor: Actor, series: Series, files: Sequence[Path], plan: Plan) -> Job:
    """Queue a whole series whose files lie in the spool, or return the job that already stands for it."""
    named = {content_name(path): path for path in files}
    content = content_digest(named)
    sync(named.values())
    with site.db.write() as session:
        earlier = earlier_jobs(session, series.uid, plan.digest)
        job = next((job for job in earlier if job.content == content and stands(site, job)), None)
        if job is None:
            job = new_job(site, session, actor, "rest", series, plan)
            move_in(site, job.id, named)
            job.content = content
            job.received = job.expected = sum(len(instance.frames) for instance in series.instances)
            states.queue(job)
        order_deliveries(job, plan.deliveries)
        audit.record(session, actor, "sent", job.id, "rest")
    site.job_queued.set()
    return job


def earlier_jobs(session: Session, series_uid: str, plan: str) -> Sequence[Job]:
    """Those that still have their images, newest first."""
    jobs = session.scalars(select(Job).filter_by(series_uid=series_uid, plan=plan).order_by(Job.number.desc()))
    return [job for job in jobs if not job.erased]


def stands(site: Site, job: Job) -> bool:
    """Whether this job has, or will have, the result that a new job for the same input would get."""
    if job.status == Status.SUCCEEDED:
        return calibration_is_current(site.settings, job)
    return job.status in (Status.QUEUED, Status.RUNNING)


def new_job(site: Site, session: Session, actor: Actor, via: str, series: Series, plan: Plan) -> Job:
    require_place_in_queue(site, session)
    now = time.time()
    job = Job(
        id=secrets.token_hex(8),
        status=Status.RECEIVING,
        study_uid=series.study_uid,
        series_uid=series.uid,
        label=series.label,
        sender=actor.name,
        via=via,
        plan=plan.digest,
        model=plan.model,
        model_name=plan.card.name,
        model_sha256=plan.card.sha256,
        requested=list(plan.outputs),
        override=plan.override,
        due_at=now,
        created_at=now,
        deliveries=[],
    )
    session.add(job)
    site.folders.create_input(job.id)
    return job


def move_in(site: Site, job_id: str, named: dict[str, Path]) -> None:
    """The files have been synced already, outside the transaction."""
    folder = site.folders.input(job_id)
    for name, path in named.items():
        path.rename(folder / name)
    sync([folder])


def order_deliveries(job: Job, wanted: dict[str, list[str]]) -> None:
    """What a destination already has is not sent again. What it lacks gets a new try."""
    for destination, outputs in wanted.items():
        delivery = next((known for known in job.deliveries if known.destination == destination), None)
        if delivery is None:
            delivery = Delivery(destination=destination, outputs=[], status=Shipping.WAITING)
            job.deliveries.append(delivery)
        elif set(outputs) <= set(delivery.outputs) and delivery.status in (Shipping.DELIVERED, Shipping.PENDING):
            continue
        delivery.outputs = sorted({*delivery.outputs, *outputs})
        if job.status == Status.SUCCEEDED:
            states.dispatch(delivery)
