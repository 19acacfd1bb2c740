"""The two probes. They need no token, so they tell nothing of jobs or settings."""

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse
from kombu.exceptions import OperationalError as BrokerError
from sqlalchemy.exc import OperationalError as DatabaseError

from petac_imaging.refusal import Refusal
from petac_jobs.queue.broker import live_workers
from petac_models.bundles.registry import find_bundle
from petac_service.dependencies import SiteDep
from petac_service.problems import problem

router = APIRouter(tags=["monitoring"])


@router.get("/healthz")
async def alive() -> dict[str, str]:
    """Answers as long as the gateway runs."""
    return {"status": "ok"}


@router.get("/readyz")
def ready(request: Request, site: SiteDep) -> JSONResponse:
    """Says whether a scan sent now would be taken and computed."""
    checks = {"database": True, "broker": True, "worker": False, "disk": not site.low_on_disk()}
    try:
        with site.db.read() as session:
            proven = {sha256 for worker in live_workers(session) for sha256 in worker.models}
        needed = {find_bundle(model, site.settings.data_dir).card.sha256 for model in site.settings.models.values()}
        checks["worker"] = needed <= proven
    except DatabaseError:
        checks["database"] = False
    except Refusal:
        pass  # a bundle has been damaged or removed since the start
    try:
        request.app.state.announcer.check_broker()
    except BrokerError:
        checks["broker"] = False
    if missing := [name for name, fine in checks.items() if not fine]:
        return problem(Refusal("not_ready", f"Not ready: {', '.join(missing)}."), 503, checks=checks)
    return JSONResponse({"status": "ready", "checks": checks})
