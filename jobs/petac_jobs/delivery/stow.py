"""Sending a series by STOW-RS (PS3.18 10.5)."""

import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path

import httpx

from petac_imaging.refusal import Refusal
from petac_jobs.delivery.tls import client_context
from petac_jobs.settings.routing import Destination

FAILED_SOP_SEQUENCE, REFERENCED_SOP_SEQUENCE = "00081198", "00081199"


def multipart_related(files: Iterable[Path], part_type: str = "application/dicom") -> tuple[str, Iterator[bytes]]:
    """The Content-Type and the body, which holds one file in memory at a time."""
    boundary = secrets.token_hex(16)

    def body() -> Iterator[bytes]:
        for file in files:
            yield f"--{boundary}\r\nContent-Type: {part_type}\r\n\r\n".encode() + file.read_bytes() + b"\r\n"
        yield f"--{boundary}--\r\n".encode()

    return f'multipart/related; type="application/dicom"; boundary={boundary}', body()


def send_by_stow(destination: Destination, files: Iterable[Path]) -> None:
    content_type, body = multipart_related(files)
    headers = {"Content-Type": content_type, "Accept": "application/dicom+json"}
    if destination.token:
        headers["Authorization"] = f"Bearer {destination.token}"
    try:
        # No proxy from the environment and no redirect: images go where the settings say, or nowhere.
        reply = httpx.post(
            f"{destination.url}/studies",
            content=body,
            headers=headers,
            auth=(destination.username, destination.password or "") if destination.username else None,
            verify=client_context(destination),
            trust_env=False,
            timeout=httpx.Timeout(300, connect=10),
        )
    except httpx.TransportError as error:
        raise Refusal("not_delivered", f"The destination could not be reached: {error!r}.") from None
    if not _all_stored(reply):
        raise Refusal("not_delivered", f"The destination did not confirm every image (HTTP {reply.status_code}).")


def _all_stored(reply: httpx.Response) -> bool:
    """A status alone proves nothing: a sign-in page answers 200, and 202 may mean warnings or failures."""
    if reply.status_code not in (200, 202):
        return False
    if "json" not in reply.headers.get("Content-Type", ""):
        unlisted = reply.status_code == 200 and not reply.content
        return unlisted or (REFERENCED_SOP_SEQUENCE in reply.text and FAILED_SOP_SEQUENCE not in reply.text)
    answer = reply.json()
    answer = answer[0] if isinstance(answer, list) else answer
    stored, failed = (answer.get(tag, {}).get("Value") for tag in (REFERENCED_SOP_SEQUENCE, FAILED_SOP_SEQUENCE))
    return bool(stored and not failed)
