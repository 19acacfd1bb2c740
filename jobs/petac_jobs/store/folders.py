"""Where images lie in the data folder, and making sure that they are on the disk.

incoming/<random>/          uploads on their way in
jobs/<id>/input/<sha256>    the source instances, each named by its content
jobs/<id>/work-<lease>/     an attempt's output, which moves to jobs/<id>/result/ when it is complete
references/<hash>/          the corrected PET and CT of one study, kept by `petac_jobs.references`
"""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from petac_imaging import drafts
from petac_imaging.cores import in_order

MB = 1 << 20
SILENCE_S = 120  # a sender that is silent for this long is cut off
_STARTED_AT = time.time()


@dataclass(frozen=True)
class Folders:
    """The paths in one data folder."""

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
        """Return the folder that holds all of a job's files."""
        return self.jobs / job_id

    def input(self, job_id: str) -> Path:
        """Return the folder of the source instances."""
        return self.job(job_id) / "input"

    def work(self, job_id: str, lease: str) -> Path:
        """Return the folder of one attempt."""
        return self.job(job_id) / f"work-{lease}"

    def draft(self, job_id: str, lease: str) -> Path:
        """Return where an attempt writes its result."""
        return self.work(job_id, lease) / "result"

    def result(self, job_id: str) -> Path:
        """Return the folder of the published result."""
        return self.job(job_id) / "result"

    def instances(self, job_id: str, output: str) -> list[Path]:
        """Return the DICOM files of one output, in order."""
        return sorted((self.result(job_id) / output).glob("*.dcm"))

    def create(self) -> None:
        """Create the data folder and its parts, for their owner only."""
        for folder in (self.root, self.incoming, self.jobs, self.queue):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def create_input(self, job_id: str) -> None:
        """Create a job's folder and its input folder, so that they outlast a power cut."""
        self.input(job_id).mkdir(parents=True)
        sync([self.job(job_id), self.jobs])

    @contextmanager
    def spool(self) -> Iterator[Path]:
        """Yield a new folder in incoming/. It is locked during the block, and removed at its end."""
        with tempfile.TemporaryDirectory(dir=self.incoming, ignore_cleanup_errors=True) as name, _locked(Path(name)):
            yield Path(name)

    def remove_abandoned_spools(self) -> None:
        """Remove what a killed gateway has left in incoming/, and nothing that is still being written."""
        # The files of a C-STORE are not locked, so only their age shows that nobody writes to them.
        before = max(_STARTED_AT, time.time() - 2 * SILENCE_S)
        for path in self.incoming.iterdir():
            with suppress(FileNotFoundError, BlockingIOError):
                if path.stat().st_mtime < before:
                    with _locked(path):
                        remove(path)

    def free_mb(self) -> float:
        """Return the free space on the data folder's disk."""
        return shutil.disk_usage(self.root).free / MB


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Hold a lock that ends with the process. Raises BlockingIOError if another holds it."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    """Remove a file or a folder. What cannot be removed now is left to the reconciler's next sweep."""
    if path.is_file():
        path.unlink(missing_ok=True)
    shutil.rmtree(path, ignore_errors=True)


def sync(paths: Iterable[Path]) -> None:
    """Flush files and folders to the disk. Flushes that wait together share one commit of the disk's journal."""
    paths = list(paths)
    list(in_order(drafts.sync, paths, threads=1 if len(paths) < 4 else 8))
