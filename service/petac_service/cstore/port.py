"""The DICOM port: a thread for each association, and who may have one."""

import logging
import socket
import ssl
import sys
from contextlib import closing, suppress
from ipaddress import ip_address
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Semaphore, Thread
from typing import Any

from pynetdicom.pdu import A_RELEASE_RP

from petac_jobs.logs import describe, log
from petac_jobs.receiving import Sending
from petac_jobs.site import Site
from petac_jobs.store.audit import Actor
from petac_service.cstore.link import Broken, Ended, Link
from petac_service.cstore.messages import answer_messages
from petac_service.cstore.negotiation import TOO_MANY, UNKNOWN_CALLED, UNKNOWN_CALLER, accept, read_request, reject
from petac_service.cstore.store import Store
from petac_service.uploads.body import SILENCE_S

MOST_ASSOCIATIONS = 64
_ABORT = b"\7\0\0\0\0\4\0\0\2\0"  # by the service provider, with no reason given (PS3.8 9.3.8)


def start_dicom_port(site: Site, tls: ssl.SSLContext | None) -> int:
    """Returns the port, which the system chooses where the settings say 0."""
    server = _Server(site, tls)
    Thread(target=server.serve_forever, name="dicom", daemon=True).start()
    return int(server.server_address[1])


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = MOST_ASSOCIATIONS

    def __init__(self, site: Site, tls: ssl.SSLContext | None) -> None:
        self.site, self.tls, self.places = site, tls, Semaphore(MOST_ASSOCIATIONS)
        self.address_family = socket.AF_INET6 if ":" in site.settings.host else socket.AF_INET
        super().__init__((site.settings.host, site.settings.dicom.port), BaseRequestHandler)

    def finish_request(self, request: Any, client_address: Any) -> None:
        """In the caller's own thread, so that one who is silent in the TLS handshake stops nobody."""
        address = client_address[0]
        try:
            if not self._titles_at(address):  # nothing is read from it
                raise PermissionError("no caller in dicom.callers has this address")
            request.settimeout(SILENCE_S)
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection = self.tls.wrap_socket(request, server_side=True) if self.tls else request
        except OSError as error:
            log("association refused", level=logging.WARNING, address=address, cause=describe(error))
            return
        with connection, suppress(OSError):
            link = Link(connection)
            try:
                self._associate(link, address)
            except Ended as end:
                link.send(A_RELEASE_RP().encode() if end.released else b"")
            except Broken as fault:
                log("association aborted", level=logging.WARNING, address=address, cause=str(fault))
                link.send(_ABORT)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """The usual one prints the exception's text, which may quote what was sent."""
        log("association failed", sys.exception(), address=client_address[0])

    def _associate(self, link: Link, address: str) -> None:
        request, own_title = read_request(link), self.site.settings.dicom.ae_title
        title = request.calling_ae_title.strip()
        if title not in self._titles_at(address):
            reason, cause = UNKNOWN_CALLER, "dicom.callers has no such AE title at this address"
        elif request.called_ae_title.strip() != own_title:
            reason, cause = UNKNOWN_CALLED, f"it must call {own_title}"
        elif not self.places.acquire(blocking=False):
            reason, cause = TOO_MANY, f"{MOST_ASSOCIATIONS} are open already"
        else:
            try:
                with closing(Store(Sending(self.site, Actor(title, address), "c-store"))) as store:
                    return answer_messages(link, accept(link, request), store)
            finally:
                self.places.release()
        log("association refused", level=logging.WARNING, who=title, address=address, cause=cause)
        reject(link, reason)

    def _titles_at(self, host: str) -> list[str]:
        address = ip_address(host)
        address = getattr(address, "ipv4_mapped", None) or address
        return [title for title, network in self.site.settings.dicom.callers.items() if address in network]
