"""The web page, and the routes that only it needs."""

from fastapi import FastAPI

from petac_service.web import drops, pages, routes


def install(app: FastAPI) -> None:
    """Add the page, its static files and its routes to `app`, without listing them in the API reference."""
    for module in (pages, drops, routes):
        app.include_router(module.router, include_in_schema=False)
    app.mount("/static", pages.StaticAssets(directory=pages.STATIC))
