"""Streaming a request's body to the spool, whole or split into its parts, within the limits on size and time."""

import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import anyio
from anyio import to_thread
from fastapi import Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from petac_imaging.refusal import Refusal
from petac_jobs.admission import require_disk
from petac_jobs.site import Site
from petac_jobs.store.folders import MB, SILENCE_S

MAX_UPLOAD_FILES = 30_000  # the gateway holds all their headers at once, at 2.5 kB each
LONGEST_NAME = 300
FILES_SCHEMA = {"files": {"type": "array", "items": {"type": "string", "format": "binary"}}}  # for the API reference


@asynccontextmanager
async def spool(site: Site) -> AsyncIterator[Path]:
    """Yield a folder for a request's files, which is removed in a thread at the end of the block."""
    require_disk(site)
    stack = ExitStack()
    try:
        yield stack.enter_context(site.folders.spool())
    finally:
        with anyio.CancelScope(shield=True):
            await to_thread.run_sync(stack.close)


def require_size(site: Site, size_bytes: int) -> None:
    """Refuse with `upload_too_large` if this is more than max_upload_mb."""
    if size_bytes > site.settings.max_upload_mb * MB:
        remedy = "Send one series at a time, or have the setting `max_upload_mb` raised."
        raise Refusal("upload_too_large", f"The upload is larger than {site.settings.max_upload_mb:g} MB. {remedy}")


async def stream_body(request: Request, site: Site, write: Callable[[bytes], object]) -> None:
    """Pass the body to `write`, which is called in a thread with about a megabyte at a time."""
    announced = int(request.headers.get("content-length", 0))
    require_size(site, announced)
    require_disk(site, announced / MB)

    def checked_write(data: bytes) -> None:
        require_disk(site)
        write(data)

    deadline = time.monotonic() + site.settings.max_upload_s
    chunks, waiting, size = request.stream(), bytearray(), 0
    while chunk := await _next_chunk(chunks, min(SILENCE_S, deadline - time.monotonic())):
        size += len(chunk)
        require_size(site, size)
        waiting += chunk
        if len(waiting) >= MB:
            await to_thread.run_sync(checked_write, bytes(waiting))
            waiting.clear()
    await to_thread.run_sync(checked_write, bytes(waiting))


async def _next_chunk(chunks: AsyncIterator[bytes], patience_s: float) -> bytes:
    if patience_s > 0:
        with anyio.move_on_after(patience_s):
            return await anext(chunks, b"")
    remedy = "Send it again, or have the setting `max_upload_s` raised."
    raise Refusal("upload_timeout", f"The upload paused for {SILENCE_S} s, or took too long. {remedy}")


@dataclass(frozen=True)
class Part:
    """One part of a multipart body, as a file in the spool."""

    path: Path
    field: str  # its name in a form
    filename: str | None  # as the sender gave it. It may name a patient, so it goes only into the reply


@dataclass
class _Splitter:
    """The multipart parser's callbacks. Starlette reads no multipart/related, and at most 1,000 files."""

    folder: Path
    parts: list[Part] = field(default_factory=list)
    folders: dict[str, Path] = field(default_factory=dict)  # in the spool, by the sender's name for each
    header: bytes = b""
    disposition: bytes = b""
    file: BinaryIO | None = None
    ended: bool = False

    def on_header_text(self, data: bytes, start: int, end: int) -> None:
        self.header += data[start:end]

    def on_header_end(self) -> None:
        if self.header.lower().startswith(b"content-disposition"):
            self.disposition = self.header
        self.header = b""

    def on_headers_finished(self) -> None:
        if len(self.parts) >= MAX_UPLOAD_FILES:
            raise Refusal(
                "upload_too_large", f"The upload has over {MAX_UPLOAD_FILES:,} parts. Send one series at a time."
            )
        _, options = parse_options_header(self.disposition)
        filename = options.get(b"filename", b"").decode(errors="replace").replace("\\", "/")
        parent, _, name = filename.rpartition("/")
        path = self._folder_for(parent) / _plain_name(len(self.parts), name)
        shown = "".join(filter(str.isprintable, filename[-LONGEST_NAME:])) if b"filename" in options else None
        self.parts.append(Part(path, options.get(b"name", b"").decode("latin-1"), shown))
        self.file, self.disposition = path.open("wb"), b""

    def _folder_for(self, name: str) -> Path:
        """Keep the sender's folders apart, since a damaged file counts against the series beside it."""
        if not name:
            return self.folder
        if (key := name[-LONGEST_NAME:]) not in self.folders:
            self.folders[key] = self.folder / f"folder-{len(self.folders)}"
            self.folders[key].mkdir()
        return self.folders[key]

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        assert self.file
        self.file.write(memoryview(data)[start:end])

    def close(self) -> None:
        if self.file:
            self.file.close()

    def on_end(self) -> None:
        self.ended = True


def _plain_name(number: int, name: str) -> str:
    """Keep only what marks the kind of file, since the sender's name for it may be a patient's."""
    suffix = re.search(r"(\.[A-Za-z]{1,4}(?=\.(gz|bz2|xz|zst)\Z))?\.[A-Za-z0-9]{1,4}\Z", name)
    return f"{'._' if name.startswith('._') else ''}{number}{suffix[0] if suffix else ''}"


def media_type(request: Request) -> tuple[str, dict[bytes, bytes]]:
    """Return the request's media type and its parameters."""
    name, options = parse_options_header(request.headers.get("content-type"))
    return name.decode("latin-1").strip(), options


async def receive_parts(request: Request, site: Site, folder: Path) -> list[Part]:
    """Write each part of a multipart body to a file in `folder`."""
    if not (boundary := media_type(request)[1].get(b"boundary")):
        raise Refusal("bad_request", "The Content-Type names no boundary. Add the one that the body uses.")
    splitter = _Splitter(folder)
    try:
        parser = MultipartParser(
            boundary,
            {
                "on_header_field": splitter.on_header_text,
                "on_header_value": splitter.on_header_text,
                "on_header_end": splitter.on_header_end,
                "on_headers_finished": splitter.on_headers_finished,
                "on_part_data": splitter.on_part_data,
                "on_part_end": splitter.close,
                "on_end": splitter.on_end,
            },
        )
        await stream_body(request, site, parser.write)
    except FormParserError as error:
        raise Refusal("bad_request", f"The body is not valid multipart: {error}.") from None
    finally:
        splitter.close()
    if not splitter.ended:  # the parser itself accepts a body that stops anywhere
        raise Refusal("bad_request", "The body ends before its closing boundary. Send it again.")
    return splitter.parts
