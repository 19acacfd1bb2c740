"""From a REST upload to jobs. What headers alone can refuse is refused now, while the sender is listening."""

import shutil
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import NamedTemporaryFile

from anyio import to_thread
from fastapi import Request
from pydantic import BaseModel, Field

from petac_imaging.dicom import Instance, Kind, Series, Supplied, choose_nac, find_series
from petac_imaging.refusal import Refusal
from petac_jobs import patients
from petac_jobs.admission import require_disk, require_place_in_queue, submit
from petac_jobs.plan import Choices, plan_for, traits_of
from petac_jobs.site import Site
from petac_jobs.store.audit import Actor
from petac_jobs.store.folders import MB
from petac_jobs.store.tables import Job, Status
from petac_models.bundles.objections import objections
from petac_service.uploads.body import (
    MAX_UPLOAD_FILES,
    Part,
    media_type,
    receive_parts,
    require_size,
    spool,
    stream_body,
)
from petac_service.uploads.options import read_options

BARE_TYPES = ("application/zip", "application/x-zip-compressed", "application/dicom", "application/octet-stream")
MAX_FIELDS, MAX_FIELD_BYTES = 100, 1000


@dataclass(frozen=True)
class Upload:
    """The files and options of one REST upload."""

    folder: Path
    files: dict[Path, str]  # each file in that folder, with the sender's name for it
    fields: dict[str, str]  # of the query and the form; a repeated field's values are joined by commas

    def name_as_sent(self, name: str) -> str:
        """Return what the sender calls a file of the spool, or an entry of a zip there."""
        path = next(path for path in (Path(name), *Path(name).parents) if path in self.files)
        return (self.files[path] + name.removeprefix(str(path))).strip("/")


@asynccontextmanager
async def received_form(request: Request, site: Site) -> AsyncIterator[Upload]:
    """Receive a form or a bare file into the spool, and remove the files at the end of the block."""
    kind, _ = media_type(request)
    if kind not in ("multipart/form-data", *BARE_TYPES):
        remedy = "Send a form with the field `files`, or a zip as application/zip."
        raise Refusal("unsupported_media_type", f"This Content-Type is not taken here. {remedy}")
    await to_thread.run_sync(_require_place, site)  # before the sender has spent minutes on the upload
    pairs = request.query_params.multi_items()
    async with spool(site) as folder:
        if kind in BARE_TYPES:
            files = {folder / "upload": ""}
            with (folder / "upload").open("wb") as file:
                await stream_body(request, site, file.write)
        else:
            parts = await receive_parts(request, site, folder)
            files = {part.path: part.filename or "" for part in parts if not _is_option(part)}
            pairs += _read_fields([part for part in parts if _is_option(part)])
        fields = {name: ",".join(value for key, value in pairs if key == name) for name, _ in pairs}
        yield Upload(folder, files, fields)


def _require_place(site: Site) -> None:
    with site.db.read() as session:
        require_place_in_queue(site, session)


def _is_option(part: Part) -> bool:
    return part.filename is None and part.field != "files"


def _read_fields(fields: list[Part]) -> list[tuple[str, str]]:
    if len(fields) > MAX_FIELDS or any(part.path.stat().st_size > MAX_FIELD_BYTES for part in fields):
        raise Refusal("bad_request", "The form's options are too many or too long. Send images in the field `files`.")
    return [(part.field, part.path.read_text(encoding="utf-8", errors="replace")) for part in fields]


class SeriesOutcome(BaseModel):
    """What became of one series of an upload: its job, or why it has none."""

    series_uid: str
    study_uid: str
    label: str
    kind: Kind
    patient_id: str
    patient_name: str
    accession: str
    study_date: str | None
    job_id: str | None = None
    earlier: Status | None = Field(None, description="The job's status, if an earlier upload of these files made it")
    code: str | None = None
    detail: str | None = None
    damaged: list[str] = Field([], description="The names of its files that are cut short or damaged")

    def refuse(self, refusal: Refusal) -> None:
        """Note why this series has no job."""
        self.code, self.detail = refusal.code, refusal.message


class UnreadFile(BaseModel):
    """A file or an archive that may hold a scan, and could not be read."""

    file: str
    code: str
    detail: str


@dataclass
class Submission:
    """What came of one upload."""

    found: list[Series]
    series: list[SeriesOutcome]  # one for each of `found`
    unread: list[UnreadFile]
    jobs: list[Job] = field(default_factory=list)
    refusal: Refusal | None = None  # set where no job came of the upload, or where it must be sent again


def submit_upload(site: Site, actor: Actor, upload: Upload) -> Submission:
    """Make a job for each NAC series of an upload that passes the checks on its headers."""
    options = read_options(upload.fields)
    choices = options.choices()
    found = find_series(upload.files, max_files=MAX_UPLOAD_FILES)
    unread = [
        UnreadFile(file=upload.name_as_sent(one.name), code=one.refusal.code, detail=one.refusal.message)
        for one in found.skipped
        if one.refusal
    ]
    done, refusals = Submission(found.series, [_outcome(series, upload) for series in found.series], unread), []
    try:
        chosen = choose_nac(found, options.series or None)
    except Refusal as refusal:
        chosen, refusals = [], [refusal]
    if len(chosen) > 1 and "supplied" in choices.options:
        remedy = "Send one, or choose it with `series`."
        raise Refusal("bad_option", f"A weight, dose or time is of one scan, and {len(chosen)} were sent. {remedy}")
    for series, outcome in zip(found.series, done.series, strict=True):
        if series not in chosen:
            why = "another series was asked for" if series.kind is Kind.NAC else f"{series.kind} ({series.reason})"
            outcome.refuse(Refusal("passed_over", f"Passed over: {why}."))
            continue
        try:
            began = time.time()
            done.jobs.append(job := _submit_series(site, actor, series, choices, upload.folder))
            outcome.job_id, outcome.earlier = job.id, Status(job.status) if job.created_at < began else None
        except Refusal as refusal:
            outcome.refuse(refusal)
            refusals.append(refusal)
    # After these two the sender is to repeat the whole upload, which adds nothing to the jobs already made.
    passing = (refusal for refusal in refusals if refusal.code in ("disk_full", "queue_full"))
    done.refusal = next(passing, None if done.jobs else refusals[0])
    return done


def _outcome(series: Series, upload: Upload) -> SeriesOutcome:
    broken = [one.file.name for one in series.instances if one.problem and one.problem.code == "truncated_file"]
    return SeriesOutcome(
        series_uid=series.uid,
        study_uid=series.study_uid,
        label=series.label,
        kind=series.kind,
        **patients.identity(max(series.instances, key=lambda one: bool(one.frames))),
        damaged=[upload.name_as_sent(name) for name in broken],
    )


def _submit_series(site: Site, actor: Actor, series: Series, choices: Choices, spool: Path) -> Job:
    series = series.supplied_with(Supplied(**choices.options.get("supplied", {})))
    if problem := series.problem():
        raise problem
    plan = plan_for(site.settings, actor.name, "rest", traits_of(series.header), choices)
    if not plan.override and (against := objections(plan.card, series.quantity.unit, series.grid, series.facts)):
        raise against[0]
    sound = [instance for instance in series.instances if instance.frames]
    unpacked_bytes = sum(instance.file.size for instance in sound if instance.file.entry)
    require_size(site, unpacked_bytes)
    require_disk(site, unpacked_bytes / MB)
    return submit(site, actor, series, [_as_own_file(instance, spool) for instance in sound], plan)


def _as_own_file(instance: Instance, spool: Path) -> Path:
    if instance.file.entry is None:
        return Path(instance.file.name)
    with instance.file.open() as packed, NamedTemporaryFile(dir=spool, delete=False) as unpacked:
        shutil.copyfileobj(packed, unpacked, MB)
    return Path(unpacked.name)
