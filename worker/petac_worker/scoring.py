"""Scoring a job's exam against the scanner's own corrected PET and CT, under a lease like a job's."""

from petac_imaging.dicom import choose_nac, find_series
from petac_imaging.refusal import Refusal
from petac_jobs import calibrations, references
from petac_jobs.delivery.gate import setup_of
from petac_jobs.logs import log
from petac_jobs.site import Site
from petac_jobs.store.tables import Job, Scoring
from petac_models.calibration import Setup, all_calibrations, bridgeable, stored_calibration
from petac_models.model import Model
from petac_validation.calibration import score_exam
from petac_validation.exams.finding import read_dicom_exam
from petac_validation.site_scores import SiteScore


def score_job(site: Site, claimed: Scoring, job: Job, model: Model) -> None:
    """Store the exam's score, or why it has none, and look for a drift."""
    setup, score, refusal = setup_of(job), None, None
    try:
        score = _measure(site, job, setup, model)
    except Refusal as error:
        refusal = error
    with references.holding(site, claimed) as (session, scoring):
        if scoring is None:
            return  # more has arrived, so the exam will be scored again
        scoring.due_at = scoring.lease = None
        if refusal and refusal.code == "no_reference" and scoring.score and scoring.content == job.content:
            return  # the NAC was sent again after its references had been erased
        scoring.setup_id, scoring.setup = setup.id, calibrations.SETUPS.dump_json(setup).decode()
        scoring.content, scoring.score = job.content, score.model_dump_json() if score else None
        scoring.alignment = score.alignment.model_dump() if score and score.alignment else {}
        scoring.detail = score.mismatch if score else str(refusal)
        log("scored" if score else "not scored", job=job.id, code=refusal and refusal.code)
        if score:
            scoring.scored_at = scoring.scored_at or score.scored_at  # scoring it again does not make an exam new
            calibrations.watch_for_drift(site, session, setup)


def _measure(site: Site, job: Job, setup: Setup, model: Model) -> SiteScore:
    folder, data_dir = references.study_folder(site, job.study_uid), site.settings.data_dir
    if not folder.is_dir():
        raise Refusal("no_reference", "The scanner's corrected PET has not come. Send the whole study.")
    if model.card.sha256 != setup.model_sha256:
        raise Refusal("model_replaced", "The model has been replaced since this job ran. Send the study again.")
    found = find_series([site.folders.input(job.id), folder])
    nac = choose_nac(found, job.series_uid)[0]
    exam = read_dicom_exam(nac, found.series, None)
    with site.db.read() as session:
        earlier = [score for score in calibrations.recent_scores(session, setup) if score.name != job.id]
    own = stored_calibration(data_dir, setup)
    accepted = own if own and own.accepted else bridgeable(setup, all_calibrations(data_dir))
    return score_exam(model, exam, "", nac.patient_key, earlier, accepted, job.override)
