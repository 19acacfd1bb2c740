"""The series that DICOMweb can find and fetch: the outputs of the jobs that succeeded and are not erased."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pydicom import Dataset, dcmread
from pydicom.filereader import read_file_meta_info
from sqlalchemy import select

from petac_jobs.site import Site
from petac_jobs.store.tables import Job, Status


@dataclass(frozen=True)
class ResultSeries:
    site: Site
    job: Job
    output: str

    @property
    def uid(self) -> str:
        return self.job.report["outputs"][self.output]["series_uid"]

    @property
    def count(self) -> int:
        return self.job.report["outputs"][self.output]["files"]

    @property
    def files(self) -> list[Path]:
        files = self.site.folders.instances(self.job.id, self.output)
        return files if len(files) == self.count else []  # it is being erased: nothing rather than a part

    def files_of(self, sop_instance_uid: str) -> list[Path]:
        files = tuple(self.files)
        return [file for file, uid in zip(files, _instance_uids(files), strict=True) if uid == sop_instance_uid]


def result_series(site: Site, study: str | None = None, series: str | None = None) -> Iterator[ResultSeries]:
    """Newest first. A series that two jobs made, from two encodings of one scan, is listed once."""
    query = select(Job).where(~Job.erased, Job.status == Status.SUCCEEDED).order_by(Job.number.desc())
    with site.db.read() as session:
        jobs = session.scalars(query.filter_by(study_uid=study.replace("\0", "")) if study else query).all()
    seen = set()
    for result in (ResultSeries(site, job, output) for job in jobs for output in job.report["outputs"]):
        if series in (None, result.uid) and result.uid not in seen:
            seen.add(result.uid)
            yield result


@lru_cache(8)  # a client that fetches a series one instance at a time
def _instance_uids(files: tuple[Path, ...]) -> list[str]:
    return [read_file_meta_info(file).MediaStorageSOPInstanceUID for file in files]


def header(file: Path, keywords: list[str] | None = None) -> Dataset:
    return dcmread(file, stop_before_pixels=True, specific_tags=keywords)
