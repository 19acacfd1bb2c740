"""The routes that only the page uses: the viewer's volumes, and comparison with references."""

from importlib import import_module
from typing import Annotated, Any, Literal

from anyio import CapacityLimiter, to_process, to_thread
from fastapi import APIRouter, Query
from fastapi.responses import FileResponse, HTMLResponse
from pydantic import BaseModel, NonNegativeInt

from petac_imaging.refusal import Refusal
from petac_jobs.site import Site
from petac_jobs.store.audit import Actor
from petac_jobs.store.tables import Job, Status
from petac_service.dependencies import ActorDep, FinishedJob, SiteDep, images_gone, is_on_disk, note_fetch, read_job
from petac_service.web.job_files import JobFiles, job_files, latest_reference
from petac_validation.records import FORMAT_VERSION, ScanRecord

LayerName = Literal["nac", "sct", "ac", "reference_ac", "reference_ct", "difference_ac", "difference_ct"]
SERIES = ("nac", "sct", "ac")
JobIds = Annotated[list[str], Query(alias="job", min_length=1, max_length=500)]
# The report is one file with its styles and pictures inside. It runs no script, and only our page may frame it.
REPORT_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'; "
    "sandbox allow-same-origin allow-top-navigation-by-user-activation"  # the page reads it, and its links open jobs
)
_ONE_AT_A_TIME = CapacityLimiter(1)

router = APIRouter(prefix="/v1")


class LayerListing(BaseModel):
    """The layers that the viewer may ask for."""

    layers: list[str]
    version: str  # to be sent with each request, so that no view mixes two results or two references


class _LayerResponse(FileResponse):
    chunk_size = 2**20  # each chunk is a trip to a thread, and a layer has tens of megabytes


@router.get("/jobs/{job_id}/layers")
def list_layers(site: SiteDep, job: FinishedJob) -> LayerListing:
    """List the viewer's layers, without reading any image."""
    files = job_files(site.folders, job)
    return LayerListing(layers=_layer_names(files), version=files.version)


@router.get("/jobs/{job_id}/layers/{name}.nii")
async def download_layer(
    site: SiteDep, job: FinishedJob, name: LayerName, frame: NonNegativeInt | None = None, version: str | None = None
) -> FileResponse:
    """Serve one of the layers that `list_layers` named, which is written at the first request."""
    files = job_files(site.folders, job)
    if name not in _layer_names(files) or version not in (None, files.version):
        raise Refusal("not_found", "The job has no such image, or a newer one has replaced it. Reload the page.")
    path = files.layer(name, frame) if name in SERIES else files.comparison / f"{name}.nii"
    try:
        if name in SERIES and not path.is_file():
            await _in_child("write_series_layer", files.series(name), frame, path, module="layers")
        elif not path.is_file():
            await _in_child("write_comparison", files)
    except FileNotFoundError as error:  # the job was deleted meanwhile
        raise images_gone() from error
    return _LayerResponse(path, media_type="application/octet-stream")


@router.get("/comparisons")
def list_comparable(site: SiteDep, job_ids: JobIds) -> dict[str, list[str]]:
    """Return those of the jobs that have a reference."""
    return {"jobs": [one for one in job_ids if one.isalnum() and latest_reference(site.folders, one)]}


@router.post("/comparisons/{job_id}")
async def measure_job(site: SiteDep, actor: ActorDep, job_id: str) -> dict[str, str | None]:
    """Measure one job against its reference. This is the slow part of a report, and the page shows its progress."""
    record = await _record(site, actor, await to_thread.run_sync(read_job, site, job_id))
    return {"left_out": record if isinstance(record, str) else None}


@router.get("/comparisons/report.html")
async def validation_report(site: SiteDep, actor: ActorDep, job_ids: JobIds) -> HTMLResponse:
    """Return the report that `petac evaluate` writes, for these jobs."""
    jobs = [await to_thread.run_sync(read_job, site, job_id) for job_id in dict.fromkeys(job_ids)]
    if len({job.model_sha256 for job in jobs}) > 1:
        raise Refusal("several_models", "These jobs ran on different models. Choose the jobs of one model.")
    if len({job.series_uid for job in jobs}) < len(jobs):
        raise Refusal("scan_repeated", "Two of these jobs are of the same scan, which would count twice. Choose one.")
    outcomes = {_name(job): await _record(site, actor, job) for job in jobs}
    left_out = {name: reason for name, reason in outcomes.items() if isinstance(reason, str)}
    records = [record for record in outcomes.values() if isinstance(record, ScanRecord)]
    if not records:
        raise Refusal("nothing_to_compare", f"No job could be compared. {next(iter(left_out.values()))}")
    links = {_name(job): f"/#/jobs/{job.id}" for job in jobs if not job.erased}
    page = await _in_child("report_page", records, jobs[0].model_name, jobs[0].model_sha256, left_out, links)
    return HTMLResponse(page, headers={"Content-Security-Policy": REPORT_POLICY})


async def _record(site: Site, actor: Actor, job: Job) -> ScanRecord | str:
    """Return the job's figures, or the reason why it has none. A job that a check has stopped has only its checks."""
    if job.erased or not (job.status == Status.SUCCEEDED or (job.status == Status.FAILED and "stopped" in job.report)):
        return job.error_detail or f"The job is {'erased' if job.erased else job.status}."
    gone = "The job's images are no longer there. Drop the whole exam on the page again."
    if not is_on_disk(site, job):
        return gone
    files = job_files(site.folders, job)
    if files.reference is None:
        return "It came without its CT-corrected PET or CT. Drop the whole exam on the page."
    await to_thread.run_sync(note_fetch, site, actor, job)
    try:
        if stored := await to_thread.run_sync(_stored_record, files):
            return stored
        return await _in_child("write_record", files, _name(job), job.report)
    except Refusal as refusal:
        return refusal.message
    except FileNotFoundError:  # the job was deleted meanwhile
        return gone


def _stored_record(files: JobFiles) -> ScanRecord | None:
    """Return what an earlier request measured, unless an older release did, whose record lacks some figures."""
    if not files.record.is_file():
        return None
    record = ScanRecord.model_validate_json(files.record.read_bytes())
    return record if record.format_version == FORMAT_VERSION else None


def _name(job: Job) -> str:
    return f"job {job.id[:8]}"


def _layer_names(files: JobFiles) -> list[str]:
    names = [name for name in SERIES if files.series(name).is_dir()]
    for ours, theirs in (("ac", "ac"), ("sct", "ct")):
        if ours in names and files.reference and (files.reference / theirs).is_dir():
            names += [f"reference_{theirs}", f"difference_{theirs}"]
    return names


async def start_child() -> None:
    """Have the child process load the viewer's libraries, which takes several times as long as writing a layer."""
    if _ONE_AT_A_TIME.available_tokens:  # otherwise it is running
        await to_process.run_sync(_load, "layers", limiter=_ONE_AT_A_TIME)


async def _in_child(function: str, *arguments: object, module: str = "derived_files") -> Any:
    """Call a function of `module` in a child process, so that whole volumes never slow or swell the gateway."""
    return await to_process.run_sync(_call, module, function, arguments, limiter=_ONE_AT_A_TIME)


def _load(module: str) -> None:
    import_module(f"{__package__}.{module}")


def _call(module: str, function: str, arguments: tuple[object, ...]) -> object:
    return getattr(import_module(f"{__package__}.{module}"), function)(*arguments)  # only the child loads it
