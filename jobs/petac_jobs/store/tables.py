"""The job table, which is the truth, and the tables beside it. Times are seconds since 1970."""

from enum import StrEnum
from typing import Any, ClassVar

from sqlalchemy import JSON, Double, ForeignKey, Index, Text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship


class Status(StrEnum):
    RECEIVING = "receiving"
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Shipping(StrEnum):
    WAITING = "waiting"  # for the job to succeed
    PENDING = "pending"
    HELD = "held"
    DELIVERED = "delivered"
    FAILED = "failed"
    CANCELLED = "cancelled"


UNFINISHED = (Status.RECEIVING, Status.QUEUED, Status.RUNNING)
UNDELIVERED = (Shipping.PENDING, Shipping.HELD, Shipping.FAILED)


class Base(DeclarativeBase):
    type_annotation_map: ClassVar = {str: Text, float: Double, dict[str, Any]: JSON, list[str]: JSON}


class Job(Base):
    __tablename__ = "jobs"
    __table_args__ = (
        Index("jobs_by_status", "status", "number"),
        # With the status in each, SQLite never takes the index above, and all old jobs with it, for these.
        Index("jobs_by_study", "study_uid", "status", "number"),
        Index("jobs_by_series", "series_uid", "status", "number"),
        Index("jobs_with_images", "erased", "status", "number"),
        Index("jobs_to_erase", "erased", "finished_at"),
    )

    number: Mapped[int] = mapped_column(primary_key=True)  # the order of arrival
    id: Mapped[str] = mapped_column(unique=True)
    status: Mapped[str]
    study_uid: Mapped[str]
    series_uid: Mapped[str]
    label: Mapped[str]
    sender: Mapped[str]
    via: Mapped[str]
    received: Mapped[int] = mapped_column(default=0)
    expected: Mapped[int | None]

    plan: Mapped[str]  # digest of the model's hash and the options
    content: Mapped[str | None]  # digest of the instances, once they are all there
    model: Mapped[str]  # a name or a folder, for the worker to load
    model_name: Mapped[str]
    model_sha256: Mapped[str]
    requested: Mapped[list[str]]
    override: Mapped[bool]

    attempts: Mapped[int] = mapped_column(default=0)
    lease: Mapped[str | None]
    worker: Mapped[str | None]
    due_at: Mapped[float]  # receiving: the last instance came; queued: may start; running: the lease ends
    progress: Mapped[dict[str, Any]] = mapped_column(default=dict)
    error_code: Mapped[str | None]
    error_detail: Mapped[str | None]
    report: Mapped[dict[str, Any]] = mapped_column(default=dict)

    created_at: Mapped[float]
    started_at: Mapped[float | None]
    finished_at: Mapped[float | None]
    erased: Mapped[bool] = mapped_column(default=False)

    deliveries: Mapped[list["Delivery"]] = relationship(back_populates="job", lazy="selectin", order_by="Delivery.id")


class Delivery(Base):
    __tablename__ = "deliveries"
    __table_args__ = (Index("deliveries_due", "status", "destination", "due_at"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), index=True)
    destination: Mapped[str]
    outputs: Mapped[list[str]]
    status: Mapped[str]
    attempts: Mapped[int] = mapped_column(default=0)
    detail: Mapped[str | None]
    due_at: Mapped[float] = mapped_column(default=0)  # of the next attempt; during one, the end of its lease
    since: Mapped[float] = mapped_column(default=0)  # when it became pending, or was delivered

    job: Mapped[Job] = relationship(back_populates="deliveries")


class Worker(Base):
    """A process whose models passed their self-test."""

    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    models: Mapped[list[str]]  # their hashes
    alive_until: Mapped[float]


class Token(Base):
    __tablename__ = "tokens"

    sha256: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    kind: Mapped[str]  # "token", a one-use sign-in "code", or a browser's "session"
    parent: Mapped[str | None]  # the hash of the token that a code or a session stands for
    created_at: Mapped[float]
    expires_at: Mapped[float | None]


class AuditEntry(Base):
    __tablename__ = "audit"

    number: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[float]
    who: Mapped[str]
    address: Mapped[str]
    action: Mapped[str]
    job_id: Mapped[str | None] = mapped_column(index=True)
    detail: Mapped[str]
