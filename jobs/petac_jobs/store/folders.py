"""Where images lie in the data folder, and making sure that they are on the disk.

incoming/<random>/          uploads on their way in
jobs/<id>/input/<sha256>    the source instances, each named by its content
jobs/<id>/work-<lease>/     an attempt's output, which moves to jobs/<id>/result/ when it is complete
"""

import os
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from petac_imaging.cores import in_order

MB = 1 << 20


@dataclass(frozen=True)
class Folders:
    root: Path

    @property
    def incoming(self) -> Path:
        return self.root / "incoming"

    @property
    def jobs(self) -> Path:
        return self.root / "jobs"

    @property
    def queue(self) -> Path:
        return self.root / "queue"

    @property
    def database(self) -> Path:
        return self.root / "petac.db"

    def job(self, job_id: str) -> Path:
        return self.jobs / job_id

    def input(self, job_id: str) -> Path:
        return self.job(job_id) / "input"

    def work(self, job_id: str, lease: str) -> Path:
        return self.job(job_id) / f"work-{lease}"

    def draft(self, job_id: str, lease: str) -> Path:
        return self.work(job_id, lease) / "result"

    def result(self, job_id: str) -> Path:
        return self.job(job_id) / "result"

    def instances(self, job_id: str, output: str) -> list[Path]:
        return sorted((self.result(job_id) / output).glob("*.dcm"))

    def create(self) -> None:
        for folder in (self.root, self.incoming, self.jobs, self.queue):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def create_input(self, job_id: str) -> None:
        self.input(job_id).mkdir(parents=True)
        sync([self.job(job_id), self.jobs])

    def spool(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(dir=self.incoming, ignore_cleanup_errors=True)

    def free_mb(self) -> float:
        return shutil.disk_usage(self.root).free / MB


def remove(path: Path) -> None:
    """What cannot be removed now is removed by the reconciler's next sweep."""
    if path.is_file():
        path.unlink(missing_ok=True)
    shutil.rmtree(path, ignore_errors=True)


def sync(paths: Iterable[Path]) -> None:
    """Flush files and folders to the disk. Flushes that wait together share one commit of the disk's journal."""
    paths = list(paths)
    list(in_order(_sync_one, paths, threads=1 if len(paths) < 4 else 8))


def _sync_one(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
