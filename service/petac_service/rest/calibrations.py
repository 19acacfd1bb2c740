"""The site's calibrations: how far each scanner, protocol and tracer has come, and what an administrator decides."""

from typing import Any

from fastapi import APIRouter

from petac_jobs import calibrations
from petac_service.dependencies import ActorDep, SiteDep

router = APIRouter(prefix="/v1/calibrations", tags=["calibrations"])


@router.get("")
def list_calibrations(site: SiteDep) -> dict[str, list[dict[str, Any]]]:
    """Returns each scanner, protocol and tracer, with its exams, its calibration and what is still missing."""
    return {"calibrations": calibrations.overview(site)}


@router.post("/{calibration_id}/accept")
def accept(site: SiteDep, actor: ActorDep, calibration_id: str) -> dict[str, Any]:
    """Puts the calibration in force that the exams give now. Held results stay held until they are released."""
    calibrations.accept(site, actor, calibration_id)
    return calibrations.overview(site, calibration_id)[0]


@router.post("/{calibration_id}/withdraw")
def withdraw(site: SiteDep, actor: ActorDep, calibration_id: str) -> dict[str, Any]:
    """Ends a calibration. Results lose the unit that it gave them, and are held."""
    calibrations.withdraw(site, actor, calibration_id)
    return calibrations.overview(site, calibration_id)[0]


@router.post("/{calibration_id}/release")
def release(site: SiteDep, actor: ActorDep, calibration_id: str) -> dict[str, int]:
    """Computes and delivers the held results that the calibration covers."""
    return {"released": calibrations.release(site, actor, calibration_id)}


@router.delete("/{calibration_id}/exams", status_code=204)
def forget_exams(site: SiteDep, actor: ActorDep, calibration_id: str) -> None:
    """Drops the scores so far, so that the count starts afresh."""
    calibrations.forget_exams(site, actor, calibration_id)
