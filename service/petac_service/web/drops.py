"""Files that are dropped on the page: jobs as POST /v1/jobs makes them, and references for their results."""

from contextlib import suppress

from anyio import to_thread
from fastapi import APIRouter, Request
from pydantic import BaseModel
from sqlalchemy import ColumnElement, select

from petac_imaging.dicom import Found, Kind, Series, choose_nac, find_series
from petac_imaging.refusal import Refusal
from petac_jobs.admission import require_disk
from petac_jobs.site import Site
from petac_jobs.store import audit
from petac_jobs.store.audit import Actor
from petac_jobs.store.folders import MB
from petac_jobs.store.tables import Job, Status
from petac_service.dependencies import ActorDep, SiteDep, VisibleJobs
from petac_service.uploads.body import require_size
from petac_service.uploads.submission import SeriesOutcome, UnreadFile, Upload, received_form, submit_upload
from petac_service.web.job_files import keep_reference
from petac_validation.pairing import references_for, why_missing

REFERENCE_KINDS = {"ac": Kind.CORRECTED, "ct": Kind.CT}

router = APIRouter(prefix="/v1")


class DropOutcome(BaseModel):
    """What became of the files that were dropped on the page."""

    series: list[SeriesOutcome]
    unread: list[UnreadFile]
    references: dict[str, str] = {}  # for the UID of each series that was kept for comparison, the id of its job
    compared: list[str] = []  # one job for each NAC that has gained a reference
    refusal: str | None = None  # only where no series and no unread file stands for it

    def of(self, series: Series) -> SeriesOutcome:
        """Return the outcome of one of the series."""
        return next(outcome for outcome in self.series if outcome.series_uid == series.uid)


@router.post("/batches")
async def take_drop(request: Request, site: SiteDep, actor: ActorDep, visible: VisibleJobs) -> DropOutcome:
    """Create jobs and keep their references. A refused series is part of a normal reply."""
    async with received_form(request, site) as upload:
        return await to_thread.run_sync(_take, site, actor, visible, upload)


def _take(site: Site, actor: Actor, visible: ColumnElement[bool], upload: Upload) -> DropOutcome:
    done = submit_upload(site, actor, upload)
    drop = DropOutcome(series=done.series, unread=done.unread)
    if done.refusal and not (done.series or done.unread):
        drop.refusal = done.refusal.message
    studies: dict[str, list[Series]] = {}
    for series in done.found:
        studies.setdefault(series.study_uid, []).append(series)
        if series.kind is not Kind.NAC:
            drop.of(series).detail = _why_not_used(series)
    for study in studies.values():
        sent = [series for series in study if series.kind is Kind.NAC]
        scans = [(nac, [job_id]) for nac in sent if (job_id := drop.of(nac).job_id)]
        scans += _earlier_scans(site, visible, study)
        for nac, job_ids in scans:
            _keep_references(site, actor, drop, study, nac, job_ids)
        if not (sent or scans):
            _refuse_exam(drop, study)
    return drop


def _why_not_used(series: Series) -> str:
    if series.kind in REFERENCE_KINDS.values():
        return "Its exam has no accepted NAC PET, so there is no result to compare with it."
    return "This is petac's own output." if series.kind is Kind.OWN else f"This is no PET or CT scan: {series.reason}."


def _earlier_scans(site: Site, visible: ColumnElement[bool], study: list[Series]) -> list[tuple[Series, list[str]]]:
    """Return each NAC of this exam that petac has and the drop lacks, with the ids of its jobs, newest first."""
    if not any(series.kind in REFERENCE_KINDS.values() for series in study):
        return []
    whole = Job.status.in_(set(Status) - {Status.RECEIVING}), ~Job.erased, Job.superseded_by.is_(None)
    others = Job.study_uid == study[0].study_uid, Job.series_uid.not_in([series.uid for series in study])
    job_ids: dict[str, list[str]] = {}
    with site.db.read() as session:
        for job in session.scalars(select(Job).where(*others, *whole, visible).order_by(Job.number.desc())):
            job_ids.setdefault(job.series_uid, []).append(job.id)
    scans = []
    for uid, ids in job_ids.items():
        with suppress(Refusal, OSError):  # the job may be erased meanwhile
            if not (nac := choose_nac(find_series([site.folders.input(ids[0])]), uid)[0]).problem():
                scans.append((nac, ids))
    return scans


def _keep_references(
    site: Site, actor: Actor, drop: DropOutcome, study: list[Series], nac: Series, job_ids: list[str]
) -> None:
    """Give the jobs of a NAC the corrected PET and the CT that fit it, and tell each of the others why it does not."""
    chosen = dict(zip(REFERENCE_KINDS, references_for(nac, study), strict=True))
    for name, kind in REFERENCE_KINDS.items():
        for other in (one for one in study if one.kind is kind and one is not chosen[name]):
            if problem := other.problem():
                drop.of(other).refuse(problem)
            elif other.patient_key != nac.patient_key:
                drop.of(other).detail = "Not compared. It is of another patient than the NAC PET."
            else:
                why = f"Another {kind} fits the NAC better." if chosen[name] else why_missing(nac, [other], kind)
                drop.of(other).detail = f"Not compared. {why}"
    if not (references := {name: series for name, series in chosen.items() if series}):
        return
    size_bytes = sum(instance.file.size for series in references.values() for instance in series.instances)
    try:
        require_size(site, size_bytes)
        require_disk(site, len(job_ids) * size_bytes / MB)
    except Refusal as refusal:
        for series in references.values():
            drop.of(series).refuse(refusal)
        return
    for job_id in job_ids:
        keep_reference(site.folders.job(job_id), references)
        with site.db.write() as session:
            audit.record(session, actor, "reference added", job_id, " ".join(references))
    drop.references |= {series.uid: job_ids[0] for series in references.values()}
    drop.compared.append(job_ids[0])


def _refuse_exam(drop: DropOutcome, study: list[Series]) -> None:
    """Put the refusal of an exam without a NAC beside the series that was most likely taken for one."""
    try:
        choose_nac(Found(study, []))
    except Refusal as refusal:
        drop.of(next((series for series in study if series.kind is Kind.CORRECTED), study[0])).refuse(refusal)
