"""Sorting the instances that STOW-RS and C-STORE bring: keep, discard or fail."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from petac_imaging.dicom import Instance, Kind, read_instance
from petac_imaging.refusal import Refusal
from petac_jobs import references
from petac_jobs.logs import log
from petac_jobs.receiving import Transfer
from petac_jobs.site import Site
from petac_jobs.store import audit
from petac_jobs.store.audit import Actor
from petac_jobs.store.folders import sync
from petac_jobs.versions import Arrival, content_name
from petac_service.metrics import INSTANCES

# Failure reasons, which both protocols share (PS3.4 B.2.3, PS3.18 I.2.2)
OUT_OF_RESOURCES, OTHER_STUDY, NOT_UNDERSTOOD, TRANSFER_SYNTAX = 0xA700, 0xA900, 0xC000, 0xC122
FAILURES = {"truncated_file": NOT_UNDERSTOOD, "unsupported_transfer_syntax": TRANSFER_SYNTAX}


@dataclass(frozen=True)
class Receipt:
    """What the sender is told of one instance."""

    sop_class_uid: str = ""
    sop_instance_uid: str = ""
    failure: int = 0
    detail: str = ""


@dataclass(frozen=True)
class Examined:
    """One file in the spool, after its header has been read."""

    path: Path
    receipt: Receipt
    instance: Instance | None = None  # of a file that is not refused
    name: str = ""  # by its content, of one that is to be kept


def examine(path: Path, study: str | None = None) -> Examined:
    """Read a file's header, and decide whether it is kept, discarded or refused."""
    try:
        instance = read_instance(path)
    except Refusal as refusal:
        return Examined(path, Receipt(failure=NOT_UNDERSTOOD, detail=refusal.code))
    uids = instance.sop_class_uid, instance.sop_instance_uid
    if study not in (None, instance.study_uid):
        return Examined(path, Receipt(*uids, OTHER_STUDY, "other_study"))
    if instance.kind is not Kind.NAC:
        return Examined(path, Receipt(*uids), instance)
    # Any other fault, such as an impossible geometry, is no fault of the sender. It shows as a failed job.
    if instance.problem and instance.problem.code in FAILURES:
        return Examined(path, Receipt(*uids, FAILURES[instance.problem.code], instance.problem.code))
    return Examined(path, Receipt(*uids), instance, content_name(path))


def take_pushed(transfer: Transfer, files: Sequence[Examined]) -> None:
    """Give the NAC instances to their jobs, keep the references that a rule asks for, and note the others.

    A routing rule sends whole studies and retries any failure for ever. So an instance that is well formed but of no
    use, such as petac's own output, counts as stored.
    """
    wanted: dict[str, list[Arrival]] = {}
    to_compare: list[tuple[Path, Instance]] = []
    for one in files:
        if one.instance is None:
            reason = f"0x{one.receipt.failure:04X}"
            log("instance refused", level=logging.WARNING, who=transfer.actor.name, reason=reason)
            INSTANCES.labels(transfer.via, "refused").inc()
        elif one.name:
            wanted.setdefault(one.instance.series_uid, []).append(Arrival(one.path, one.name, one.instance))
        elif references.is_wanted(transfer.site, transfer.actor.name, transfer.via, one.instance):
            to_compare.append((one.path, one.instance))
        else:
            _note_discarded(transfer.site, transfer.actor, one.instance.series_uid, one.instance.kind)
            INSTANCES.labels(transfer.via, "discarded").inc()
    if to_compare:
        references.keep(transfer.site, to_compare)
        INSTANCES.labels(transfer.via, "reference").inc(len(to_compare))
    for arrivals in wanted.values():
        sync(arrival.path for arrival in arrivals)
        transfer.add(arrivals)
        INSTANCES.labels(transfer.via, "kept").inc(len(arrivals))


@lru_cache(256)  # once for a series, not for each of its slices
def _note_discarded(site: Site, actor: Actor, series_uid: str, kind: Kind) -> None:
    with site.db.write() as session:
        audit.record(session, actor, "discarded", detail=f"{kind}, series {series_uid[:64]!a}")
