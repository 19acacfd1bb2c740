"""Whatever was dropped on the page: its jobs, and the references that came with them."""

from anyio import to_thread
from fastapi import APIRouter, Request
from pydantic import BaseModel

from petac_imaging.dicom import Kind, Series
from petac_jobs.admission import require_disk
from petac_jobs.site import Site
from petac_jobs.store.audit import Actor
from petac_jobs.store.folders import MB
from petac_service.dependencies import ActorDep, SiteDep
from petac_service.uploads.body import require_size
from petac_service.uploads.form import Upload, received_form
from petac_service.uploads.submission import SeriesOutcome, submit_upload
from petac_service.web.kept import keep_reference
from petac_validation.pairing import references_for, why_missing

router = APIRouter()


class Batch(BaseModel):
    series: list[SeriesOutcome]
    references: list[str] = []  # the UIDs of the series that were kept for comparison
    compared: list[str] = []  # the jobs that they were kept for
    refusal: str | None  # set only where no job came of the upload


@router.post("/v1/batches")
async def create_batch(request: Request, site: SiteDep, actor: ActorDep) -> Batch:
    """As POST /v1/jobs, but each NAC's CT-corrected twin is kept, and refused series are part of a normal reply."""
    async with received_form(request, site) as upload:
        return await to_thread.run_sync(_submit, site, actor, upload)


def _submit(site: Site, actor: Actor, upload: Upload) -> Batch:
    done = submit_upload(site, actor, upload)
    batch = Batch(series=done.series, refusal=done.refusal.message if done.refusal else None)
    outcomes = {outcome.series_uid: outcome for outcome in done.series}
    for series in done.found:
        if (job_id := outcomes[series.uid].job_id) and (twins := _twins(series, done.found, outcomes)):
            size_bytes = sum(instance.file.size for twin in twins.values() for instance in twin.instances)
            require_size(site, size_bytes)
            require_disk(site, size_bytes / MB)
            keep_reference(site.folders.job(job_id), twins)
            batch.references += [twin.uid for twin in twins.values()]
            batch.compared.append(job_id)
    return batch


def _twins(nac: Series, found: list[Series], outcomes: dict[str, SeriesOutcome]) -> dict[str, Series]:
    """A corrected PET or a CT of the same study that is of no use has the reason put in its outcome."""
    ac, ct = references_for(nac, found)
    missing = [kind for kind, twin in ((Kind.CORRECTED, ac), (Kind.CT, ct)) if twin is None]
    for other in found:
        if other.study_uid == nac.study_uid and other.kind in missing:
            outcomes[other.uid].detail = f"Not compared. {why_missing(nac, [other], other.kind)}"
    return {name: twin for name, twin in (("ac", ac), ("ct", ct)) if twin}
