"""The dependencies that FastAPI gives to routes: the site, who is asking, and the job that a URL names."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Annotated

from fastapi import Depends, Request
from sqlalchemy import ColumnElement
from sqlalchemy.exc import OperationalError

from petac_imaging.refusal import Refusal
from petac_jobs.control import find_job, require_images
from petac_jobs.site import Site
from petac_jobs.store import audit
from petac_jobs.store.audit import Actor
from petac_jobs.store.tables import Job, Status
from petac_service.access.roles import visible_jobs

JOBS_NAMED = 25  # in the audit entry of a search


async def _site(request: Request) -> Site:
    return request.app.state.site


async def _actor(request: Request) -> Actor:
    return request.state.actor


async def _visible(request: Request) -> ColumnElement[bool]:
    return visible_jobs(request.state.holder.name, request.state.holder.role)


SiteDep = Annotated[Site, Depends(_site)]
ActorDep = Annotated[Actor, Depends(_actor)]
VisibleJobs = Annotated[ColumnElement[bool], Depends(_visible)]
"""The condition for the jobs that the request's token sees. Every search must apply it."""


def read_job(site: SiteDep, job_id: str) -> Job:
    """Return the job with this id, or refuse with `job_not_found`."""
    with site.db.read() as session:
        return find_job(session, job_id)


def note_fetch(site: Site, actor: Actor, job: Job) -> None:
    """Enter in the audit log that `actor` has fetched this job's images."""
    with site.db.write() as session:
        audit.record_once(session, actor, "fetched", job.id)


def note_view(site: Site, actor: Actor, job: Job) -> None:
    """Enter in the audit log that `actor` has looked at this job's record."""
    _note_reading(site, actor, "viewed", job.id, "")


def note_search(site: Site, actor: Actor, via: str, keys: Iterable[str], job_ids: Sequence[str]) -> None:
    """Enter a search in the audit log: by which keys, and which jobs it showed, but never what it looked for."""
    ids = list(dict.fromkeys(job_ids))
    more = f" and {len(ids) - JOBS_NAMED} more" if ids[JOBS_NAMED:] else ""
    found = f"found {' '.join(ids[:JOBS_NAMED]) or 'nothing'}{more}"
    _note_reading(site, actor, "searched", None, f"{via}, by {' '.join(sorted(keys)) or 'no key'}, {found}")


def _note_reading(site: Site, actor: Actor, action: str, job_id: str | None, detail: str) -> None:
    with site.db.read() as session:  # a page that polls must not take the write lock each time
        if audit.is_recent(session, actor, action, job_id, detail):
            return
    # On a full disk the entry reaches only the log, since an administrator must still find the jobs to delete.
    with suppress(OperationalError), site.db.write() as session:
        audit.record_once(session, actor, action, job_id, detail)


def is_on_disk(site: Site, job: Job) -> bool:
    """Return whether the files of a job's result exist. A job table that was restored without `jobs/` has none."""
    return (site.folders.result(job.id) / "report.json").is_file()


def _reported_job(site: SiteDep, actor: ActorDep, job_id: str) -> Job:
    job = read_job(site, job_id)
    stopped_by_a_check = job.status == Status.FAILED and "stopped" in job.report
    return _fetched(site, actor, job, has_files=job.status == Status.SUCCEEDED or stopped_by_a_check)


def _finished_job(site: SiteDep, actor: ActorDep, job_id: str) -> Job:
    job = read_job(site, job_id)
    return _fetched(site, actor, job, has_files=job.status == Status.SUCCEEDED)


def _fetched(site: Site, actor: Actor, job: Job, has_files: bool) -> Job:
    require_images(job)
    if not has_files:
        raise Refusal("job_not_finished", f"This job is {job.status}, so it has no result.")
    if not is_on_disk(site, job):
        raise images_gone()
    note_fetch(site, actor, job)
    return job


def images_gone() -> Refusal:
    """Return the refusal for a result that the job table lists and petac no longer serves."""
    return Refusal("job_erased", "The images of this result are no longer kept. Send the series again.")


FinishedJob = Annotated[Job, Depends(_finished_job)]
"""A job whose result may be read. Asking for it is entered in the audit log."""
ReportedJob = Annotated[Job, Depends(_reported_job)]
"""The same, or a job that a check has stopped, which has a report and a picture but no series."""
