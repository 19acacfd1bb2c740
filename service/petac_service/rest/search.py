"""The filters by which jobs are searched."""

from datetime import date
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator
from sqlalchemy import ColumnElement, select

from petac_imaging.refusal import Refusal
from petac_jobs import patients
from petac_jobs.store.tables import Delivery, DeliveryStatus, Job, Status

Text = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=patients.LONGEST, pattern=r"^[^\x00]*$")
]


class JobFilters(BaseModel):
    """A job must meet every filter that is given. An unknown one is refused, or a slip would list every job."""

    model_config = ConfigDict(extra="forbid")

    status: Status | None = None
    erased: bool | None = Field(None, description="Whether the job's images have been erased")
    delivery: DeliveryStatus | None = Field(None, description="The status of any of the job's deliveries")
    patient: Text | None = Field(None, description="The whole ID, or the beginnings of parts of the name")
    accession: Text | None = None
    search: Text | None = Field(None, description="Matches as `patient`, as `accession` or as the exam's date")
    date_from: date | None = Field(None, description="The first day of the exam, as YYYY-MM-DD")
    date_to: date | None = Field(None, description="The last day")
    study: Text | None = Field(None, description="The UID of the study that was sent")
    series: Text | None = Field(None, description="The UID of the series that was sent")

    @model_validator(mode="after")
    def _dates_in_order(self) -> Self:
        if self.date_from and self.date_to and self.date_from > self.date_to:
            raise Refusal("bad_request", "date_from is later than date_to. Swap them.")
        return self

    def conditions(self) -> dict[str, ColumnElement[bool]]:
        """Return the condition for each filter that is given, by its name."""
        makers = {
            "status": lambda value: Job.status == value,
            "erased": lambda value: Job.erased == value,
            "delivery": _has_delivery,
            "patient": lambda text: patients.found_by(patients.is_patient(text)),
            "accession": lambda text: patients.found_by(patients.has_accession(text)),
            "search": lambda text: patients.found_by(
                patients.is_patient(text) | patients.has_accession(text) | patients.is_exam_date(text)
            ),
            "date_from": lambda day: patients.found_by(Job.study_date >= day.isoformat()),
            "date_to": lambda day: patients.found_by(Job.study_date <= day.isoformat()),
            "study": lambda value: Job.study_uid == value,
            "series": lambda value: Job.series_uid == value,
        }
        return {name: make(value) for name, make in makers.items() if (value := getattr(self, name)) is not None}


def _has_delivery(status: DeliveryStatus) -> ColumnElement[bool]:
    if status is DeliveryStatus.DELIVERED:  # most jobs are, so the newest ones soon fill a page
        return Job.deliveries.any(Delivery.status == status)
    return Job.number.in_(select(Job.number).join(Delivery).where(Delivery.status == status).correlate(None))


class JobSearch(JobFilters):
    """The filters, and which page of the jobs is wanted."""

    limit: int = Field(50, ge=1, le=1000)
    before: int | None = Field(None, ge=0, lt=2**31, description="The `next` of the page before")
