"""Clients that connect and then keep the gateway waiting."""

import resource
import socket
import ssl
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from threading import Thread

import anyio
import httpx
import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from petac_service.connections import Listener
from tests.support.certificates import certificate
from tests.support.gateway import Gateway
from tests.support.processes import dcmtk, free_port, program, wait_until

TIMEOUT_S = 1.0


@contextmanager
def serving(limit=10, timeout_s=TIMEOUT_S, **tls):
    """The port of a small application behind the gateway's listener, and what has happened in that application."""
    events = []

    async def slow(request):
        events.append("working")
        await anyio.sleep(float(request.query_params["s"]))
        return Response("done")

    async def endless(request):
        async def body():
            try:
                while True:
                    yield bytes(1 << 16)
                    await anyio.sleep(0)
            finally:
                events.append("download ended")

        return StreamingResponse(body())

    listener = Listener(socket.create_server(("127.0.0.1", 0)), limit, timeout_s)
    app = listener.watching(Starlette(routes=[Route("/slow", slow), Route("/endless", endless)]))
    config = uvicorn.Config(app, loop="asyncio", log_config=None, timeout_graceful_shutdown=1, **tls)
    config.timeout_keep_alive = 3600
    server = uvicorn.Server(config)
    thread = Thread(target=server.run, args=[[listener]])
    thread.start()
    try:
        yield listener.getsockname()[1], events
    finally:
        server.should_exit = True
        thread.join()


def connected(port, sent=b""):
    client = socket.create_connection(("127.0.0.1", port), timeout=40)  # less than asyncio gives a TLS handshake
    client.sendall(sent)
    return client


def read_to_end(client):
    with client, suppress(ConnectionResetError):
        return b"".join(iter(lambda: client.recv(1 << 16), b""))
    return b""


def test_clients_that_stall_are_cut_off_and_a_slow_answer_is_not():
    with serving() as (port, events):
        patient = connected(port, b"GET /slow?s=2.5 HTTP/1.1\r\nHost: x\r\n\r\n")
        silent = connected(port)
        in_a_body = connected(port, b"POST /absent HTTP/1.1\r\nHost: x\r\nContent-Length: 9999\r\n\r\nabc")
        not_reading = connected(port, b"GET /endless HTTP/1.1\r\nHost: x\r\n\r\n")
        with connected(port, b"GET / HTTP/1.1\r\nX: ") as trickling, pytest.raises(ConnectionError):
            for _ in range(400):
                trickling.sendall(b"x")
                time.sleep(TIMEOUT_S / 10)
        assert read_to_end(silent) == b""
        assert read_to_end(in_a_body).startswith(b"HTTP/1.1 404")
        assert read_to_end(patient).endswith(b"done")
        wait_until(lambda: "download ended" in events, patience_s=40)
        not_reading.close()


def test_a_tls_handshake_that_never_comes_is_cut_off(tmp_path):
    cert, key = certificate(tmp_path, "gateway").values()
    with serving(ssl_certfile=cert, ssl_keyfile=key) as (port, _):
        assert read_to_end(connected(port)) == b""
        trust = ssl.create_default_context(cafile=cert)
        assert (
            httpx.get(f"https://127.0.0.1:{port}/slow?s=1.5", verify=trust, trust_env=False, timeout=40).text == "done"
        )


def test_at_the_limit_a_request_at_work_is_kept_and_the_newcomer_turned_away():
    with serving(limit=1, timeout_s=3600) as (port, events):
        working = connected(port, b"GET /slow?s=3 HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")
        wait_until(lambda: events)
        assert read_to_end(connected(port)) == b""
        assert read_to_end(working).endswith(b"done")


def test_more_silent_connections_than_open_files_stop_neither_port(tmp_path, tiny_model, scan):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    dicom = {"port": free_port(), "callers": {"SCANNER": "127.0.0.1"}}
    prefix = [program("prlimit"), "--nofile=1024:1024"]
    with Gateway(tmp_path, prefix=prefix, model=tiny_model, dicom=dicom) as gateway, ExitStack() as silent:
        gateway.client.close()
        for _ in range(1030):
            silent.enter_context(connected(gateway.settings["port"]))
        send = [dcmtk("storescu"), "-aet", "SCANNER", "-aec", "PETAC", "127.0.0.1", str(dicom["port"]), *scan]
        subprocess.run(send, check=True, timeout=120)
        with httpx.Client(base_url=gateway.url, headers=gateway.client.headers, timeout=50, trust_env=False) as client:
            gateway.client = client
            [job] = gateway.jobs()
            assert job["instances"]["received"] == len(scan)
        assert gateway.events("too many connections") and len(gateway.log()) < 10_000
