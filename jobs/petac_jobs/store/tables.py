"""The job table, which is the truth, and the tables beside it. Times are seconds since 1970."""

from enum import StrEnum
from typing import Any, ClassVar

from sqlalchemy import JSON, Boolean, Column, Double, ForeignKey, Index, Integer, Table, Text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship


class Status(StrEnum):
    """The state of a job. docs/states.md has the table of its changes."""

    RECEIVING = "receiving"
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class DeliveryStatus(StrEnum):
    """The state of a delivery."""

    WAITING = "waiting"  # for the job to succeed
    PENDING = "pending"
    HELD = "held"
    DELIVERED = "delivered"
    FAILED = "failed"
    CANCELLED = "cancelled"


UNFINISHED = (Status.RECEIVING, Status.QUEUED, Status.RUNNING)
UNDELIVERED = (DeliveryStatus.PENDING, DeliveryStatus.HELD, DeliveryStatus.FAILED)


class Base(DeclarativeBase):
    type_annotation_map: ClassVar = {
        str: Text,
        float: Double,
        dict[str, Any]: JSON,
        dict[str, int]: JSON,
        list[str]: JSON,
    }


class Job(Base):
    """One version of one series, with one model and one set of options."""

    __tablename__ = "jobs"
    __table_args__ = (
        Index("jobs_by_status", "status", "number"),
        # These hold the status too. Otherwise SQLite would prefer the index above, and walk all old jobs.
        Index("jobs_by_study", "study_uid", "status", "number"),
        Index("jobs_by_series", "series_uid", "status", "number"),
        Index("jobs_with_images", "erased", "status", "number"),
        Index("jobs_to_erase", "erased", "finished_at"),
        # A search reads this alone, and not the rows, which their reports make fifty times as long.
        Index("jobs_by_patient", "erased", "number", "patient_words", "patient_id", "accession", "study_date"),
        Index("jobs_by_sender_heard", "heard_at"),
    )

    number: Mapped[int] = mapped_column(primary_key=True)  # the order of arrival
    id: Mapped[str] = mapped_column(unique=True)
    status: Mapped[str]
    study_uid: Mapped[str]
    series_uid: Mapped[str]
    label: Mapped[str]
    sender: Mapped[str]
    via: Mapped[str]
    # `petac_jobs.patients` fills these five in, and clears them when the job is erased.
    patient_id: Mapped[str | None]
    patient_name: Mapped[str | None]
    patient_words: Mapped[str | None]  # the name as it is searched
    accession: Mapped[str | None]
    study_date: Mapped[str | None]  # YYYY-MM-DD
    received: Mapped[int] = mapped_column(default=0)
    expected: Mapped[int | None]
    least_slices: Mapped[int] = mapped_column(default=0)  # those of an earlier version that no count vouched for
    turns: Mapped[int] = mapped_column(default=0)  # how many instances have come by STOW-RS and C-STORE, with repeats
    bursts: Mapped[int] = mapped_column(default=0)  # in how many runs, with more than quiet_s between them
    arrived_at: Mapped[float | None]  # when the last of them came
    heard_at: Mapped[float | None]  # the same, or when a transfer was last seen open; None once the sender has finished
    superseded_by: Mapped[str | None]  # the id of the job that has the newest version of the series

    plan: Mapped[str]  # digest of the model's hash and the options
    content: Mapped[str | None]  # digest of the instances, once they are all there
    model: Mapped[str]  # a name or a folder, for the worker to load
    model_name: Mapped[str]
    model_sha256: Mapped[str]
    requested: Mapped[list[str]]
    override: Mapped[bool]
    options: Mapped[dict[str, Any]] = mapped_column(default=dict)  # see `petac_jobs.plan.Choices`

    attempts: Mapped[int] = mapped_column(default=0)
    lease: Mapped[str | None]
    worker: Mapped[str | None]
    due_at: Mapped[float]  # when a queued job may start, or the lease of a running one ends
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
    """The sending of a job's outputs to one destination."""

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
    # For each series of which the archive may hold anything, by its UID: how many images it has confirmed.
    arrived: Mapped[dict[str, int]] = mapped_column(default=dict)

    job: Mapped[Job] = relationship(back_populates="deliveries")


# The current version of each job's series. `petac_jobs.versions.Member` explains the columns.
INSTANCES = Table(
    "instances",
    Base.metadata,
    Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
    Column("name", Text, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("image", "place", "shared", "transfer")),
    *(Column(name, Integer, nullable=False) for name in ("slices", "turn", "burst", "times_sent")),
    Column("doubted", Boolean, nullable=False),
)


class Scoring(Base):
    """The comparison of a job's exam with the scanner's own corrected PET. It outlives the images."""

    __tablename__ = "scorings"

    number: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[str | None] = mapped_column(ForeignKey("jobs.id"), unique=True)  # None once the job is deleted
    study_uid: Mapped[str | None] = mapped_column(index=True)
    due_at: Mapped[float | None] = mapped_column(index=True)  # when it may start, or its lease ends; None once done
    lease: Mapped[str | None]
    attempts: Mapped[int]
    setup_id: Mapped[str | None] = mapped_column(index=True)
    setup: Mapped[str | None]  # JSON: the scanner, protocol, tracer and model
    content: Mapped[str | None]  # that of the job when it was scored
    scored_at: Mapped[float | None]
    score: Mapped[str | None]  # JSON of a `SiteScore`
    alignment: Mapped[dict[str, Any]] = mapped_column(default=dict)  # the part of it that the job shows
    detail: Mapped[str | None]  # why there is no score, or why it does not count


class Worker(Base):
    """A process whose models passed their self-test."""

    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    models: Mapped[list[str]]  # their hashes
    alive_until: Mapped[float]


class Token(Base):
    """The hash of a secret that gives access."""

    __tablename__ = "tokens"

    sha256: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    kind: Mapped[str]  # "token", a one-use sign-in "code", or a browser's "session"
    role: Mapped[str] = mapped_column(default="sender")  # a code or a session has that of its parent instead
    parent: Mapped[str | None]  # the hash of the token that a code or a session stands for
    created_at: Mapped[float]
    expires_at: Mapped[float | None]


class AuditEntry(Base):
    """Who did what to which job."""

    __tablename__ = "audit"
    __table_args__ = (Index("audit_by_job", "job_id", "at"),)

    number: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[float]
    who: Mapped[str]
    address: Mapped[str]
    action: Mapped[str]
    job_id: Mapped[str | None]
    detail: Mapped[str]
