"""Downloading a job's result."""

import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from fastapi import APIRouter
from fastapi.responses import FileResponse, StreamingResponse

from petac_jobs.store.folders import MB
from petac_jobs.store.tables import Job
from petac_service.dependencies import FinishedJob, ReportedJob, SiteDep, images_gone

router = APIRouter(prefix="/v1/jobs/{job_id}", tags=["results"])


@router.get("/result", response_class=StreamingResponse)
def download_result(site: SiteDep, job: FinishedJob) -> StreamingResponse:
    """Returns a zip, laid out as `petac run` lays out its folder."""
    folder = site.folders.result(job.id)
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    # A result that is being erased, or was restored in part, must not be served with what is left of it.
    counts = Counter(file.relative_to(folder).parts[0].partition(".")[0] for file in files)  # ac/*.dcm, or mu.*
    if any(counts[name] < output["files"] for name, output in job.report["outputs"].items()):
        raise images_gone()
    # A browser takes the second name, and a script, such as one with `curl -OJ`, the first.
    names = f"filename=\"petac-{job.id}.zip\"; filename*=UTF-8''{quote(_download_name(job))}"
    headers = {"Content-Disposition": f"attachment; {names}"}
    return StreamingResponse(_zipped(folder, files), media_type="application/zip", headers=headers)


@router.get("/preview.png", response_class=FileResponse)
def download_preview(site: SiteDep, job: ReportedJob) -> FileResponse:
    """Returns the picture of the result, or of a scan that a check has stopped."""
    return FileResponse(site.folders.result(job.id) / "preview.png")


@router.get("/report.json", response_class=FileResponse)
def download_report(site: SiteDep, job: ReportedJob) -> FileResponse:
    """Returns the report of the result, or of a scan that a check has stopped."""
    return FileResponse(site.folders.result(job.id) / "report.json")


def _download_name(job: Job) -> str:
    """Return a name that tells whose exam it is, and that every file system takes."""
    parts = (job.patient_name, job.patient_id, job.study_date, job.accession)
    plain = (re.sub(r"[\W_]+", "-", part or "").encode()[:64].decode(errors="ignore").strip("-") for part in parts)
    return "_".join(["petac", *filter(None, plain), job.id[:8]]) + ".zip"


class _ZipBuffer(io.BytesIO):
    """The unsent end of a growing file.

    zipfile can seek back in it to complete a member's header, so sizes stand before the data, as Java's reader needs.
    """

    sent = 0

    def tell(self) -> int:
        return self.sent + super().tell()

    def seek(self, position: int, whence: int = 0) -> int:
        return self.sent + super().seek(position - self.sent)

    def take(self) -> bytes:
        """Return the bytes that have not been sent, and forget them."""
        data = self.getvalue()
        self.sent += len(data)
        self.truncate(super().seek(0))
        return data


def _zipped(folder: Path, files: list[Path]) -> Iterator[bytes]:
    """Yield a zip of the files. It is not compressed, since that would take longer than the whole job."""
    buffer = _ZipBuffer()
    with zipfile.ZipFile(buffer, "w") as archive:
        for file in files:
            entry = zipfile.ZipInfo.from_file(file, file.relative_to(folder).as_posix())
            archive.writestr(entry, file.read_bytes())  # `write` would copy it 8 kB at a time
            if buffer.tell() - buffer.sent >= MB:
                yield buffer.take()
    yield buffer.take()
