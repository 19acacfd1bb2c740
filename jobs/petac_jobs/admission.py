"""Making jobs: whether there is room for one, its row and folder, and taking a whole series at once."""

import secrets
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from petac_imaging.dicom import Series
from petac_imaging.refusal import Refusal
from petac_jobs import patients, states, superseding
from petac_jobs.delivery.gate import calibration_is_current
from petac_jobs.plan import Plan
from petac_jobs.site import Site
from petac_jobs.store import audit
from petac_jobs.store.audit import Actor
from petac_jobs.store.folders import sync
from petac_jobs.store.tables import UNFINISHED, Delivery, DeliveryStatus, Job, Status
from petac_jobs.versions import content_digest, content_name

DISK_FULL = Refusal("disk_full", "petac is short of disk space and takes no images for now. Send them again later.")
_DONE_OR_UNDER_WAY = (DeliveryStatus.DELIVERED, DeliveryStatus.PENDING)


def require_disk(site: Site, needed_mb: float = 0) -> None:
    """Refuse with `disk_full` if writing this much would leave less than min_free_mb."""
    if site.low_on_disk(needed_mb):
        raise Refusal(*DISK_FULL.args)


def require_place_in_queue(site: Site, session: Session) -> None:
    """Refuse with `queue_full` if max_queue jobs are unfinished."""
    if (session.scalar(select(func.count()).where(Job.status.in_(UNFINISHED))) or 0) >= site.settings.max_queue:
        raise Refusal("queue_full", "petac's queue is full. Send the series again later.")


def submit(site: Site, actor: Actor, series: Series, files: Sequence[Path], plan: Plan) -> Job:
    """Queue a whole series whose files lie in the spool, or return the job that has the same input already.

    An upload that the rules send on supersedes the other jobs for the same archives. A trial upload supersedes none.
    """
    named = {content_name(path): path for path in files}
    content = content_digest(named)
    sync(named.values())
    with site.db.write() as session:
        job = job_with_same_input(site, session, series.uid, plan.digest, content)
        if job is None:
            require_place_in_queue(site, session)
            job = new_job(site, session, actor, "rest", series, plan)
            move_in(site, job.id, named)
            job.content = content
            job.received = job.expected = sum(len(instance.frames) for instance in series.instances)
            states.queue(job)
        order_deliveries(job, plan.deliveries)
        for other in superseding.current_jobs(site, session, series.uid):
            shared = plan.deliveries.keys() & superseding.wanted_deliveries(other).keys()
            is_corrected = other.content != content or other.options.get("supplied") != plan.options.get("supplied")
            is_replaced = other.plan == plan.digest or is_corrected
            if shared and is_replaced and other is not job and other.status != Status.RECEIVING:
                superseding.supersede(session, other, job)
        audit.record(session, actor, "sent", job.id, "rest")
    site.job_queued.set()
    return job


def job_with_same_input(site: Site, session: Session, series_uid: str, plan: str, content: str) -> Job | None:
    """Return the job that makes a new one for these files and this plan needless, if there is one."""
    jobs = reversed(superseding.current_jobs(site, session, series_uid))
    return next((job for job in jobs if (job.plan, job.content) == (plan, content) and is_reusable(site, job)), None)


def is_reusable(site: Site, job: Job) -> bool:
    """Return whether this job has, or will have, the result that a new job for the same input would get."""
    if job.status == Status.SUCCEEDED:
        return calibration_is_current(site.settings, job)
    return job.status in (Status.QUEUED, Status.RUNNING)


def new_job(site: Site, session: Session, actor: Actor, via: str, series: Series, plan: Plan) -> Job:
    """Add a receiving job with an empty input folder."""
    now = time.time()
    job = Job(
        id=secrets.token_hex(8),
        status=Status.RECEIVING,
        study_uid=series.study_uid,
        series_uid=series.uid,
        label=series.label,
        sender=actor.name,
        via=via,
        expected=series.instances[0].expected_images,
        plan=plan.digest,
        model=plan.model,
        model_name=plan.card.name,
        model_sha256=plan.card.sha256,
        requested=list(plan.outputs),
        override=plan.override,
        options=plan.options,
        due_at=now,
        created_at=now,
        deliveries=[],
    )
    patients.note(job, series.instances[0])
    session.add(job)
    session.flush()
    site.folders.create_input(job.id)
    return job


def move_in(site: Site, job_id: str, named: Mapping[str, Path]) -> None:
    """Move files into a job's input folder, under their content names. The caller has synced their content."""
    folder = site.folders.input(job_id)
    for name, path in named.items():
        path.rename(folder / name)
    sync([folder] if named else [])


def order_deliveries(job: Job, wanted: Mapping[str, list[str]]) -> None:
    """Give the job these outputs to send, by destination. What is not yet delivered or under way gets a new try."""
    for destination, outputs in wanted.items():
        delivery = next((known for known in job.deliveries if known.destination == destination), None)
        if delivery is None:
            delivery = Delivery(destination=destination, outputs=[], status=DeliveryStatus.WAITING, arrived={})
            job.deliveries.append(delivery)
        elif set(outputs) <= set(delivery.outputs) and delivery.status in _DONE_OR_UNDER_WAY:
            continue
        delivery.outputs = sorted({*delivery.outputs, *outputs})
        if job.status == Status.SUCCEEDED or states.tells_of_stop(job, delivery):
            states.dispatch(delivery)
