"""Sending a series by STOW-RS (PS3.18 10.5)."""

import re
import secrets
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import httpx

from petac_imaging.refusal import Refusal
from petac_jobs.delivery.connection import NO_ANSWER, client_context
from petac_jobs.settings.schema import Destination

IMAGES_PER_REQUEST = 32  # a delivery can stop, and knows how many images have arrived, after each request
STORED, FAILED, OTHER_FAILURES, REASON = "00081199", "00081198", "0008119A", "00081197"
# The archive has that instance already: DICOM's "duplicate SOP instance", and Microsoft's code for it.
ALREADY_STORED = (0x0111, 45070)
Answer = dict[str, list[Any]]  # for each sequence, the failure reason of each item


def multipart_related(files: Iterable[Path], part_type: str = "application/dicom") -> tuple[str, Iterator[bytes]]:
    """Return the Content-Type and the body, which holds one file in memory at a time."""
    boundary = secrets.token_hex(16)

    def body() -> Iterator[bytes]:
        for file in files:
            yield f"--{boundary}\r\nContent-Type: {part_type}\r\n\r\n".encode() + file.read_bytes() + b"\r\n"
        yield f"--{boundary}--\r\n".encode()

    return f'multipart/related; type="application/dicom"; boundary={boundary}', body()


def send_by_stow(destination: Destination, files: Sequence[Path], arrived: int) -> Generator[int, None, None]:
    """Send the files that follow the first `arrived`, and yield how many have arrived after each request."""
    with _client(destination) as client:
        # A request that was stored in part is sent again whole.
        for first in range(arrived - arrived % IMAGES_PER_REQUEST, len(files), IMAGES_PER_REQUEST):
            some = files[first : first + IMAGES_PER_REQUEST]
            reply = _post(client, destination, some)
            confirmed = _confirmed(reply, len(some))
            yield first + confirmed
            if confirmed < len(some):
                raise Refusal(
                    "not_delivered", f"The destination did not confirm every image (HTTP {reply.status_code})."
                )


def check_by_stow(destination: Destination) -> str:
    """Make a request without images, and return what the answer has shown. A fault is refused."""
    with _client(destination) as client:
        reply = _post(client, destination, [])
    status = reply.status_code
    if status in (401, 403):
        remedy = "Correct its token, or its username and password"
    elif status < 500 and (status not in (200, 202, 204, 400, 409) or "html" in reply.headers.get("Content-Type", "")):
        remedy = "That is no answer of a DICOMweb archive. Correct its url"
    elif status >= 500:
        remedy = "See its log. Some archives fail only on a request without images"
    else:  # whether a request without images is an error, archives disagree
        return f"It answers STOW-RS (HTTP {status} to a request without images)."
    raise Refusal("not_delivered", f"The destination answered HTTP {status}. {remedy}.")


def _client(destination: Destination) -> httpx.Client:
    headers = {"Accept": "application/dicom+json"}
    if destination.token:
        headers["Authorization"] = f"Bearer {destination.token}"
    # No proxy from the environment and no redirect: images go where the settings say, or nowhere.
    return httpx.Client(
        headers=headers,
        auth=(destination.username, destination.password or "") if destination.username else None,
        verify=client_context(destination),
        trust_env=False,
        timeout=httpx.Timeout(300, connect=10),
    )


def _post(client: httpx.Client, destination: Destination, files: Sequence[Path]) -> httpx.Response:
    content_type, body = multipart_related(files)
    try:
        return client.post(f"{destination.url}/studies", content=body, headers={"Content-Type": content_type})
    except (httpx.ConnectError, httpx.ConnectTimeout) as error:
        raise Refusal("not_delivered", f"The destination could not be reached: {error!r}.") from None
    except httpx.TransportError as error:
        raise Refusal(NO_ANSWER, f"The destination did not answer: {error!r}.") from None


def _confirmed(reply: httpx.Response, sent: int) -> int:
    """Return how many images the archive has. The status proves nothing: a sign-in page answers 200 too."""
    if reply.status_code == 200 and not reply.content:
        return sent
    if reply.status_code not in (200, 202, 409):
        return 0
    try:
        answer = _from_json(reply.json()) if "json" in reply.headers.get("Content-Type", "") else _from_xml(reply.text)
    except (ValueError, LookupError, AttributeError, TypeError, ElementTree.ParseError):
        return 0
    known = sum(reason in ALREADY_STORED for reason in answer[FAILED])
    confirmed = len(answer[STORED]) + known
    return min(confirmed, sent - 1 if answer[OTHER_FAILURES] or len(answer[FAILED]) > known else sent)


def _from_json(content: Any) -> Answer:
    content = content[0] if isinstance(content, list) else content
    items = {tag: content.get(tag, {}).get("Value") or [] for tag in (STORED, FAILED, OTHER_FAILURES)}
    return {tag: [int(item.get(REASON, {}).get("Value", [0])[0]) for item in items[tag]] for tag in items}


def _from_xml(text: str) -> Answer:
    # An archive may wrap the document in a multipart body.
    document = re.search(r"<NativeDicomModel.*</NativeDicomModel>", text, re.DOTALL)
    root = ElementTree.fromstring(document[0] if document else "")
    sequences = {element.get("tag", "").upper(): element for element in root}
    items = {tag: list(sequences.get(tag, ())) for tag in (STORED, FAILED, OTHER_FAILURES)}
    return {tag: [int(item.findtext(f"*[@tag='{REASON}']/{{*}}Value") or 0) for item in items[tag]] for tag in items}
