"""The body of a REST upload: a form with files, or one bare file."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from anyio import to_thread
from fastapi import Request

from petac_imaging.refusal import Refusal
from petac_jobs.admission import require_place_in_queue
from petac_jobs.site import Site
from petac_service.uploads.body import spool, stream_body
from petac_service.uploads.multipart import Part, media_type, receive_parts

BARE_TYPES = ("application/zip", "application/x-zip-compressed", "application/dicom", "application/octet-stream")
MAX_FIELDS, MAX_FIELD_BYTES = 100, 1000


@dataclass(frozen=True)
class Upload:
    folder: Path  # holds the files and nothing else
    fields: dict[str, str]  # of the query and the form; a repeated field's values are joined by commas


@asynccontextmanager
async def received_form(request: Request, site: Site) -> AsyncIterator[Upload]:
    """The files are removed at the end of the block."""
    kind, _ = media_type(request)
    if kind not in ("multipart/form-data", *BARE_TYPES):
        remedy = "Send a form with the field `files`, or a zip as application/zip."
        raise Refusal("unsupported_media_type", f"This Content-Type is not taken here. {remedy}")
    await to_thread.run_sync(_require_place, site)  # before the sender has spent minutes on the upload
    pairs = request.query_params.multi_items()
    async with spool(site) as folder:
        if kind in BARE_TYPES:
            with (folder / "upload").open("wb") as file:
                await stream_body(request, site, file.write)
        else:
            pairs += _take_fields(await receive_parts(request, site, folder))
        yield Upload(folder, {name: ",".join(value for key, value in pairs if key == name) for name, _ in pairs})


def _require_place(site: Site) -> None:
    with site.db.read() as session:
        require_place_in_queue(site, session)


def _take_fields(parts: list[Part]) -> list[tuple[str, str]]:
    fields = [part for part in parts if not part.is_file and part.field != "files"]
    if len(fields) > MAX_FIELDS or any(part.path.stat().st_size > MAX_FIELD_BYTES for part in fields):
        raise Refusal("bad_request", "The form's options are too many or too long. Send images in the field `files`.")
    pairs = [(part.field, part.path.read_text(encoding="utf-8", errors="replace")) for part in fields]
    for part in fields:
        part.path.unlink()
    return pairs
