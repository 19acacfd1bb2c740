"""Series that arrive in pieces, by STOW-RS or C-STORE: which job takes an instance, and when that job may start."""

import os
import secrets
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sqlalchemy import select
from sqlalchemy.orm import Session

from petac_imaging.dicom import Instance, Series
from petac_imaging.refusal import Refusal
from petac_jobs import admission, patients, references, states, superseding, versions
from petac_jobs.plan import Choices, Plan, plan_for, traits_of
from petac_jobs.settings.schema import Traits
from petac_jobs.site import OpenTransfer, Site
from petac_jobs.store import audit
from petac_jobs.store.audit import Actor
from petac_jobs.store.folders import sync
from petac_jobs.store.tables import UNFINISHED, Job, Status
from petac_jobs.versions import Arrival, Change, Comparer, Member, Version

INCOMPLETE = "incomplete_series"


@dataclass(frozen=True)
class _Instalment:
    """The instances of one series that came together, and what is to be done with that series."""

    arrivals: dict[str, Arrival]  # by content name
    members: list[Member]  # in the order of arrival
    last: Instance
    plan: Plan


class Transfer:
    """One STOW-RS request or one association. Use it as a context manager: while it is open, its series wait."""

    def __init__(self, site: Site, actor: Actor, via: str) -> None:
        self.site, self.actor, self.via = site, actor, via
        self._id = secrets.token_hex(8)
        self._open = OpenTransfer(actor.name, time.time(), is_request=via == "stow")
        self._comparer = Comparer()
        self._job_ids: dict[str, str] = {}  # by series UID
        self._plans: dict[Traits, Plan] = {}

    def __enter__(self) -> Self:
        self.site.open_transfers.add(self._open)
        return self

    def __exit__(self, *error: object) -> None:
        self.site.open_transfers.discard(self._open)
        self._comparer.close()

    def add(self, arrivals: Sequence[Arrival]) -> None:
        """Move synced instances of one NAC series from the spool into that series' job, and start it if it is whole."""
        last = arrivals[-1].instance
        named = {arrival.name: arrival for arrival in arrivals}
        instalment = _Instalment(named, versions.members_of(arrivals), last, self._plan(last))
        versions.cache_headers(arrivals)
        self._open.series_uids.add(last.series_uid)
        job, may_start = self._add_new_slice(instalment) if len(arrivals) == 1 else None, True
        if job is None:
            self._compare_ahead(instalment)
            with self.site.db.write() as session:
                job, may_start = self._add_to_series(session, instalment)
        if job:
            self._job_ids[last.series_uid] = job.id
            if may_start and job.status == Status.RECEIVING and job.received == job.expected:
                queue_if_whole(self.site, job)

    def _plan(self, instance: Instance) -> Plan:
        by_header = any(rule.tracer or rule.station or rule.description for rule in self.site.settings.rules)
        traits = traits_of(versions.first_frame_header(instance)) if by_header else Traits()
        if traits not in self._plans:
            self._plans[traits] = plan_for(self.site.settings, self.actor.name, self.via, traits, Choices())
        return self._plans[traits]

    def _add_new_slice(self, instalment: _Instalment) -> Job | None:
        """Take the usual slice, a new one for the series' only job, without loading the rows of the others."""
        with self.site.db.write() as session:
            jobs = superseding.current_jobs(self.site, session, instalment.last.series_uid)
            if len(jobs) != 1 or ((job := jobs[0]).status, job.plan) != (Status.RECEIVING, instalment.plan.digest):
                return None
            if not job.turns or versions.has_counterpart(session, job.id, instalment.members[0]):
                return None
            [member] = self._stamped(job, instalment.members)
            versions.save_members(session, job.id, [], [member])
            job.received += member.slices
            self._record(session, job, instalment, member, [member.name])
        return job

    def _compare_ahead(self, instalment: _Instalment) -> None:
        """Read and decode what must be compared, before the write lock is taken. The comparer remembers it."""
        with self.site.db.read() as session, suppress(OSError, Refusal):  # a file may be erased meanwhile
            for job in superseding.current_jobs(self.site, session, instalment.last.series_uid):
                if _is_routed(job) or job.plan == instalment.plan.digest:
                    self._merge(job, self._members(session, job), instalment)

    def _add_to_series(self, session: Session, instalment: _Instalment) -> tuple[Job | None, bool]:
        """Return the job that now holds the instalment, and whether a matching count may start it at once."""
        site, plan, series_uid = self.site, instalment.plan, instalment.last.series_uid
        own = session.scalar(select(Job).filter_by(id=self._job_ids.get(series_uid, "")))
        if own and own.erased:
            return None, False  # a user deleted the job during this transfer, so the rest of it is not kept either
        jobs = superseding.current_jobs(site, session, series_uid)
        base = _job_to_build_on(jobs, plan)
        before = self._members(session, base) if base else []
        version, change, newest = self._merge(base, before, instalment)
        job = self._job_for(session, base, change, instalment, is_own=base is own)
        if base and job is not base:
            kept = version.members.keys() & {member.name for member in before}
            _link([site.folders.input(base.id) / name for name in kept], site.folders.input(job.id))
        saved = versions.load_members(session, job.id) if job is base else []
        versions.save_members(session, job.id, saved, version.members.values())
        job.received = sum(member.slices for member in version.members.values())
        if Change.CORRECTED in change:  # the rules decide anew, since they may go by the tracer
            for delivery in job.deliveries:
                if delivery.destination not in plan.deliveries:
                    session.delete(delivery)
        if change:
            job.study_uid, job.label = instalment.last.study_uid, instalment.last.series_label
            job.expected = instalment.last.expected_images
            patients.note(job, instalment.last)
        self._record(session, job, instalment, newest, version.members.keys() - {member.name for member in before})
        for other in filter(_is_routed, jobs):
            if other is not base and self._is_corrected(session, other, instalment):
                superseding.supersede(session, other, job)
        all_came_now = all(member.transfer == self._id for member in version.members.values())
        return job, bool(change & (Change.ADDED | Change.CORRECTED)) or all_came_now

    def _is_corrected(self, session: Session, job: Job, instalment: _Instalment) -> bool:
        """Return whether the instalment contradicts a job that does not take it, such as one for another model."""
        members = self._members(session, job)
        versions.save_members(session, job.id, versions.load_members(session, job.id), members)  # to read them once
        return Change.CORRECTED in self._merge(job, members, instalment)[1]

    def _job_for(
        self, session: Session, base: Job | None, change: Change, instalment: _Instalment, is_own: bool
    ) -> Job:
        """Return `base`, reopened if need be, or else a new job that takes over from it."""
        site, plan, corrected = self.site, instalment.plan, Change.CORRECTED in change
        earlier = base or superseding.last_job(session, instalment.last.series_uid)
        least = _least_slices(earlier, is_new_version=corrected or not base) if earlier else 0
        if base and base.plan == plan.digest:
            if is_own and base.status == Status.CANCELLED:
                base.content = None
                return base  # cancelled during this transfer: the images are kept, for a retry
            # A job that has failed is not run again for each further repeat.
            has_just_failed = base.status == Status.FAILED and base.heard_at is not None
            # Nor is one that sends its picture, or a PACS that forwards the study for each new image would never stop.
            has_picture = "qc" in base.report.get("outputs", {}) and base.status == Status.FAILED
            if not change and (has_just_failed or has_picture or admission.is_reusable(site, base)):
                return base
            if _may_reopen(session, base, change):
                if base.status != Status.RECEIVING:
                    states.receive(base)
                base.least_slices = least
                return base
        if not base:  # a correction is taken even by a full queue, or the wrong series would be delivered
            admission.require_place_in_queue(site, session)
        job = admission.new_job(site, session, self.actor, self.via, Series([instalment.last]), plan)
        job.least_slices = least
        if base and (corrected or base.plan == plan.digest or (change and base.sender == self.actor.name)):
            if base.plan == plan.digest and not corrected and base.status != Status.CANCELLED:
                admission.order_deliveries(job, superseding.wanted_deliveries(base))
            superseding.supersede(session, base, job)
        return job

    def _members(self, session: Session, job: Job) -> list[Member]:
        if members := versions.load_members(session, job.id):
            return members
        paths = self.site.folders.input(job.id).iterdir()  # of an upload by REST, or of petac 0.3
        return [versions.members_of([Arrival(path, path.name, versions.stored_instance(path))])[0] for path in paths]

    def _merge(self, job: Job | None, members: list[Member], instalment: _Instalment) -> tuple[Version, Change, Member]:
        """Return the version that the instalment makes of a job's members, how it differs, and the last to arrive."""

        def find(name: str) -> Instance:
            if name in instalment.arrivals:
                return instalment.arrivals[name].instance
            return versions.stored_instance(self.site.folders.input(job.id if job else "") / name)

        version, change, arrived = Version(members), Change(0), self._stamped(job, instalment.members)
        if job and (keeps := _keeps_on_fresh_start(job, version, arrived[0])):
            version.keep(filter(keeps, members))
            change = Change.CORRECTED
        for member in arrived:
            change |= version.add(member, lambda old, new: self._comparer.likeness((old, new), find))
        return version, change, arrived[-1]

    def _stamped(self, job: Job | None, members: Sequence[Member]) -> list[Member]:
        """Return the members marked with their turn, this transfer and the current burst."""
        turns, burst = (job.turns, job.bursts) if job else (0, 0)
        if job is None or job.heard_at is None or time.time() - job.heard_at > self.site.settings.quiet_s:
            burst += 1
        return [one._replace(turn=turn, transfer=self._id, burst=burst) for turn, one in enumerate(members, turns + 1)]

    def _record(
        self, session: Session, job: Job, instalment: _Instalment, newest: Member, new_names: Iterable[str]
    ) -> None:
        """Move the new files in, and note in the job that its sender has been heard."""
        admission.move_in(self.site, job.id, {name: instalment.arrivals[name].path for name in new_names})
        job.turns, job.bursts = newest.turn, newest.burst
        job.arrived_at = job.heard_at = time.time()
        if instalment.plan.validate:
            references.ask_for_score(self.site, session, job)
        if self._job_ids.get(job.series_uid) != job.id or job.status == Status.RECEIVING:
            admission.order_deliveries(job, instalment.plan.deliveries)
        if self._job_ids.get(job.series_uid) != job.id:
            audit.record_once(session, self.actor, "sent", job.id, self.via)


def _job_to_build_on(jobs: Sequence[Job], plan: Plan) -> Job | None:
    """Return the current job that new instances add to. An upload with other options is never that job."""
    usable = [job for job in jobs if job.plan == plan.digest or job.via != "rest"]
    return max(
        usable,
        key=lambda job: (job.plan == plan.digest, job.status == Status.RECEIVING, _is_routed(job), job.number),
        default=None,
    )


def _is_routed(job: Job) -> bool:
    """Return whether the job is more than a trial upload."""
    return job.via != "rest" or bool(job.deliveries)


def _least_slices(earlier: Job, is_new_version: bool) -> int:
    """Return how many slices to wait for. Where no count vouches, a shorter version is more likely a pause."""
    was_uncounted = earlier.received > (earlier.expected or 0) and not _is_misfit(earlier)
    return max(earlier.least_slices, earlier.received if is_new_version and was_uncounted else 0)


def _keeps_on_fresh_start(job: Job, version: Version, first: Member) -> Callable[[Member], bool] | None:
    """Return which members stay if `first` shows that the sender starts the series afresh, and otherwise None."""
    shared = {member.shared for member in version.members.values()}
    if job.content and first.shared not in shared:
        return lambda member: False
    # The sender may now leave out the instances that did not fit.
    if _is_misfit(job) and job.heard_at is None and version.counterpart(first):
        return lambda member: len(shared) > 1 and member.shared == first.shared
    return None


def _is_misfit(job: Job) -> bool:
    """Return whether the job failed because its instances form no volume, for another reason than a gap."""
    return job.status == Status.FAILED and not job.content and job.error_code != INCOMPLETE


def _may_reopen(session: Session, job: Job, change: Change) -> bool:
    """Return whether a job may take a changed series itself. One whose result anybody has seen keeps its record."""
    if job.via == "rest" or job.status == Status.CANCELLED or any(delivery.attempts for delivery in job.deliveries):
        return False
    if job.status in UNFINISHED or job.error_code == INCOMPLETE:
        return True
    return bool(change) and Change.CORRECTED not in change and not audit.has(session, "fetched", job.id)


def _link(files: Sequence[Path], folder: Path) -> None:
    for file in files:
        os.link(file, folder / file.name)
    sync([folder])


def queue_if_whole(site: Site, seen: Job, silent_s: float = 0) -> None:
    """Queue a receiving job if its series is whole, or fail it if the sender's silence leaves no hope of that.

    `seen` is the job's row as the caller read it. Nothing is changed if more instances have come since.
    """
    with site.db.read() as session:
        members = versions.load_members(session, seen.id)
    folder, stalled = site.folders.input(seen.id), silent_s > site.settings.stall_s
    names = [member.name for member in members] or [path.name for path in folder.iterdir()]
    series = Series(versions.stored_instance(folder / name) for name in names)
    is_mixed = len({member.shared for member in members}) > 1
    if problem := series.problem():
        # More slices mend a gap, and the rest of a correction mends a mixture.
        may_mend = problem.code == INCOMPLETE or (is_mixed and len({member.transfer for member in members}) > 1)
        if not (stalled or (silent_s and not may_mend)):
            return
    elif not stalled and (is_mixed or any(member.doubted for member in members) or seen.received < seen.least_slices):
        return  # the sender seems to be in the middle of a correction
    elif is_mixed:
        problem = Refusal(
            "mixed_series",
            f"{series.label} has images that differ in the patient's weight or in the injection, as if from before and "
            "after a correction. Send the whole series again.",
        )
    with site.db.write() as session:
        job = session.get_one(Job, seen.number)
        if (job.status, job.turns) != (Status.RECEIVING, seen.turns):
            return  # whoever changed it looks again
        if problem:
            states.fail(job, problem.code, problem.message)
        else:
            job.least_slices = 0
            _queue(site, session, job, versions.content_digest(names))
    site.job_queued.set()


def _queue(site: Site, session: Session, job: Job, content: str) -> None:
    """Queue the job, unless an upload by REST has overtaken it with the same files."""
    job.content = content
    if twin := admission.job_with_same_input(site, session, job.series_uid, job.plan, content):
        admission.order_deliveries(twin, superseding.wanted_deliveries(job))
        twin.arrived_at, twin.heard_at = job.arrived_at, job.heard_at
        superseding.supersede(session, job, twin)
        job.error_code, job.error_detail = "duplicate", f"Job {twin.id} stands for the same series."
    else:
        states.queue(job)
