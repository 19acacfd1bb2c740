"""Streaming a request's body to the spool, within the limits on size, time and disk space."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import anyio
from anyio import to_thread
from fastapi import Request

from petac_imaging.refusal import Refusal
from petac_jobs.admission import require_disk
from petac_jobs.site import Site
from petac_jobs.store.folders import MB, SILENCE_S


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
        limit = f"{site.settings.max_upload_mb:g} MB (max_upload_mb)"
        raise Refusal("upload_too_large", f"The upload is larger than {limit}. Send one series at a time.")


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
    raise Refusal("upload_timeout", f"The upload paused for {SILENCE_S} s, or outlasted max_upload_s. Send it again.")
