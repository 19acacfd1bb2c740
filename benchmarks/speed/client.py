"""Sending scans with the programs that sites use: curl, and DCMTK's storescu."""

import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.speed.measuring import Timing, peak_mb
from tests.support.gateway import TOKEN, Gateway, related, zipped
from tests.support.processes import dcmtk, free_port, program

NO_DELAY = {"TCP_NODELAY": "1"}  # or DCMTK waits 40 ms for each slice
_TYPES = {"REST": "application/zip", "STOW-RS": 'multipart/related; type="application/dicom"; boundary=boundary'}


@contextmanager
def serving(work: Path, **options: Any) -> Iterator[Gateway]:
    """Run a gateway with the shipped model and a DICOM port."""
    dicom = {"port": free_port(), "callers": {"SCANNER": "127.0.0.1"}}
    with (
        TemporaryDirectory(dir=work) as folder,
        Gateway(Path(folder), model="default", device="cpu", dicom=dicom, **options) as gateway,
    ):
        yield gateway.wait_ready()


def curl(*arguments: object) -> list[str]:
    """Return a curl command that carries the token."""
    usual = ["--silent", "--show-error", "--fail", "--noproxy", "*", "--header", "Expect:"]
    return [program("curl"), *usual, "--oauth2-bearer", TOKEN, *map(str, arguments)]


def sender(way: str, files: Sequence[Path], url: str, dicom: tuple[str, int], work: Path) -> list[str]:
    """Return the command that sends these files. A request's body is ready on disk."""
    if way == "C-STORE":
        title, port = dicom
        return [dcmtk("storescu"), "-aet", "SCANNER", "-aec", title, "127.0.0.1", str(port), *map(str, files)]
    body = work / "body"
    with body.open("wb") as file:
        file.write(zipped(files) if way == "REST" else related(files))
        os.fsync(file.fileno())  # so that writing it does not fall into the time
    url += "/v1/jobs" if way == "REST" else "/dicomweb/studies"
    return curl("--request", "POST", "--upload-file", body, "--header", f"Content-Type: {_TYPES[way]}", url)


def run(command: Sequence[str]) -> None:
    """Run a sender's command, and fail if it fails."""
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | NO_DELAY)


@dataclass(frozen=True)
class Client:
    """Sends scans to one gateway and follows their jobs."""

    gateway: Gateway
    work: Path

    def sender(self, way: str, files: Sequence[Path]) -> list[str]:
        return sender(way, files, self.gateway.url, ("PETAC", self.gateway.settings["dicom"]["port"]), self.work)

    def last_job(self) -> dict[str, Any]:
        """Wait until the newest job has succeeded, and return it."""
        job = self.gateway.finished(self.gateway.jobs(limit=1)[0]["id"])
        assert job["status"] == "succeeded", job["error"]
        return job

    def forget(self, job: dict[str, Any]) -> None:
        """Delete a job, so that the next sending of that scan is computed again."""
        self.gateway.client.delete(f"/v1/jobs/{job['id']}").raise_for_status()

    def round_trip(self, way: str, scan: Path) -> Timing:
        """Time a scan from the first byte sent to the downloaded zip."""
        gateway, command = self.gateway, self.sender(way, sorted(scan.iterdir()))
        began = time.perf_counter()
        run(command)
        sent = time.perf_counter()
        job = self.last_job()
        done = time.perf_counter()
        run(curl(f"{gateway.url}/v1/jobs/{job['id']}/result", "--output", self.work / "result.zip"))
        ended = time.perf_counter()
        (self.work / "result.zip").unlink()
        self.forget(job)
        memory = {"gateway": peak_mb(gateway.process.pid), "worker": peak_mb(gateway.worker_pid())}
        return Timing(ended - began, "", memory, {"send": sent - began, "job": done - sent, "download": ended - done})
