"""/v1/jobs: sending a scan, following its job, and stopping or repeating it."""

import time
from typing import Annotated

import anyio
from anyio import to_thread
from fastapi import APIRouter, Query, Request
from fastapi.encoders import jsonable_encoder
from fastapi.responses import JSONResponse
from sqlalchemy import bindparam, select

from petac_jobs import control
from petac_jobs.site import Site
from petac_jobs.store.tables import UNFINISHED, Job
from petac_service.dependencies import ActorDep, SiteDep, VisibleJobs, note_search, note_view, read_job
from petac_service.problems import problem
from petac_service.rest.paging import page
from petac_service.rest.search import JobFilters, JobSearch
from petac_service.rest.views import JobView, View, job_views
from petac_service.uploads.options import FORM_SCHEMA
from petac_service.uploads.submission import SeriesOutcome, UnreadFile, received_form, submit_upload

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

POLL_S, LONGEST_WAIT_S = 0.02, 600
_STATUS = select(Job.status).filter_by(id=bindparam("id"))


class JobList(View):
    """One page of jobs."""

    jobs: list[JobView]
    next: int | None


class Retried(View):
    """The ids of the jobs that were retried."""

    retried: list[str]


class Accepted(JobView):
    """The first job of an upload, what became of each series in it, and the files that could not be read."""

    series: list[SeriesOutcome]
    unread: list[UnreadFile]


@router.post("", status_code=202, response_model=Accepted, openapi_extra=FORM_SCHEMA)
async def create_job(request: Request, site: SiteDep, actor: ActorDep) -> JSONResponse:
    """Makes one job for each NAC series sent. The reply is the first of them, with what became of every series."""
    async with received_form(request, site) as upload:
        done = await to_thread.run_sync(submit_upload, site, actor, upload)
    account = jsonable_encoder({"series": done.series, "unread": done.unread})
    if done.refusal:
        return problem(done.refusal, **account)
    [view] = await to_thread.run_sync(job_views, site, done.jobs[:1])
    body = view.model_dump(mode="json") | account
    return JSONResponse(body, 202, headers={"Location": f"{router.prefix}/{done.jobs[0].id}"})


@router.get("")
def list_jobs(site: SiteDep, actor: ActorDep, visible: VisibleJobs, search: Annotated[JobSearch, Query()]) -> JobList:
    """Lists the jobs that meet every filter, newest first."""
    conditions = search.conditions()
    jobs, following = page(site, Job, search.limit, search.before, visible, *conditions.values())
    note_search(site, actor, "rest", conditions, [job.id for job in jobs])
    return JobList(jobs=job_views(site, jobs), next=following)


@router.post("/retry-held")
def retry_held_jobs(site: SiteDep, actor: ActorDep, filters: Annotated[JobFilters, Query()]) -> Retried:
    """Retries every job that has a held delivery and meets the filters."""
    return Retried(retried=control.retry_held(site, actor, *filters.conditions().values()))


@router.get("/{job_id}")
async def get_job(site: SiteDep, actor: ActorDep, job_id: str, wait: Annotated[float, Query(ge=0)] = 0) -> JobView:
    """Returns a job. With `wait`, it answers as soon as the job has ended, or after that many seconds."""
    started = time.monotonic()
    job = await to_thread.run_sync(read_job, site, job_id)
    await to_thread.run_sync(note_view, site, actor, job)
    while job.status in UNFINISHED and (waited_s := time.monotonic() - started) < min(wait, LONGEST_WAIT_S):
        await anyio.sleep(min(POLL_S + waited_s / 100, 0.5))
        if await to_thread.run_sync(_has_ended, site, job_id):
            break
    if wait:
        job = await to_thread.run_sync(read_job, site, job_id)
    return (await to_thread.run_sync(job_views, site, [job]))[0]


def _has_ended(site: Site, job_id: str) -> bool:
    """This is asked fifty times a second beside the worker, so it loads no row."""
    with site.db.engine.connect() as connection:
        return connection.scalar(_STATUS, {"id": job_id}) not in UNFINISHED


@router.post("/{job_id}/cancel")
def cancel_job(site: SiteDep, actor: ActorDep, job_id: str) -> JobView:
    """Stops the job and whatever it has not delivered. The images stay."""
    return job_views(site, [control.cancel(site, actor, job_id)])[0]


@router.post("/{job_id}/retry")
def retry_job(site: SiteDep, actor: ActorDep, job_id: str) -> JobView:
    """Runs a failed or cancelled job again. For a job that succeeded, tries what it has not delivered at once."""
    return job_views(site, [control.retry(site, actor, job_id)])[0]


@router.delete("/{job_id}", status_code=204)
def delete_job(site: SiteDep, actor: ActorDep, job_id: str) -> None:
    """Cancels the job, and erases its images and those of the jobs that it supersedes. A bare record stays."""
    control.delete(site, actor, job_id)
