"""Sending a series by C-STORE."""

import socket
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, Association, evt
from pynetdicom.status import code_to_category

from petac_imaging.refusal import Refusal
from petac_jobs.delivery.tls import client_context
from petac_jobs.settings.routing import Destination


def _no_delay(event: evt.Event) -> None:
    connection: Any = event.assoc.dul.socket
    connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if sys.platform == "linux":  # which forgets this whenever something is sent
        connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


# Otherwise each image waits 40 ms, as one side holds a small write back for an acknowledgement that the other delays.
NO_DELAY: list[Any] = [(evt.EVT_CONN_OPEN, _no_delay), (evt.EVT_DATA_SENT, _no_delay)]


def _keep_answers_for_the_sender(association: Association) -> None:
    """On a busy machine pynetdicom's reactor thread, which polls for requests, now and then takes the answer that the
    sender is blocked on, and the sender times out. No requests come to a sender, so the reactor is given nothing."""
    dimse: Any = association.dimse
    take = dimse.get_msg
    dimse.get_msg = lambda block=False: take(block=True) if block else (None, None)


def send_by_cstore(destination: Destination, own_title: str, sop_class_uid: str, files: Iterable[Path]) -> None:
    ae = AE(own_title)
    ae.connection_timeout, ae.dimse_timeout = 10, 120
    ae.add_requested_context(sop_class_uid, [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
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
    _keep_answers_for_the_sender(association)
    try:
        for file in files:
            status = association.send_c_store(file).get("Status")
            if status is None or code_to_category(status) not in ("Success", "Warning"):
                answer = "no answer" if status is None else f"status 0x{status:04X}"
                raise Refusal("not_delivered", f"The destination did not store an image ({answer}).")
    finally:
        association.release()
