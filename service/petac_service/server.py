"""The gateway process: its ports, its background work and, on a single machine, its worker."""

import gc
import logging
import socket
import ssl
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from ipaddress import ip_address

import uvicorn

from petac_jobs.delivery.connection import client_context
from petac_jobs.delivery.courier import Courier, hold_orphans
from petac_jobs.logs import log, start_logging
from petac_jobs.loops import repeat
from petac_jobs.plan import check_models
from petac_jobs.queue.broker import Announcer
from petac_jobs.queue.supervisor import supervised_worker
from petac_jobs.reconciler import Reconciler
from petac_jobs.settings.loading import mistake
from petac_jobs.settings.schema import Certified, Settings
from petac_jobs.site import Site, open_site
from petac_service.access.tokens import token_file
from petac_service.app import create_app
from petac_service.connections import Listener, connection_limit
from petac_service.cstore.port import start_dicom_port

NOT_PEM = "give PEM files, with the certificate's own key and no passphrase"


def serve(settings: Settings, say: Callable[[str], None]) -> None:
    """Run until SIGTERM or Ctrl-C. Every mistake in the settings is raised before anything is taken in."""
    check_models(settings)
    _check_certificates(settings)
    site = open_site(settings)
    app = create_app(site)
    listener = _listen(settings)
    start_logging()
    tempfile.tempdir = str(site.folders.incoming)  # images that libraries spill stay in the data folder
    dicom_port = _open_dicom_port(site) if settings.dicom.callers else None
    _start_background(site, app.state.announcer)

    address, port = listener.getsockname()[:2]
    if not ip_address(address).is_loopback and not settings.tls_cert:
        log("open to the network without TLS: set tls_cert and tls_key", level=logging.WARNING)
    log("listening", address=address, port=port, dicom_port=dicom_port)
    keyring, root = app.state.keyring, root_url(settings, port)
    say(f"petac is at {root}")
    say(f"Sign in (the link works once): {root}/#code={keyring.issue(keyring.admin, 'code')}")
    say(f"Token for REST and DICOMweb: {'as set' if settings.token else f'in {token_file(site)}'}")

    config = uvicorn.Config(
        listener.watching(app),
        loop="asyncio",  # uvloop would accept connections without asking the listener
        log_config=None,
        access_log=False,  # a URL may hold a patient's name or ID as a search term
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=30,
        timeout_graceful_shutdown=5,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
    )
    gc.freeze()  # otherwise each full collection walks all the libraries' objects while a sender waits
    with nullcontext() if settings.broker_url else supervised_worker(settings):
        uvicorn.Server(config).run([listener])


def root_url(settings: Settings, port: int) -> str:
    """Return the address at which a browser on this machine finds the gateway."""
    host = "localhost" if settings.host in ("0.0.0.0", "::") else settings.host
    return f"{'https' if settings.tls_cert else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def _start_background(site: Site, announcer: Announcer) -> None:
    tick_s = site.settings.tick_s
    repeat("announcer", announcer, tick_s, wake=site.job_queued)
    repeat("reconciler", Reconciler(site), tick_s)
    repeat("orphaned deliveries", partial(hold_orphans, site), 60)
    for name in site.settings.destinations:
        repeat(f"delivery to {name}", Courier(site, name), tick_s / 2)


def _listen(settings: Settings) -> Listener:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise mistake(f"host, port: {error.strerror}; name an address of this machine and a free port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it only on sockets of its own making
    return Listener(listener, connection_limit())


def _open_dicom_port(site: Site) -> int:
    dicom = site.settings.dicom
    tls = _server_context(dicom) if dicom.tls_cert else None
    if tls and dicom.tls_ca:
        tls.load_verify_locations(dicom.tls_ca)
        tls.verify_mode = ssl.CERT_REQUIRED
    try:
        return start_dicom_port(site, tls).server_address[1]
    except OSError as error:
        raise mistake(f"dicom.port: {error.strerror}; name a free port") from None


def _server_context(port: Certified) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(str(port.tls_cert), port.tls_key, password="")  # never a prompt on the terminal
    return context


def _check_certificates(settings: Settings) -> None:
    checks: dict[str, Callable[[], object]] = {}
    for prefix, port in (("", settings), ("dicom.", settings.dicom)):
        if port.tls_cert:
            checks[f"{prefix}tls_cert, {prefix}tls_key"] = partial(_server_context, port)
    if settings.dicom.tls_ca:
        checks["dicom.tls_ca"] = partial(ssl.create_default_context, cafile=settings.dicom.tls_ca)
    for name, destination in settings.destinations.items():
        checks[f"destinations.{name}: tls_ca, tls_cert, tls_key"] = partial(client_context, destination)
    for keys, check in checks.items():
        try:
            check()
        except OSError as error:
            raise mistake(f"{keys}: {error.strerror}; {NOT_PEM}") from None
