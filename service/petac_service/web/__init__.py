"""The web page, and the routes that only it needs."""

from fastapi import FastAPI

from petac_service.web import batches, pages, reports, viewing


def install(app: FastAPI) -> None:
    for module in (pages, batches, viewing, reports):
        app.include_router(module.router, include_in_schema=False)
    app.mount("/static", pages.Assets(directory=pages.STATIC))
