"""A browser signs in once, with a token or the code in a link, and holds a cookie from then on."""

from fastapi import APIRouter, Request, Response

from petac_jobs.store import audit
from petac_service.access.guard import COOKIE, SESSION_PATH
from petac_service.access.tokens import LIFETIME_S
from petac_service.dependencies import ActorDep, SiteDep

router = APIRouter(tags=["session"])


@router.post(SESSION_PATH)
def sign_in(request: Request, response: Response, site: SiteDep, actor: ActorDep) -> dict[str, str]:
    """Trades the request's token or sign-in code for a session cookie."""
    secret = request.app.state.keyring.issue(request.state.holder, "session")
    secure = request.url.scheme == "https"
    response.set_cookie(COOKIE, secret, LIFETIME_S["session"], httponly=True, samesite="strict", secure=secure)
    with site.db.write() as session:
        audit.record(session, actor, "signed in")
    return who_am_i(request)


@router.get(SESSION_PATH)
def who_am_i(request: Request) -> dict[str, str]:
    """Returns the name and role of the request's token."""
    return {"name": request.state.holder.name, "role": request.state.holder.role}


@router.delete(SESSION_PATH, status_code=204)
def sign_out(request: Request, response: Response) -> None:
    """Ends the session and removes its cookie."""
    request.app.state.keyring.end_session(request.cookies.get(COOKIE, ""))
    response.delete_cookie(COOKIE)
