"""Series that arrive in pieces, by STOW-RS or C-STORE: one job each, queued as soon as the series is whole."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import bindparam, select, update
from sqlalchemy.orm import Session

from petac_imaging.dicom import Instance, Series
from petac_imaging.dicom.suv.tracer import radiopharmaceutical, tracer_of
from petac_imaging.refusal import Refusal
from petac_jobs import admission, states
from petac_jobs.control import find_job
from petac_jobs.headers import recall
from petac_jobs.plan import Plan, Wishes, plan_for
from petac_jobs.site import Site
from petac_jobs.store import audit
from petac_jobs.store.audit import Actor
from petac_jobs.store.folders import remove, sync
from petac_jobs.store.tables import Job, Status

INCOMPLETE = "incomplete_series"
RESENT = "resent"  # a folder of links to the instances that came a second time

# All that most slices need of the table. Built once and run without the ORM, which would double the cost of a slice.
_RECEIVING = select(Job.id).filter_by(
    status=Status.RECEIVING, **{column: bindparam(column) for column in ("series_uid", "plan", "sender", "via")}
)
_COUNT = update(Job).where(Job.id == bindparam("job_id"))
_MORE = Job.received + bindparam("frames")
_SHORT = (Job.status == Status.RECEIVING) & (Job.expected.is_(None) | (Job.expected > _MORE))
_COUNT_IF_SHORT = _COUNT.where(_SHORT).values(received=_MORE, due_at=bindparam("now"))


class _Begun(NamedTuple):
    series_uid: str
    plan: Plan
    job_id: str


@dataclass
class Sending:
    """One request or association. It remembers the series that it is in the middle of."""

    site: Site
    actor: Actor
    via: str
    _begun: _Begun | None = None

    def add(self, first: Instance, named: dict[str, Path]) -> None:
        """Take synced instances of one NAC series from the spool, by their content names, into the series' job."""
        begun, self._begun = self._begun, None  # so that a failure is followed by a new count
        if not begun or begun.series_uid != first.series_uid:
            begun = self._add_and_count(self._plan(first), first, named)
        elif not self._add_in_the_middle(begun.job_id, first, named):
            begun = self._add_and_count(begun.plan, first, named)
        self._begun = begun

    def _plan(self, first: Instance) -> Plan:
        by_tracer = any(rule.tracer for rule in self.site.settings.rules)  # else the header need not be parsed again
        tracer = tracer_of(radiopharmaceutical(Series([first]).header)) if by_tracer else None
        return plan_for(self.site.settings, self.actor.name, self.via, tracer, Wishes())

    def _add_in_the_middle(self, job_id: str, first: Instance, named: dict[str, Path]) -> bool:
        """A power cut may lose this count. The files are the truth, and each sending begins by counting them."""
        folder = self.site.folders.input(job_id)
        if any((folder / name).exists() for name in named):
            return False
        values = {"job_id": job_id, "frames": len(named) * len(first.frames), "now": time.time()}
        with self.site.db.write_unsynced() as connection:
            if still_short := bool(connection.execute(_COUNT_IF_SHORT, values).rowcount):
                admission.move_in(self.site, job_id, named)
        return still_short

    def _add_and_count(self, plan: Plan, first: Instance, named: dict[str, Path]) -> _Begun | None:
        site, series, expected = self.site, Series([first]), first.expected_slices
        with site.db.write() as session:
            key = {"series_uid": series.uid, "plan": plan.digest, "sender": self.actor.name, "via": self.via}
            job_id = session.connection().scalar(_RECEIVING, key)
            if not (job_id := job_id or _place(site, session, self.actor, self.via, series, plan, named)):
                return None
            admission.move_in(site, job_id, named)
            received = len(_names(site.folders.input(job_id))) * len(first.frames)
            counts = {"job_id": job_id, "received": received, "expected": expected, "due_at": time.time()}
            session.flush()
            session.connection().execute(_COUNT, counts)
        if expected and received >= expected and not first.problem:
            queue_if_whole(site, job_id)
            return None
        return _Begun(series.uid, plan, job_id)


def queue_if_whole(site: Site, job_id: str) -> Refusal | None:
    """Queue a receiving job, or return what is wrong with its series so far."""
    folder = site.folders.input(job_id)
    names = _names(folder)
    if problem := Series([recall(folder / name) for name in names]).problem():
        return problem
    with site.db.write() as session:
        job = find_job(session, job_id)
        if job.status != Status.RECEIVING or _names(folder) != names:
            return None  # whoever changed it looks again
        job.content = admission.content_digest(names)
        others = admission.earlier_jobs(session, job.series_uid, job.plan)
        if twin := next((it for it in others if it.content == job.content and admission.stands(site, it)), None):
            admission.order_deliveries(twin, {each.destination: each.outputs for each in job.deliveries})
            job.error_code, job.error_detail = "duplicate", f"Job {twin.id} stands for the same series."
            states.cancel(job)
        else:
            states.queue(job)
    site.job_queued.set()
    return None


def _place(
    site: Site, session: Session, actor: Actor, via: str, series: Series, plan: Plan, named: dict[str, Path]
) -> str | None:
    """The id of the receiving job that is to take these instances. None where a job has them already."""
    earlier = admission.earlier_jobs(session, series.uid, plan.digest)
    job = next((job for job in earlier if job.status == Status.RECEIVING), None)
    job = job or _holder(site, earlier, named) or _open(site, session, actor, via, series, plan, earlier)
    admission.order_deliveries(job, plan.deliveries)
    audit.record_once(session, actor, "sent", job.id, via)
    return job.id if job.status == Status.RECEIVING else None


def _holder(site: Site, earlier: Sequence[Job], named: dict[str, Path]) -> Job | None:
    """The job that has all these instances already: a sender repeats itself, or missed our reply."""
    for job in earlier:
        folder = site.folders.input(job.id)
        if all((folder / name).exists() for name in named) and admission.stands(site, job):
            resent = site.folders.job(job.id) / RESENT
            _link([folder / name for name in named], resent)
            if _names(resent) == _names(folder):  # that sending is over, and no part of any later one
                remove(resent)
            return job
    return None


def _open(
    site: Site, session: Session, actor: Actor, via: str, series: Series, plan: Plan, earlier: Sequence[Job]
) -> Job:
    last = earlier[0] if earlier else None
    # With no count in the header, these may be the rest of a series whose pause outlasted the quiet period.
    uncounted = series.instances[0].expected_slices is None
    if last and (last.error_code == INCOMPLETE or (uncounted and _unsent(site, last))):
        states.receive(last)
        return last
    job = admission.new_job(site, session, actor, via, series, plan)
    if last:
        # What was acknowledged as a repeat will not come again. Nothing else is borrowed from a counted series,
        # which would be whole at once, with old slices among the new.
        lent = site.folders.input(last.id) if uncounted else site.folders.job(last.id) / RESENT
        _link(_recent(lent, float("inf") if uncounted else site.settings.stall_s), site.folders.input(job.id))
    return job


def _unsent(site: Site, job: Job) -> bool:
    return admission.stands(site, job) and not any(delivery.attempts for delivery in job.deliveries)


def _link(files: Sequence[Path], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for file in files:
        if not (folder / file.name).exists():
            os.link(file, folder / file.name)
        os.utime(file)
    sync([folder])


def _recent(folder: Path, age_s: float) -> list[Path]:
    return [file for file in folder.glob("*") if time.time() - file.stat().st_mtime < age_s]


def _names(folder: Path) -> set[str]:
    return set(os.listdir(folder))  # noqa: PTH208 (up to once for each slice, so without Path objects)
