"""What the site keeps beside its jobs: model cards and the audit log."""

from datetime import datetime
from typing import Any

from fastapi import APIRouter

from petac_jobs.plan import offered_models
from petac_jobs.store.tables import AuditEntry
from petac_models.bundles.registry import find_bundle
from petac_service.dependencies import SiteDep
from petac_service.rest.paging import Before, Identifier, Limit, page
from petac_service.rest.views import View

router = APIRouter(prefix="/v1", tags=["records"])


class Entry(View):
    """One line of the audit log."""

    at: datetime
    who: str
    address: str
    action: str
    job_id: str | None
    detail: str


class AuditPage(View):
    """A page of the audit log, with the `before` that gives the next one."""

    entries: list[Entry]
    next: int | None


@router.get("/models")
def list_models(site: SiteDep) -> dict[str, Any]:
    """Returns the card of each model that a request may name, with the model's hash."""
    settings = site.settings
    cards = [(name, bundle.card) for name, bundle in offered_models(settings).items()]
    return {
        "models": [
            card.model_dump(mode="json") | {"name": name, "sha256": card.sha256, "outputs": card.outputs}
            for name, card in cards
        ],
        "default": find_bundle(settings.model, settings.data_dir).card.name,
    }


@router.get("/audit")
def read_audit_log(site: SiteDep, job: Identifier = None, limit: Limit = 100, before: Before = None) -> AuditPage:
    """Returns a page of the audit log, newest first."""
    rows, following = page(site, AuditEntry, limit, before, job_id=job)
    return AuditPage(entries=[Entry.model_validate(row, from_attributes=True) for row in rows], next=following)
