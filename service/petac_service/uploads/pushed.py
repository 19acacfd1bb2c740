"""Sorting the instances that STOW-RS and C-STORE bring: keep, discard or fail."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from petac_imaging.dicom import Instance, Kind, read_instance
from petac_imaging.refusal import Refusal
from petac_jobs.admission import content_name
from petac_jobs.headers import remember
from petac_jobs.logs import log
from petac_jobs.receiving import Sending
from petac_jobs.site import Site
from petac_jobs.store import audit
from petac_jobs.store.audit import Actor
from petac_jobs.store.folders import sync
from petac_service.metrics import INSTANCES

# Failure reasons, which both protocols share (PS3.4 B.2.3, PS3.18 I.2.2)
OUT_OF_RESOURCES, OTHER_STUDY, NOT_UNDERSTOOD, TRANSFER_SYNTAX = 0xA700, 0xA900, 0xC000, 0xC122
FAILURES = {"truncated_file": NOT_UNDERSTOOD, "unsupported_transfer_syntax": TRANSFER_SYNTAX}


@dataclass(frozen=True)
class Receipt:
    sop_class_uid: str = ""
    sop_instance_uid: str = ""
    failure: int = 0
    detail: str = ""


@dataclass(frozen=True)
class Examined:
    path: Path
    receipt: Receipt
    instance: Instance | None = None  # of a file that is not refused
    name: str = ""  # by its content, of one that is to be kept


def examine(path: Path, study: str | None = None) -> Examined:
    try:
        instance = read_instance(path)
    except Refusal as refusal:
        return Examined(path, Receipt(failure=NOT_UNDERSTOOD, detail=refusal.code))
    uids = instance.sop_class_uid, instance.sop_instance_uid
    if study not in (None, instance.study_uid):
        return Examined(path, Receipt(*uids, OTHER_STUDY, "other_study"))
    if instance.kind is not Kind.NAC:
        return Examined(path, Receipt(*uids), instance)
    # Any other fault, such as a dynamic series, is no fault of the sending. It shows as a failed job.
    if instance.problem and instance.problem.code in FAILURES:
        return Examined(path, Receipt(*uids, FAILURES[instance.problem.code], instance.problem.code))
    return Examined(path, Receipt(*uids), instance, remember(content_name(path), instance))


def take_pushed(sending: Sending, files: Sequence[Examined], synced: bool = False) -> None:
    """A routing rule sends whole studies and retries any failure for ever, so what is well formed but of no use,
    petac's own output included, counts as stored."""
    wanted: dict[str, list[tuple[Examined, Instance]]] = {}
    for one in files:
        if one.instance is None:
            reason = f"0x{one.receipt.failure:04X}"
            log("instance refused", level=logging.WARNING, who=sending.actor.name, reason=reason)
            INSTANCES.labels(sending.via, "refused").inc()
        elif one.name:
            wanted.setdefault(one.instance.series_uid, []).append((one, one.instance))
        else:
            _note_discarded(sending.site, sending.actor, one.instance.series_uid, one.instance.kind)
            INSTANCES.labels(sending.via, "discarded").inc()
    for arrived in wanted.values():
        named = {one.name: one.path for one, _ in arrived}
        if not synced:
            sync(named.values())
        sending.add(arrived[0][1], named)
        INSTANCES.labels(sending.via, "kept").inc(len(arrived))


@lru_cache(256)  # once for a series, not for each of its slices
def _note_discarded(site: Site, actor: Actor, series_uid: str, kind: Kind) -> None:
    with site.db.write() as session:
        audit.record(session, actor, "discarded", detail=f"{kind}, series {series_uid[:64]!a}")
