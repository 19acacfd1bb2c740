"""Sending a series by C-STORE."""

import socket
import sys
from collections.abc import Generator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, Association, evt
from pynetdicom.status import code_to_category

from petac_imaging.refusal import Refusal
from petac_jobs.delivery.connection import NO_ANSWER, client_context
from petac_jobs.settings.schema import Destination

ALREADY_STORED = 0x0111  # "duplicate SOP instance", from an archive that refuses a second copy
# On a busy machine pynetdicom's own thread now and then takes an answer, and the sender waits this long in vain. The
# next try goes on from that image.
ANSWER_S = 60


def _no_delay(event: evt.Event) -> None:
    connection: Any = event.assoc.dul.socket
    with suppress(OSError, AttributeError):  # the connection has been closed meanwhile
        connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if sys.platform == "linux":  # Linux forgets this option whenever something is sent
            connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


# Otherwise each image waits 40 ms, as one side holds a small write back for an acknowledgement that the other delays.
NO_DELAY: list[Any] = [(evt.EVT_CONN_OPEN, _no_delay), (evt.EVT_DATA_SENT, _no_delay)]


def send_by_cstore(
    destination: Destination, files: Sequence[Path], arrived: int, own_title: str, sop_class_uid: str
) -> Generator[int, None, None]:
    """Send the files that follow the first `arrived`, and yield how many have arrived after each."""
    association = _associate(destination, own_title, [sop_class_uid])
    try:
        for count, file in enumerate(files[arrived:], arrived + 1):
            status = association.send_c_store(file).get("Status") if association.is_established else None
            if status is None:
                raise Refusal(NO_ANSWER, "The destination did not answer for an image.")
            if status != ALREADY_STORED and code_to_category(status) not in ("Success", "Warning"):
                raise Refusal("not_delivered", f"The destination did not store an image (status 0x{status:04X}).")
            yield count
    finally:
        association.release()


def check_by_cstore(destination: Destination, own_title: str, sop_class_uids: Sequence[str]) -> str:
    """Open an association as a delivery would, store nothing, and return what that has shown. A fault is refused."""
    association = _associate(destination, own_title, sop_class_uids)
    taken = {context.abstract_syntax for context in association.accepted_contexts}
    association.release()
    if lacking := [UID(uid).name for uid in sop_class_uids if uid not in taken]:
        raise Refusal("not_delivered", f"The destination does not take {lacking[0]}. Allow it there for {own_title}.")
    return f"It takes {', '.join(UID(uid).name for uid in sop_class_uids)} from {own_title}."


def _associate(destination: Destination, own_title: str, sop_class_uids: Sequence[str]) -> Association:
    ae = AE(own_title)
    ae.connection_timeout, ae.dimse_timeout = 10, ANSWER_S
    for uid in sop_class_uids:
        ae.add_requested_context(uid, [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
    assert destination.host and destination.port and destination.ae_title
    association = ae.associate(
        destination.host,
        destination.port,
        ae_title=destination.ae_title,
        tls_args=(client_context(destination), destination.host) if destination.tls else None,
        evt_handlers=NO_DELAY,
    )
    if association.is_rejected:
        raise Refusal("not_delivered", f"The destination rejected the call. Register {own_title} there as a sender.")
    if not association.is_established:
        raise Refusal("not_delivered", "The destination could not be reached, or does not take this kind of image.")
    return association
