"""The page's own files. They hold no data, so they need no token."""

from pathlib import Path

from fastapi import APIRouter, BackgroundTasks, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

from petac_service.web.routes import start_child

STATIC = Path(__file__).parent / "static"
# Only our own files run, nothing is fetched from elsewhere, and no string can become markup.
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "frame-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
NO_MARKUP_FROM_TEXT = "; require-trusted-types-for 'script'; trusted-types 'none'"
# A browser asks again each time, so that after an upgrade it never mixes old files with new ones.
HEADERS = {"Cache-Control": "no-cache", "Content-Security-Policy": POLICY, "Referrer-Policy": "no-referrer"}

router = APIRouter()


class StaticAssets(StaticFiles):
    """Serves the static files with the page's headers."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(HEADERS)
        return response


@router.get("/")
def page(background: BackgroundTasks) -> FileResponse:
    """Serve the web page, and get ready for the first image that its visitor will open."""
    background.add_task(start_child)
    headers = HEADERS | {"Content-Security-Policy": POLICY + NO_MARKUP_FROM_TEXT}
    return FileResponse(STATIC / "index.html", headers=headers)


@router.get("/docs")
def api_reference() -> FileResponse:
    """Serve Swagger UI, which needs to make markup from text, and shows a picture that it has fetched as a blob."""
    headers = HEADERS | {"Content-Security-Policy": POLICY.replace("img-src", "img-src blob:")}
    return FileResponse(STATIC / "docs" / "index.html", headers=headers)
