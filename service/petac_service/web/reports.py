"""Comparing jobs with the references that came with them."""

from pathlib import Path
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse

from petac_imaging.refusal import Refusal
from petac_jobs.site import Site
from petac_jobs.store.audit import Actor
from petac_jobs.store.tables import Job, Status
from petac_service.dependencies import ActorDep, SiteDep, note_fetch, read_job
from petac_service.web.kept import RECORD, sources_of
from petac_service.web.making import in_child

JobIds = Annotated[list[str], Query(alias="job", min_length=1, max_length=500)]
# The report is one file with its styles and pictures inside. It runs no script, and only our page may frame it.
POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'; sandbox"

router = APIRouter(prefix="/v1/comparisons")


@router.get("")
def list_comparable(site: SiteDep, job_ids: JobIds) -> dict[str, list[str]]:
    """Those of the jobs that have a reference."""
    return {"jobs": [one for one in job_ids if one.isalnum() and sources_of(site.folders, one).reference]}


@router.post("/{job_id}")
async def measure_job(site: SiteDep, actor: ActorDep, job_id: str) -> dict[str, str | None]:
    """The slow part of a report, one job at a time, so that the page can show its progress."""
    record = await _record(site, actor, await to_thread.run_sync(read_job, site, job_id))
    return {"left_out": record if isinstance(record, str) else None}


@router.get("/report.html")
async def validation_report(site: SiteDep, actor: ActorDep, job_ids: JobIds) -> HTMLResponse:
    jobs = [await to_thread.run_sync(read_job, site, job_id) for job_id in dict.fromkeys(job_ids)]
    if len({job.model_sha256 for job in jobs}) > 1:
        raise Refusal("several_models", "These jobs ran on different models. Choose the jobs of one model.")
    if len({job.series_uid for job in jobs}) < len(jobs):
        raise Refusal("scan_repeated", "Two of these jobs are of the same scan, which would count twice. Choose one.")
    outcomes = {_name(job): await _record(site, actor, job) for job in jobs}
    left_out = {name: reason for name, reason in outcomes.items() if isinstance(reason, str)}
    records = [path for path in outcomes.values() if isinstance(path, Path)]
    if not records:
        raise Refusal("nothing_to_compare", f"No job could be compared. {next(iter(left_out.values()))}")
    page = await in_child("validation.report_page", records, jobs[0].model_name, jobs[0].model_sha256, left_out)
    return HTMLResponse(page, headers={"Content-Security-Policy": POLICY})


async def _record(site: Site, actor: Actor, job: Job) -> Path | str:
    """Where the job's figures lie, or why it has none."""
    sources = sources_of(site.folders, job.id)
    if job.erased or job.status != Status.SUCCEEDED:
        return job.error_detail or f"The job is {'erased' if job.erased else job.status}."
    if sources.reference is None:
        return "It came without its CT-corrected PET or CT. Drop the whole exam on the page."
    await to_thread.run_sync(note_fetch, site, actor, job)
    try:
        if not (sources.reference / RECORD).is_file():
            await in_child("validation.write_record", sources, _name(job), job.report)
    except Refusal as refusal:
        return refusal.message
    return sources.reference / RECORD


def _name(job: Job) -> str:
    return f"job {job.id[:8]}"
