"""C-ECHO and C-STORE in, from the callers that the settings name."""

import logging
import ssl
from collections.abc import Mapping
from ipaddress import IPv4Network, IPv6Network, ip_address
from threading import Thread
from typing import Any

from pydicom import Dataset
from pynetdicom import AE, _config, evt
from pynetdicom.transport import ThreadedAssociationServer

from petac_imaging.dicom import TRANSFER_SYNTAXES
from petac_service.problems import as_refusal
from petac_service.uploads.body import SILENCE_S, require_size
from petac_service.uploads.pushed import OUT_OF_RESOURCES, Receipt, take_pushed
from petac_worker.delivery.cstore import NO_DELAY
from petac_worker.jobs.admission import require_disk
from petac_worker.logs import describe, log
from petac_worker.site import Site
from petac_worker.store.audit import Actor
from petac_worker.store.folders import MB

VERIFICATION = "1.2.840.10008.1.1"
UNKNOWN_CALLER, UNKNOWN_CALLED = 3, 7  # PS3.8 9.3.4


class _Server(ThreadedAssociationServer):
    """Reads nothing from an unknown address, and shakes hands for TLS in the caller's own thread.

    pynetdicom would do that in the thread that accepts, where one silent caller stops the port.
    """

    callers: Mapping[str, IPv4Network | IPv6Network]
    tls: ssl.SSLContext | None
    daemon_threads = True
    request_queue_size = 64

    def titles_at(self, host: str) -> list[str]:
        address = ip_address(host)
        address = getattr(address, "ipv4_mapped", None) or address
        return [title for title, network in self.callers.items() if address in network]

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            if not self.titles_at(client_address[0]):
                raise PermissionError("no caller in dicom.callers has this address")
            request.settimeout(SILENCE_S)
            request = self.tls.wrap_socket(request, server_side=True) if self.tls else request
        except OSError as error:
            log("association refused", level=logging.WARNING, address=client_address[0], cause=describe(error))
            request.close()
            return
        super().process_request_thread(request, client_address)


def start_dicom_port(site: Site, tls: ssl.SSLContext | None) -> int:
    """Returns the port, which the system chooses where the settings say 0."""
    _config.LOG_HANDLER_LEVEL = "none"
    _config.STORE_RECV_CHUNKED_DATASET = True  # to a temporary file, which the gateway keeps in its spool
    _config.UNRESTRICTED_STORAGE_SERVICE = True  # whole studies come, with private kinds of object
    port = site.settings.dicom
    ae = AE(port.ae_title)
    ae.add_supported_context(VERIFICATION)
    ae.maximum_associations, ae.maximum_pdu_size, ae.network_timeout = 64, MB, SILENCE_S
    server = ae.make_server((site.settings.host, port.port), evt_handlers=NO_DELAY, server_class=_Server)
    assert isinstance(server, _Server)
    server.callers, server.tls = port.callers, tls
    server.bind(evt.EVT_REQUESTED, _negotiate, [server])
    server.bind(evt.EVT_C_STORE, _store, [site])
    Thread(target=server.serve_forever, name="dicom", daemon=True).start()
    return int(server.server_address[1])


def _negotiate(event: evt.Event, server: _Server) -> None:
    caller = event.assoc.requestor
    request: Any = caller.primitive
    title = request.calling_ae_title.strip()
    known = title in server.titles_at(caller.address)
    if not known or request.called_ae_title.strip() != server.ae_title:
        cause = f"it must call {server.ae_title}" if known else "dicom.callers has no such AE title at this address"
        log("association refused", level=logging.WARNING, who=title, address=caller.address, cause=cause)
        event.assoc.acse.send_reject(1, 1, UNKNOWN_CALLED if known else UNKNOWN_CALLER)
        event.assoc.kill()
        return
    for context in request.presentation_context_definition_list:  # pynetdicom accepts the first of each list
        context.transfer_syntax = sorted(context.transfer_syntax, key=lambda syntax: syntax not in TRANSFER_SYNTAXES)


def _store(event: evt.Event, site: Site) -> Dataset:
    caller = event.assoc.requestor
    try:
        require_size(site, event.dataset_path.stat().st_size)
        require_disk(site)
        [receipt] = take_pushed(site, Actor(caller.ae_title, caller.address), "c-store", [event.dataset_path])
    except Exception as error:
        receipt = Receipt(failure=OUT_OF_RESOURCES, detail=as_refusal(error).code)
        log("instance refused", level=logging.WARNING, who=caller.ae_title, code=receipt.detail)
    status = Dataset()
    status.Status = receipt.failure
    if receipt.failure:
        status.ErrorComment = receipt.detail
    return status
