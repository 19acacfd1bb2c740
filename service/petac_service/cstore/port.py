"""The DICOM port: pynetdicom's server, with limits on who may connect, how many, and for how long in silence."""

import logging
import socket
import ssl
import sys
import time
from contextlib import ExitStack
from ipaddress import ip_address
from threading import Semaphore, Thread
from typing import Any

from pynetdicom import AE, _config, evt
from pynetdicom.pdu_items import PDU_ITEM_TYPES, PDUItem
from pynetdicom.transport import ThreadedAssociationServer

from petac_imaging.dicom.writing.files import IMPLEMENTATION_UID
from petac_jobs.delivery.cstore import NO_DELAY
from petac_jobs.logs import describe, log
from petac_jobs.site import Site
from petac_jobs.store.folders import MB, SILENCE_S
from petac_service.cstore.association import VERIFICATION, IncomingAssociation

MOST_ASSOCIATIONS = 64
MOST_CONNECTIONS = 2 * MOST_ASSOCIATIONS  # with those that have not asked for an association yet
REQUEST_S = 15.0  # a caller has this long for the TLS handshake, and again for its association request
WARNING_INTERVAL_S = 10.0
_validate_title = _config.VALIDATORS["AE"]


def start_dicom_port(site: Site, tls: ssl.SSLContext | None) -> "DicomServer":
    """Listen on the DICOM port in a thread of its own, and return the server."""
    _configure_pynetdicom()
    ae = AE(site.settings.dicom.ae_title)
    ae.add_supported_context(VERIFICATION)
    ae.implementation_class_uid, ae.implementation_version_name = IMPLEMENTATION_UID, None
    ae.maximum_associations, ae.maximum_pdu_size = MOST_ASSOCIATIONS, MB
    ae.acse_timeout, ae.network_timeout = REQUEST_S, SILENCE_S
    address = site.settings.host, site.settings.dicom.port
    server = ae.make_server(address, evt_handlers=NO_DELAY, server_class=DicomServer, site=site, tls=tls)
    assert isinstance(server, DicomServer)
    Thread(target=server.serve_forever, name="dicom", daemon=True).start()
    return server


def _configure_pynetdicom() -> None:
    """Set pynetdicom's options, which hold for the whole process."""
    _config.STORE_RECV_CHUNKED_DATASET = True  # an instance goes to tempfile's folder as it comes, and not to memory
    _config.LOG_HANDLER_LEVEL = "none"
    _config.VALIDATORS["AE"] = lambda title: _validate_title(title.rstrip("\0"))  # some scanners pad with NUL
    # pynetdicom aborts on an item that its table lacks, though PS3.8 9.3.1 says to ignore it.
    for item_type in range(0x50, 0x100):
        PDU_ITEM_TYPES.setdefault(item_type, _IgnoredItem)


class _IgnoredItem(PDUItem):
    """A sub-item of an association request's user information that pynetdicom does not know."""

    def decode(self, bytestream: bytes) -> None:
        pass

    def to_primitive(self) -> None:
        pass


class DicomServer(ThreadedAssociationServer):
    """Overrides only the hooks that socketserver offers to subclasses."""

    daemon_threads = True
    request_queue_size = MOST_CONNECTIONS

    def __init__(self, *arguments: Any, site: Site, tls: ssl.SSLContext | None, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._site, self._tls, self._places = site, tls, Semaphore(MOST_CONNECTIONS)
        self._incoming: dict[Any, IncomingAssociation] = {}  # by the caller's address and port
        self._warned_at: dict[str, float] = {}
        self.bind(evt.EVT_CONN_OPEN, self._attach)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Close a connection unread if its address is unknown or too many are open."""
        if not self._titles_at(client_address[0]):
            self._warn(client_address[0], "no caller in dicom.callers has this address")
        elif not self._places.acquire(blocking=False):
            self._warn(client_address[0], f"{MOST_CONNECTIONS} connections are open already")
        else:
            return True
        return False

    def finish_request(self, request: Any, client_address: Any) -> None:
        """Serve one connection to its end, in a thread of its own, so that a silent caller stops nobody."""
        with ExitStack() as stack:
            stack.callback(self._places.release)
            connection = stack.enter_context(request)
            try:
                connection.settimeout(REQUEST_S)
                if not connection.recv(1, socket.MSG_PEEK):  # pynetdicom would poll a silent caller every millisecond
                    return
                if self._tls:  # pynetdicom would shake hands in the thread that accepts all connections
                    connection = stack.enter_context(self._tls.wrap_socket(connection, server_side=True))
                connection.settimeout(SILENCE_S)
            except OSError as error:
                self._warn(client_address[0], describe(error))
                return
            super().finish_request(connection, client_address)
            self._incoming.pop(client_address).wait_for_end()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Log without the exception's text, which may quote what was sent."""
        log("association failed", sys.exception(), address=client_address[0])

    def _attach(self, event: Any) -> None:
        address = event.address[0]
        self._incoming[event.address] = IncomingAssociation(self._site, event.assoc, address, self._titles_at(address))

    def _titles_at(self, host: str) -> list[str]:
        address = ip_address(host)
        address = getattr(address, "ipv4_mapped", None) or address
        return [title for title, network in self._site.settings.dicom.callers.items() if address in network]

    def _warn(self, address: str, cause: str) -> None:
        """Log each cause at most every ten seconds, so that a flood of connections cannot fill the disk."""
        if time.time() - self._warned_at.get(cause, 0) > WARNING_INTERVAL_S:
            self._warned_at[cause] = time.time()
            log("association refused", level=logging.WARNING, address=address, cause=cause)
