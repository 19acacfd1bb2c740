"""The scanner's own corrected PET and CT, which a rule with `validate` keeps, and the queue of exams to be scored.

References never enter a job, so they change no result. They lie in references/<hash of the study's UID>/. Each arrival,
of a reference or of the NAC, asks for the exam to be scored anew once the sender has been silent for `quiet_s`.
"""

import hashlib
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import ColumnElement, Select, select, update
from sqlalchemy.orm import Session

from petac_imaging.dicom import Instance, Kind
from petac_jobs.site import Site
from petac_jobs.store.folders import remove, sync
from petac_jobs.store.tables import Job, Scoring, Status

MOST_ATTEMPTS = 2
IS_OF_CURRENT_VERSION: ColumnElement[bool] = Job.superseded_by.is_(None) & (Scoring.content == Job.content)


def is_wanted(site: Site, sender: str, via: str, instance: Instance) -> bool:
    """Return whether to keep an instance as a reference. A CT has no tracer, so only a rule's sender and way count."""
    rules = (rule for rule in site.settings.rules if rule.validate_)
    is_reference = instance.kind in (Kind.CORRECTED, Kind.CT)
    return is_reference and any(via in rule.via and rule.sender in (None, sender) for rule in rules) and _has_room(site)


def study_folder(site: Site, study_uid: str) -> Path:
    """Return the folder of a study's references."""
    return site.folders.root / "references" / _name(study_uid)


def keep(site: Site, files: Sequence[tuple[Path, Instance]]) -> None:
    """Move references from the spool to their studies. One that is sent again replaces the earlier copy."""
    sync(path for path, _ in files)
    folders = {uid: study_folder(site, uid) for uid in {instance.study_uid for _, instance in files}}
    for folder in folders.values():
        if not folder.exists():
            folder.mkdir(parents=True, exist_ok=True)
            sync([folder.parent])
    for path, instance in files:
        path.replace(folders[instance.study_uid] / _name(f"{instance.series_uid} {instance.sop_instance_uid}"))
    sync(folders.values())
    with site.db.write() as session:
        session.execute(update(Scoring).where(Scoring.study_uid.in_(folders)).values(_asked(site)))


def ask_for_score(site: Site, session: Session, job: Job) -> None:
    """Have a job's exam scored. An earlier score stays until then, and counts while the job's series is unchanged."""
    values = _asked(site) | {"study_uid": job.study_uid}
    if session.scalar(update(Scoring).filter_by(job_id=job.id).values(values).returning(Scoring.number)) is None:
        session.add(Scoring(job_id=job.id, **values))


def due() -> Select[Scoring]:
    """Return the query for the exams that a worker may score now, the longest waiting first."""
    ready = Job.status == Status.SUCCEEDED, Job.heard_at.is_(None), ~Job.erased, Job.superseded_by.is_(None)
    return select(Scoring).join(Job).where(Scoring.due_at <= time.time(), *ready).order_by(Scoring.due_at).limit(1)


def awaited() -> Select[str]:
    """Return the query for the ids of the jobs that have a result, and whose exam is yet to be scored."""
    return select(Job.id).join(Scoring).where(Scoring.due_at >= 0, Job.status == Status.SUCCEEDED).correlate(None)


def claim(site: Site) -> tuple[Scoring, Job] | None:
    """Take the lease of an exam that is due. One on which two workers have failed is given up."""
    with site.db.read() as session:
        if session.scalar(due()) is None:
            return None
    with site.db.write() as session:
        while scoring := session.scalar(due()):
            if scoring.attempts < MOST_ATTEMPTS:
                scoring.lease, scoring.attempts = secrets.token_hex(8), scoring.attempts + 1
                scoring.due_at = time.time() + site.settings.lease_s
                return scoring, session.scalars(select(Job).filter_by(id=scoring.job_id)).one()
            scoring.due_at = scoring.lease = scoring.score = None
            scoring.detail = "The worker failed while it scored this exam. See its log, and send the study again."
    return None


@contextmanager
def holding(site: Site, claimed: Scoring) -> Iterator[tuple[Session, Scoring | None]]:
    """Yield a write transaction and the exam's row, or None for the row if the lease is no longer this worker's."""
    with site.db.write() as session:
        yield session, session.scalar(select(Scoring).filter_by(number=claimed.number, lease=claimed.lease))


def renew(site: Site, claimed: Scoring) -> None:
    """Extend the lease, if it still holds."""
    with holding(site, claimed) as (_, scoring):
        if scoring:
            scoring.due_at = time.time() + site.settings.lease_s


def detach(session: Session, job: Job) -> None:
    """Cut the tie between a job that is deleted and its score, which goes on counting but leads to no patient."""
    if scoring := session.scalar(select(Scoring).filter_by(job_id=job.id)):
        if scoring.score and scoring.content == job.content and not job.superseded_by:
            scoring.job_id = scoring.study_uid = scoring.content = None
            scoring.due_at = scoring.lease = None
        else:
            session.delete(scoring)


def erase_expired(site: Site) -> None:
    """Erase the references of studies that have been silent for retention_days, and all if jobs may need the space."""
    before = time.time() - site.settings.retention_days * 86_400
    for folder in site.folders.root.glob("references/*"):
        with suppress(FileNotFoundError):
            if folder.stat().st_mtime < before or not _has_room(site):
                remove(folder)


def _has_room(site: Site) -> bool:
    return not site.low_on_disk(site.settings.min_free_mb)


def _asked(site: Site) -> dict[str, object]:
    return {"due_at": time.time() + site.settings.quiet_s, "lease": None, "attempts": 0}


def _name(uid: str) -> str:
    return hashlib.sha256(uid.encode()).hexdigest()[:32]
