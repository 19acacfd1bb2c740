"""The HTTP port's connections: how many may be open, and how long a client may keep one waiting.

uvicorn times out only the pause between two requests. It waits for ever for a first request, for headers that trickle
in and for a client that does not read its reply, and it accepts connections until the process has no file left. The
limits here act on the sockets themselves, so they hold during a TLS handshake too. `uploads.body` limits a pause in an
upload.
"""

import asyncio
import logging
import resource
import socket
import time
from contextlib import suppress
from dataclasses import dataclass, field

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from petac_jobs.logs import log

CLIENT_TIMEOUT_S = 60.0
GRACE_S = 1.0  # a connection that has waited less than this is never closed to make room
WARNING_INTERVAL_S = 60.0
SELECTABLE_FILES = 1024  # pynetdicom uses select(), which takes no descriptor beyond this

Ends = tuple[tuple[str, int], tuple[str, int]]  # the client's address and port, then ours


def connection_limit() -> int:
    """Return how many HTTP connections may be open, so that files are left for uploads, the job table and DICOM."""
    open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return (open_files if 0 < open_files < SELECTABLE_FILES else SELECTABLE_FILES) // 3


@dataclass
class _Connection:
    socket: socket.socket
    waiting_since: float | None = field(default_factory=time.monotonic)  # None while petac has the next move

    def cut(self) -> None:
        """Shut the socket down. asyncio then reads its end, and closes it."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)


class Listener(socket.socket):
    """A listening socket that enforces the limits. Serve `listener.watching(app)` on it, with asyncio's own loop."""

    def __init__(self, listening: socket.socket, limit: int, timeout_s: float = CLIENT_TIMEOUT_S) -> None:
        super().__init__(fileno=listening.detach())
        self._limit, self._timeout_s = limit, timeout_s
        self._connections: dict[Ends, _Connection] = {}
        self._next_sweep: asyncio.TimerHandle | None = None
        self._next_warning = 0.0

    def accept(self) -> tuple[socket.socket, tuple[str, int]]:
        """Accept a connection if there is room for it. On BlockingIOError, asyncio tries again in its next turn."""
        if len(self._connections) >= self._limit:
            self._forget_closed()
        if len(self._connections) >= self._limit:
            self._make_room()
            raise BlockingIOError
        accepted, client = super().accept()
        self._connections[client[:2], accepted.getsockname()[:2]] = _Connection(accepted)
        if self._next_sweep is None:
            self._sweep()
        return accepted, client

    def watching(self, app: ASGIApp) -> ASGIApp:
        """Return `app`, wrapped so that this listener knows when each connection waits for its client."""

        async def watched(scope: Scope, receive: Receive, send: Send) -> None:
            connection = self._connections.get((scope["client"], scope["server"])) if scope["type"] == "http" else None
            if connection is None:
                return await app(scope, receive, send)

            async def timed_send(message: Message) -> None:
                connection.waiting_since = time.monotonic()
                await send(message)  # blocks while the client does not read
                replied = message["type"] == "http.response.body" and not message.get("more_body")
                connection.waiting_since = time.monotonic() if replied else None

            connection.waiting_since = None
            try:
                await app(scope, receive, timed_send)
            except BaseException:
                connection.waiting_since = time.monotonic()
                raise

        return watched

    def _make_room(self) -> None:
        """Cut the connection that has waited longest for its client. If all are at work, turn the newcomer away."""
        waiting = [(one.waiting_since, one) for one in self._connections.values() if one.waiting_since is not None]
        if not waiting:
            super().accept()[0].close()
        else:
            since, connection = min(waiting, key=lambda pair: pair[0])
            if time.monotonic() - since > GRACE_S:
                connection.cut()
        if time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + WARNING_INTERVAL_S
            log("too many connections", level=logging.WARNING, limit=self._limit, waiting_for_client=len(waiting))

    def _sweep(self) -> None:
        self._forget_closed()
        for connection in self._connections.values():
            if connection.waiting_since is not None and time.monotonic() - connection.waiting_since > self._timeout_s:
                connection.cut()
        self._next_sweep = asyncio.get_running_loop().call_later(self._timeout_s / 10, self._sweep)

    def _forget_closed(self) -> None:
        self._connections = {ends: one for ends, one in self._connections.items() if one.socket.fileno() >= 0}
