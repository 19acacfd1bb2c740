"""What a job is found by: the patient's ID and name, the accession number and the exam's date.

These stay in the job table only as long as the images do. They never enter a log, a metric or the audit log.
"""

import re
import unicodedata
from contextlib import suppress
from datetime import date
from typing import Any

from sqlalchemy import ColumnElement, and_, false, func, select

from petac_imaging.dicom import Instance
from petac_imaging.dicom.files.part10 import parse
from petac_imaging.refusal import Refusal
from petac_jobs import versions
from petac_jobs.site import Site
from petac_jobs.store.tables import Job

LONGEST = 256  # DICOM allows three groups of 64 characters in a name
_INDEXED_BYTES = 768  # three such values must fit into one entry of a PostgreSQL index


def identity(instance: Instance) -> dict[str, Any]:
    """Return an instance's `patient_id`, `patient_name`, `accession` and `study_date`, as a job shows them."""
    header = parse(instance.file).header
    patient_id, name, accession, day = (
        _cut("".join(filter(str.isprintable, " ".join(header.text(keyword)[:LONGEST].split()))))
        for keyword in ("PatientID", "PatientName", "AccessionNumber", "StudyDate")
    )
    return {"patient_id": patient_id, "patient_name": name, "accession": accession, "study_date": _day(day)}


def note(job: Job, instance: Instance) -> None:
    """Copy the patient and the exam of one of a job's instances into its row."""
    for column, value in identity(instance).items():
        setattr(job, column, value)
    job.patient_words = _cut("".join(f" {word}" for word in _words(job.patient_name or "")))


def forget(job: Job) -> None:
    """Clear all that `note` has copied."""
    job.patient_id = job.patient_name = job.patient_words = job.accession = job.study_date = None


def note_older_jobs(site: Site) -> None:
    """Do `note` for the jobs that an earlier petac took, and whose images are still there."""
    with site.db.read() as session:
        jobs = session.execute(select(Job.number, Job.id).where(~Job.erased, Job.patient_words.is_(None))).all()
    for number, job_id in jobs:
        with suppress(OSError, Refusal, StopIteration):  # the files may be gone, or go meanwhile
            instance = versions.stored_instance(next(site.folders.input(job_id).iterdir()))
            with site.db.write() as session:
                if not (job := session.get_one(Job, number)).erased and job.patient_words is None:
                    note(job, instance)


def found_by(condition: ColumnElement[bool]) -> ColumnElement[bool]:
    """Return a condition on the patient or the exam in a form that the index `jobs_by_patient` alone answers."""
    return Job.number.in_(select(Job.number).where(~Job.erased, condition).correlate(None))


def is_patient(text: str) -> ColumnElement[bool]:
    """Return the condition that `text` is the whole ID, or that each of its words begins a part of the name."""
    parts = [Job.patient_words.contains(f" {word}", autoescape=True) for word in _words(text)]
    return (func.lower(Job.patient_id) == func.lower(text)) | (and_(*parts) if parts else false())


def has_accession(text: str) -> ColumnElement[bool]:
    """Return the condition that `text` is the whole accession number."""
    return func.lower(Job.accession) == func.lower(text)


def is_exam_date(text: str) -> ColumnElement[bool]:
    """Return the condition that `text` is the exam's date, as 2024-01-31 or 20240131."""
    return Job.study_date == day if (day := _day(text)) else false()


def _day(text: str) -> str | None:
    try:
        return date.fromisoformat(text.replace(".", "")).isoformat()  # old scanners write 1993.08.22
    except ValueError:
        return None


def _cut(text: str) -> str:
    return text.encode()[:_INDEXED_BYTES].decode(errors="ignore")


def _words(name: str) -> list[str]:
    """Return the parts of a name without case, accents and apostrophes."""
    letters = (one for one in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(one))
    return re.findall(r"[^\W_]+", re.sub("['\u2019]", "", "".join(letters)))
