"""Every error as RFC 9457 problem details, with a stable `code`."""

import errno
from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from petac_imaging.refusal import Refusal
from petac_jobs.admission import DISK_FULL
from petac_jobs.logs import log

# Any other refusal is about the images, and answers 422.
STATUS_BY_CODE = {
    "bad_request": 400,
    "unauthorized": 401,
    "cross_site": 403,
    "forbidden": 403,
    "job_not_found": 404,
    "not_found": 404,
    "not_acceptable": 406,
    "upload_timeout": 408,
    "job_not_finished": 409,
    "nothing_to_retry": 409,
    "job_erased": 410,
    "upload_too_large": 413,
    "unsupported_media_type": 415,
    "internal_error": 500,
    "bad_bundle": 503,
    "calibration_unreadable": 503,
    "database_unavailable": 503,
    "disk_full": 503,
    "queue_full": 503,
}


def problem(refusal: Refusal, status: int | None = None, **more: object) -> JSONResponse:
    """Render a refusal as a reply. `more` adds members to its body."""
    status = status or STATUS_BY_CODE.get(refusal.code, 422)
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status}
    return JSONResponse(
        body | {"code": refusal.code, "detail": refusal.message} | more,
        status,
        headers={"Retry-After": "30"} if status == 503 else None,
        media_type="application/problem+json",
    )


def as_refusal(error: Exception) -> Refusal:
    """Return what to tell the client of an exception, and log it unless the client caused it."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, ClientDisconnect):
        return Refusal("bad_request", "The connection closed before the body was complete.")
    log("request failed", error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return DISK_FULL
    if isinstance(error, OperationalError | PoolTimeout):
        return Refusal("database_unavailable", "petac cannot use its job table just now. Try again later.")
    return Refusal("internal_error", "petac failed on this request. Its log says where.")


def add_problem_handlers(app: FastAPI) -> None:
    """Render FastAPI's own errors as problem details. All others rise to the guard, which calls `as_refusal`."""

    @app.exception_handler(RequestValidationError)
    def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
        unknown = {"extra_forbidden": "there is no such filter; /docs lists them"}
        causes = "; ".join(f"{each['loc'][-1]}: {unknown.get(each['type'], each['msg'])}" for each in error.errors())
        return problem(Refusal("bad_request", f"{causes}."))

    @app.exception_handler(HTTPException)
    def unrouted(request: Request, error: HTTPException) -> JSONResponse:
        reply = problem(Refusal(HTTPStatus(error.status_code).name.lower(), f"{error.detail}."), error.status_code)
        reply.headers.update(error.headers or {})
        return reply
