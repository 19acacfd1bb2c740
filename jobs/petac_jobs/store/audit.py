"""Who sent, searched, viewed, fetched and deleted what. Entries name jobs and UIDs, never patients."""

import time
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from petac_jobs.logs import log
from petac_jobs.store.tables import AuditEntry


@dataclass(frozen=True)
class Actor:
    """Who does something, and from which address."""

    name: str  # a token's name or a calling AE title
    address: str = ""


PETAC = Actor("petac")


def record(session: Session, actor: Actor, action: str, job_id: str | None = None, detail: str = "") -> None:
    """Add an entry, in the transaction of the action itself, so that neither is stored without the other."""
    entry = AuditEntry(
        at=time.time(), who=actor.name, address=actor.address, action=action, job_id=job_id, detail=detail
    )
    session.add(entry)
    log(action, job=job_id, who=actor.name, detail=detail)


def record_once(session: Session, actor: Actor, action: str, job_id: str | None, detail: str = "") -> None:
    """Add an entry unless the last ten minutes have the same one. This is for what happens slice by slice."""
    if not is_recent(session, actor, action, job_id, detail):
        record(session, actor, action, job_id, detail)


def is_recent(session: Session, actor: Actor, action: str, job_id: str | None, detail: str) -> bool:
    """Return whether the last ten minutes have this entry."""
    same = select(AuditEntry.number).filter_by(
        job_id=job_id, who=actor.name, address=actor.address, action=action, detail=detail
    )
    return session.scalar(same.where(AuditEntry.at > time.time() - 600).limit(1)) is not None


def has(session: Session, action: str, job_id: str) -> bool:
    """Return whether anybody has done this to the job."""
    return session.scalar(select(AuditEntry.number).filter_by(job_id=job_id, action=action).limit(1)) is not None
