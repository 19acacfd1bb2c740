"""The HTTP application."""

import re
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI

from petac_jobs.queue.broker import Announcer
from petac_jobs.site import Site
from petac_service import metrics, probes, web
from petac_service.access import session
from petac_service.access.guard import Guard
from petac_service.access.roles import authorize
from petac_service.access.tokens import Keyring
from petac_service.dicomweb import qido, stow, wado
from petac_service.problems import add_problem_handlers
from petac_service.rest import calibrations, jobs, records, results


class Application(FastAPI):
    """FastAPI, with a description of the API that a client or the page at /docs can follow as it stands."""

    def openapi(self) -> dict[str, Any]:
        """Add the token, and the parameters in the paths of routes that share one function."""
        if self.openapi_schema is None:
            schema = super().openapi()
            schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
            schema["security"] = [{"token": []}]
            for path, operations in schema["paths"].items():
                for operation in operations.values():
                    in_path = [
                        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
                        for name in re.findall(r"{(\w+)}", path)
                    ]
                    others = [one for one in operation.get("parameters", ()) if one["in"] != "path"]
                    operation["parameters"] = in_path + others
        return super().openapi()


def create_app(site: Site) -> FastAPI:
    """Build the application with every route, behind the guard."""
    # FastAPI's own /docs would load its scripts from a CDN.
    app = Application(
        title="petac", version=version("petac"), docs_url=None, redoc_url=None, dependencies=[Depends(authorize)]
    )
    app.state.site, app.state.keyring, app.state.announcer = site, Keyring(site), Announcer(site)
    app.add_middleware(Guard, keyring=app.state.keyring)
    add_problem_handlers(app)
    for module in (jobs, results, records, calibrations, session, stow, qido, wado, probes, metrics):
        app.include_router(module.router)
    web.install(app)
    return app
