"""Splitting a multipart body into files. Starlette reads no multipart/related, and at most 1,000 files of a form."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from fastapi import Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from petac_imaging.refusal import Refusal
from petac_jobs.site import Site
from petac_service.uploads.body import stream_body

MAX_UPLOAD_FILES = 30_000  # the gateway holds all their headers at once, at 2.5 kB each


@dataclass(frozen=True)
class Part:
    path: Path
    field: str  # its name in a form
    is_file: bool


@dataclass
class _Splitter:
    folder: Path
    parts: list[Part] = field(default_factory=list)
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
        path = self.folder / _plain_name(len(self.parts), options.get(b"filename", b"").decode("latin-1"))
        self.parts.append(Part(path, options.get(b"name", b"").decode("latin-1"), b"filename" in options))
        self.file, self.disposition = path.open("wb"), b""

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        assert self.file
        self.file.write(memoryview(data)[start:end])

    def close(self) -> None:
        if self.file:
            self.file.close()

    def on_end(self) -> None:
        self.ended = True


def _plain_name(number: int, filename: str) -> str:
    """Of the sender's name, which may be a path or a patient's, only what marks the kind of file is kept."""
    name = re.split(r"[/\\]", filename)[-1]
    suffix = re.search(r"\.[A-Za-z0-9]{1,4}\Z", name)
    return f"{'._' if name.startswith('._') else ''}{number}{suffix[0] if suffix else ''}"


def media_type(request: Request) -> tuple[str, dict[bytes, bytes]]:
    name, options = parse_options_header(request.headers.get("content-type"))
    return name.decode("latin-1").strip(), options


async def receive_parts(request: Request, site: Site, folder: Path) -> list[Part]:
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
