"""The site's calibrations as the service sees them: the scores of each setup, and accepting, withdrawing, releasing."""

import logging
from dataclasses import dataclass, replace
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from petac_imaging.refusal import Refusal
from petac_jobs import control
from petac_jobs.delivery.gate import accepted_for, setup_of
from petac_jobs.logs import log
from petac_jobs.references import IS_OF_CURRENT_VERSION
from petac_jobs.site import Site
from petac_jobs.store import audit
from petac_jobs.store.audit import Actor
from petac_jobs.store.tables import Delivery, DeliveryStatus, Job, Scoring
from petac_models.calibration import (
    Calibration,
    Setup,
    all_calibrations,
    bridgeable,
    save_calibration,
    stored_calibration,
)
from petac_validation.acceptance import GROSS, LEAST_PATIENTS, RUN, Proposal, deviation, drifted_at, propose
from petac_validation.site_scores import SiteScore

MOST_EXAMS = 30  # the newest of a setup that a calibration is fitted to
SETUPS = TypeAdapter(Setup)


@dataclass(frozen=True)
class Standing:
    """Where one setup stands: its calibration, if it has one, and the one that its exams would give now."""

    setup: Setup
    calibration: Calibration | None
    scores: list[SiteScore]
    counts_from: float
    proposal: Proposal

    @property
    def status(self) -> str:
        """One of collecting, ready, accepted, drifted and withdrawn."""
        if self.calibration is None:
            return "collecting" if self.proposal.missing else "ready"
        return "accepted" if self.calibration.in_force else "drifted" if self.calibration.accepted else "withdrawn"


def recent_scores(session: Session, setup: Setup) -> list[SiteScore]:
    """Return a setup's newest scores, oldest first. Each is named by its job, unless that has been deleted."""
    query = select(Scoring).outerjoin(Job).where(Scoring.setup_id == setup.id, Scoring.score.is_not(None))
    query = query.where(Scoring.job_id.is_(None) | IS_OF_CURRENT_VERSION)
    return [
        SiteScore.model_validate_json(row.score or "").model_copy(
            update={"name": row.job_id or f"deleted-{row.number}", "scored_at": row.scored_at}
        )
        for row in reversed(session.scalars(query.order_by(Scoring.scored_at.desc()).limit(MOST_EXAMS)).all())
    ]


def standing_of(site: Site, session: Session, setup: Setup) -> Standing:
    """Return where a setup stands. After a drift, only the exams since it began count for a new calibration."""
    data_dir = site.settings.data_dir
    found, scores = stored_calibration(data_dir, setup), recent_scores(session, setup)
    since = (found.drifted_at or found.counts_from) if found else 0.0
    earlier = None if found and (found.accepted or found.drifted_at) else bridgeable(setup, all_calibrations(data_dir))
    proposal = propose(setup, [score for score in scores if score.scored_at >= since], earlier)
    return Standing(setup, found, scores, since, proposal)


def watch_for_drift(site: Site, session: Session, setup: Setup) -> None:
    """Suspend a setup's calibration if its exams have drifted, or restore it. The caller holds the write lock."""
    found = stored_calibration(site.settings.data_dir, setup)
    if found and found.accepted and (at := drifted_at(found, recent_scores(session, setup))) != found.drifted_at:
        save_calibration(site.settings.data_dir, found.model_copy(update={"drifted_at": at, "tracer": setup.tracer}))
        audit.record(session, audit.PETAC, "calibration suspended" if at else "calibration restored", detail=setup.id)
        if at:
            log("drift", level=logging.WARNING, calibration=setup.id)


def accept(site: Site, actor: Actor, setup_id: str) -> None:
    """Put the calibration in force that a setup's exams give now, or refuse and say what is missing."""
    with site.db.write() as session:
        standing = _find(site, session, setup_id)
        save_calibration(site.settings.data_dir, standing.proposal.calibration(standing.counts_from))
        audit.record(session, actor, "calibration accepted", detail=setup_id)


def withdraw(site: Site, actor: Actor, setup_id: str) -> None:
    """End a setup's calibration. Its results are in proportional units again, and are held."""
    with site.db.write() as session:
        standing = _find(site, session, setup_id)
        if not (standing.calibration and standing.calibration.accepted):
            raise Refusal("not_accepted", "No calibration is accepted for this scanner, protocol and tracer.")
        changes = {"accepted": False, "tracer": standing.setup.tracer}
        save_calibration(site.settings.data_dir, standing.calibration.model_copy(update=changes))
        audit.record(session, actor, "calibration withdrawn", detail=setup_id)


def forget_exams(site: Site, actor: Actor, setup_id: str) -> None:
    """Drop a setup's scores, as after a change that the header does not show. Its calibration is not touched."""
    with site.db.write() as session:
        _find(site, session, setup_id)
        session.execute(delete(Scoring).filter_by(setup_id=setup_id))
        audit.record(session, actor, "exams forgotten", detail=setup_id)


def release(site: Site, actor: Actor, setup_id: str) -> int:
    """Retry the held jobs that a calibration in force now covers, and return how many those are."""
    with site.db.read() as session:
        jobs = _releasable(site, session, _find(site, session, setup_id), _held_jobs(session))
    return len(control.retry_held(site, actor, Job.id.in_([job.id for job in jobs])))


def overview(site: Site, setup_id: str | None = None) -> list[dict[str, Any]]:
    """Describe each setup, or only the one named, as the API and `petac calibrations --json` give it."""
    with site.db.read() as session:
        held = _held_jobs(session)
        setups = [setup for setup in _setups(site, session) if setup_id in (None, setup.id)]
        return [_entry(site, session, standing_of(site, session, setup), held) for setup in setups]


def _setups(site: Site, session: Session) -> list[Setup]:
    scored = map(SETUPS.validate_json, filter(None, session.scalars(select(Scoring.setup).distinct())))
    setups = {*scored, *(one.setup for one in all_calibrations(site.settings.data_dir))}
    return sorted(setups, key=lambda setup: [value or "" for value in setup.fields().values()])


def _find(site: Site, session: Session, setup_id: str) -> Standing:
    if setup := next((setup for setup in _setups(site, session) if setup.id == setup_id), None):
        return standing_of(site, session, setup)
    raise Refusal("not_found", "There is no calibration with that id. Look for it in the list of calibrations.")


def _held_jobs(session: Session) -> list[Job]:
    held = Job.deliveries.any(Delivery.status == DeliveryStatus.HELD)
    return [job for job in session.scalars(select(Job).where(held).order_by(Job.number)) if "scanner" in job.report]


def _of_setup(setup: Setup, jobs: list[Job]) -> list[Job]:
    return [job for job in jobs if setup in (own := setup_of(job), replace(own, tracer=None))]


def _releasable(site: Site, session: Session, standing: Standing, held: list[Job]) -> list[Job]:
    """A result stays held if its own reference shows that the calibration would give it a false SUV."""
    jobs = []
    for job in _of_setup(standing.setup, held):
        if not job.report["overridden"] and (calibration := accepted_for(site.settings, job)):
            stored = session.scalar(select(Scoring.score).filter_by(job_id=job.id))
            score = SiteScore.model_validate_json(stored) if stored else None
            exam = score.with_table(calibration.table) if score and not score.mismatch else None
            if exam is None or abs(deviation(calibration, exam)) <= GROSS:
                jobs.append(job)
    return jobs


def _entry(site: Site, session: Session, standing: Standing, held: list[Job]) -> dict[str, Any]:
    setup, found, proposal = standing.setup, standing.calibration, standing.proposal
    unscored = select(Scoring).join(Job).where(Scoring.setup_id == setup.id, Scoring.score.is_(None))
    unscored = unscored.where(Job.superseded_by.is_(None)).order_by(Scoring.number.desc()).limit(MOST_EXAMS)
    errors = dict(zip((exam.name for exam in proposal.site.exams), proposal.site.errors_percent, strict=True))
    return SETUPS.dump_python(setup) | {
        "id": setup.id,
        "status": standing.status,
        "accepted": _accepted_entry(found) if found and found.accepted else None,
        "measured": {
            "exams": len(proposal.site.exams),
            "patients": proposal.site.patients,
            "patients_needed": RUN if proposal.bridged_from else LEAST_PATIENTS,
            "scale": proposal.site.scale,
            "limits_percent": proposal.site.limits_percent,
            "hot_spots": len(proposal.site.hot_spot_errors_percent),
            "hot_spot_limits_percent": proposal.site.hot_spot_limits_percent,
            "worst_hot_spot_percent": max(proposal.site.hot_spot_errors_percent, key=abs, default=None),
            "diameters_mm": proposal.diameters_mm,
            "table_cm2": proposal.table and proposal.table.water_cm2,
            "bridged_from": proposal.bridged_from and proposal.bridged_from.setup.id,
        },
        "missing": [{"code": one.code, "detail": one.message} for one in proposal.missing],
        "exams": [_exam_entry(score, errors.get(score.name), standing) for score in reversed(standing.scores)],
        "unscored": [{"job_id": row.job_id, "detail": row.detail} for row in session.scalars(unscored)],
        "held": len(_of_setup(setup, held)),
        "releasable": len(_releasable(site, session, standing, held)),
    }


def _accepted_entry(found: Calibration) -> dict[str, Any]:
    plain = {"scale", "exams", "measured_on", "hot_spot_limits_percent", "diameters_mm", "bridged_from"}
    more = {"limits_percent": found.limits_of_agreement_percent, "table_cm2": found.table and found.table.water_cm2}
    return found.model_dump(mode="json", include=plain) | more


def _exam_entry(score: SiteScore, error_percent: float | None, standing: Standing) -> dict[str, Any]:
    """An exam's error is at the accepted scale if there is one, so that a drift shows."""
    if (found := standing.calibration) and found.accepted:
        exam = None if score.mismatch else score.with_table(found.table)
        error_percent = 100 * (exam.gain(found.scale) - 1) if exam else None
    return {
        "job_id": None if score.name.startswith("deleted") else score.name,
        "diameter_mm": score.diameter_mm,
        "error_percent": error_percent,
        "alignment": score.alignment and score.alignment.model_dump(),
        "left_out": score.mismatch or standing.proposal.left_out.get(score.name),
    }
