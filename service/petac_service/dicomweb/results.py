"""The series that DICOMweb can find and fetch: the outputs of the jobs that succeeded.

An erased result is left out, and so is a superseded one, which may be half a body or carry the wrong patient.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pydicom import Dataset, dcmread
from pydicom.filereader import read_file_meta_info
from sqlalchemy import ColumnElement, select

from petac_jobs.site import Site
from petac_jobs.store.tables import Job, Status
from petac_service.dependencies import is_on_disk


@dataclass(frozen=True)
class ResultSeries:
    """One output of a job, "sct", "ac" or "qc"."""

    site: Site
    job: Job
    output: str

    @property
    def uid(self) -> str:
        """The SeriesInstanceUID."""
        return self.job.report["outputs"][self.output]["series_uid"]

    @property
    def count(self) -> int:
        """The number of instances that were written."""
        return self.job.report["outputs"][self.output]["files"]

    @property
    def files(self) -> list[Path]:
        """All its files, or none if some are missing, as while it is being erased."""
        files = self.site.folders.instances(self.job.id, self.output)
        return files if len(files) == self.count else []

    def files_of(self, sop_instance_uid: str) -> list[Path]:
        """Return the file of that instance in a list, which is empty if the series has no such instance."""
        files = tuple(self.files)
        return [
            file for file, uid in zip(files, _instance_uids(self.uid, files), strict=True) if uid == sop_instance_uid
        ]


def result_series(
    site: Site, visible: ColumnElement[bool], study: str | None = None, series: str | None = None
) -> Iterator[ResultSeries]:
    """Yield the series that can be fetched, newest first. One that two jobs made, from one scan, comes once."""
    seen = set()
    for result in _listed(site, study, series, visible, ~Job.erased, Job.superseded_by.is_(None)):
        if result.uid not in seen and is_on_disk(site, result.job):
            seen.add(result.uid)
            yield result


def is_gone(site: Site, visible: ColumnElement[bool], study: str, series: str | None) -> bool:
    """Return whether the job table knows results with these UIDs, and none of them can be fetched any more."""
    is_known = any(_listed(site, study, series, visible))
    return is_known and not any(one.files for one in result_series(site, visible, study, series))


def _listed(
    site: Site, study: str | None, series: str | None, *conditions: ColumnElement[bool]
) -> Iterator[ResultSeries]:
    query = select(Job).where(Job.status == Status.SUCCEEDED, *conditions).order_by(Job.number.desc())
    with site.db.read() as session:
        jobs = session.scalars(query.filter_by(study_uid=study.replace("\0", "")) if study else query).all()
    results = (ResultSeries(site, job, output) for job in jobs for output in job.report.get("outputs", ()))
    return (result for result in results if result.uid and series in (None, result.uid))  # `mu` is no series


@lru_cache(8)  # some clients fetch a series one instance at a time
def _instance_uids(series_uid: str, files: tuple[Path, ...]) -> list[str]:
    """Read each file's UID. `series_uid` keys the cache, since a job that runs again writes to the same paths."""
    return [read_file_meta_info(file).MediaStorageSOPInstanceUID for file in files]


def header(file: Path, keywords: list[str] | None = None) -> Dataset:
    """Read a file's header, or only the elements with these keywords."""
    return dcmread(file, stop_before_pixels=True, specific_tags=keywords)
