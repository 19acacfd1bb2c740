"""Which role may use which route, and which jobs a token reaches."""

from enum import StrEnum

from fastapi import Request
from sqlalchemy import ColumnElement, exists, select, true

from petac_imaging.refusal import Refusal
from petac_jobs.site import Site
from petac_jobs.store.tables import AuditEntry, Job

# A calling AE title may be spelled like a token's name, so only what came over HTTP belongs to a token.
_BY_TOKEN = ("rest", "stow")


class Role(StrEnum):
    """What a token may do. Each role may do all that the one before it may."""

    SENDER = "sender"  # sends, and reaches its own jobs
    READER = "reader"  # sees every job
    ADMINISTRATOR = "administrator"  # changes every job, and reads the audit log

    def includes(self, other: "Role") -> bool:
        """Return whether this role may do all that `other` may."""
        return list(Role).index(self) >= list(Role).index(other)


_SERIES = "/dicomweb/studies/{study}/series/{series}"
_RETRIEVED = ("/dicomweb/studies/{study}", _SERIES, f"{_SERIES}/instances/{{instance}}")
# The least role for each route. A route that is missing here is for administrators.
ROUTES = {
    Role.SENDER: {
        *(f"{method} /v1/session" for method in ("GET", "POST", "DELETE")),
        "GET /v1/models",
        "GET /metrics",
        "GET /openapi.json",
        "POST /v1/jobs",
        "POST /v1/batches",
        "POST /dicomweb/studies",
        "POST /dicomweb/studies/{study}",
        # These name their jobs, which `authorize` checks.
        "GET /v1/jobs/{job_id}",
        *(f"GET /v1/jobs/{{job_id}}/{part}" for part in ("result", "preview.png", "report.json")),
        "GET /v1/jobs/{job_id}/layers",
        "GET /v1/jobs/{job_id}/layers/{name}.nii",
        "GET /v1/comparisons",
        "GET /v1/comparisons/report.html",
        "POST /v1/comparisons/{job_id}",
        "POST /v1/jobs/{job_id}/cancel",
        "POST /v1/jobs/{job_id}/retry",
        "DELETE /v1/jobs/{job_id}",
        # These search, within `visible_jobs`.
        "GET /v1/jobs",
        *(f"GET /dicomweb/{level}" for level in ("studies", "series", "instances")),
        *(f"GET /dicomweb/studies/{{study}}/{level}" for level in ("series", "instances")),
        f"GET {_SERIES}/instances",
        *(f"GET {path}{part}" for path in _RETRIEVED for part in ("", "/metadata")),
    },
    Role.READER: {"GET /v1/calibrations"},
    Role.ADMINISTRATOR: {
        "GET /v1/audit",
        "POST /v1/jobs/retry-held",
        *(f"POST /v1/calibrations/{{calibration_id}}/{verb}" for verb in ("accept", "withdraw", "release")),
        "DELETE /v1/calibrations/{calibration_id}/exams",
    },
}
_LEAST_ROLE = {route: role for role, routes in ROUTES.items() for route in routes}
_ONLY_MEASURES = "POST /v1/comparisons/{job_id}"


def authorize(request: Request) -> None:
    """Refuse a request that its token's role does not allow. Every route depends on this."""
    if (holder := getattr(request.state, "holder", None)) is None or holder.role is Role.ADMINISTRATOR:
        return  # the guard lets a request in without a token only to the probes and the page's own files
    route = f"{request.method} {request.scope['route'].path}"
    if not holder.role.includes(least := _LEAST_ROLE.get(route, Role.ADMINISTRATOR)):
        raise Refusal("forbidden", f"This needs a token with the role {least}, and yours has the role {holder.role}.")
    named = {*request.query_params.getlist("job"), *filter(None, [request.path_params.get("job_id")])}
    if named:
        changes = request.method != "GET" and route != _ONLY_MEASURES
        _require_jobs(request.app.state.site, holder.name, holder.role, named, changes)


def visible_jobs(name: str, role: Role) -> ColumnElement[bool]:
    """Return the condition for the jobs that a token sees.

    A sender sees the jobs that it has sent images for. Two tokens that send the same series share its job.
    """
    if role.includes(Role.READER):
        return true()
    sent = AuditEntry.action == "sent", AuditEntry.who == name, AuditEntry.detail.in_(_BY_TOKEN)
    return exists().where(AuditEntry.job_id == Job.id, *sent)


def _require_jobs(site: Site, name: str, role: Role, job_ids: set[str], changes: bool) -> None:
    ids = [job_id for job_id in job_ids if job_id.isalnum()]
    with site.db.read() as session:
        if set(session.scalars(select(Job.id).where(Job.id.in_(ids), visible_jobs(name, role)))) != job_ids:
            raise Refusal("job_not_found", "There is no job with that id that your token may see.")
        # Deleting a job also erases those that it supersedes.
        touched = select(Job.id).where(Job.id.in_(ids) | Job.superseded_by.in_(ids))
        others = (AuditEntry.who != name) | AuditEntry.detail.not_in(_BY_TOKEN)
        sent_by_others = exists().where(AuditEntry.job_id.in_(touched), AuditEntry.action == "sent", others)
        if changes and session.scalar(select(sent_by_others)):
            raise Refusal(
                "forbidden", "Somebody else has sent this series, so only an administrator may change its job."
            )
