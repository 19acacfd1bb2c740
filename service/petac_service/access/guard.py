"""The middleware that every HTTP request passes through. A route needs a token unless it is listed here."""

import time
from base64 import b64decode
from dataclasses import dataclass
from urllib.parse import urlsplit

from anyio import to_thread
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from petac_imaging.refusal import Refusal
from petac_jobs.logs import log
from petac_jobs.store.audit import Actor
from petac_service.access.tokens import Holder, Keyring
from petac_service.metrics import REQUESTS
from petac_service.problems import as_refusal, problem

OPEN_PATHS = ("/healthz", "/readyz", "/", "/docs")
OPEN_PREFIX = "/static/"
COOKIE = "petac_session"
SESSION_PATH = "/v1/session"


@dataclass
class Guard:
    """Authenticates a request, turns its exceptions into problem details, and counts and logs it."""

    app: ASGIApp
    keyring: Keyring

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request, started, status = Request(scope), time.monotonic(), 0

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                _add_headers(MutableHeaders(scope=message), scope["path"], status)
            await send(message)

        address, code = request.client.host if request.client else "", None
        try:
            if not (request.method in ("GET", "HEAD") and _is_open(scope["path"])):
                request.state.holder = await to_thread.run_sync(self._authenticate, request)
                request.state.actor = Actor(request.state.holder.name, address)
            await self.app(scope, receive, send_with_headers)
        except Exception as error:
            if status:
                raise  # the reply has begun: only a broken connection tells the client that it is not whole
            refusal = as_refusal(error)
            code = refusal.code
            await problem(refusal)(scope, receive, send_with_headers)
        # Only the route's pattern is recorded, never the URL, which may hold a patient's name or ID as a search term.
        route = getattr(scope.get("route"), "path", "")
        REQUESTS.labels(route, status).observe(time.monotonic() - started)
        if status >= 400 and route != "/readyz":
            log("request refused", route=route, status=status, code=code, address=address)

    def _authenticate(self, request: Request) -> Holder:
        scheme, _, value = request.headers.get("authorization", "").partition(" ")
        scheme, value = scheme.lower(), value.strip()
        if scheme == "bearer":
            signing_in = (request.method, request.scope["path"]) == ("POST", SESSION_PATH)
            holder = self.keyring.holder(value) or (self.keyring.redeem(value) if signing_in else None)
        elif scheme == "basic":
            holder = self.keyring.holder(_password(value))
        else:
            holder = self.keyring.holder(request.cookies[COOKIE], "session") if COOKIE in request.cookies else None
        if holder is None:
            raise Refusal("unauthorized", "The token is missing or wrong. Send it as Bearer or as the Basic password.")
        # A browser adds a cookie or a remembered password by itself, even to what another site makes it send.
        if scheme != "bearer" and request.method not in ("GET", "HEAD") and _from_another_site(request):
            raise Refusal("cross_site", "This request came from another site's page. Send the token as Bearer.")
        return holder


def _is_open(path: str) -> bool:
    return path in OPEN_PATHS or path.startswith(OPEN_PREFIX)


def _password(credentials: str) -> str:
    try:
        return b64decode(credentials).decode().partition(":")[2]
    except ValueError:
        return ""


def _from_another_site(request: Request) -> bool:
    if site := request.headers.get("sec-fetch-site"):
        return site != "same-origin"
    origin = request.headers.get("origin")
    return origin is not None and urlsplit(origin).netloc != request.headers.get("host")


def _add_headers(headers: MutableHeaders, path: str, status: int) -> None:
    headers.setdefault("X-Content-Type-Options", "nosniff")
    if not _is_open(path):
        headers.setdefault("Cache-Control", "no-store")
    if status == 401:  # Some DICOMweb clients wait to be asked for Basic. A browser would answer that with a dialog.
        headers["WWW-Authenticate"] = f'{"Basic" if path.startswith("/dicomweb") else "Bearer"} realm="petac"'
