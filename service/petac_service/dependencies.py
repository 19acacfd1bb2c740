"""What routes ask FastAPI for."""

from typing import Annotated

from fastapi import Depends, Request

from petac_imaging.refusal import Refusal
from petac_jobs.control import find_job, require_images
from petac_jobs.site import Site
from petac_jobs.store import audit
from petac_jobs.store.audit import Actor
from petac_jobs.store.tables import Job, Status


async def _site(request: Request) -> Site:
    return request.app.state.site


async def _actor(request: Request) -> Actor:
    return request.state.actor


SiteDep = Annotated[Site, Depends(_site)]
ActorDep = Annotated[Actor, Depends(_actor)]


def read_job(site: SiteDep, job_id: str) -> Job:
    with site.db.read() as session:
        return find_job(session, job_id)


def note_fetch(site: Site, actor: Actor, job: Job) -> None:
    with site.db.write() as session:
        audit.record_once(session, actor, "fetched", job.id)


def _finished_job(site: SiteDep, actor: ActorDep, job_id: str) -> Job:
    job = read_job(site, job_id)
    require_images(job)
    if job.status != Status.SUCCEEDED:
        raise Refusal("job_not_finished", f"This job is {job.status}, so it has no result.")
    note_fetch(site, actor, job)
    return job


FinishedJob = Annotated[Job, Depends(_finished_job)]
"""A job whose result may be read. Asking for it is entered in the audit log."""
