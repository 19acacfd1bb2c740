"""Sorting the instances that STOW-RS and C-STORE bring: keep, discard or fail."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from petac_imaging.dicom import Instance, Kind, read_instance
from petac_imaging.refusal import Refusal
from petac_service.metrics import INSTANCES
from petac_worker.jobs.receiving import add_instances
from petac_worker.logs import log
from petac_worker.site import Site
from petac_worker.store import audit
from petac_worker.store.audit import Actor

# Failure reasons, which both protocols share (PS3.4 B.2.3, PS3.18 I.2.2)
OUT_OF_RESOURCES, OTHER_STUDY, NOT_UNDERSTOOD, TRANSFER_SYNTAX = 0xA700, 0xA900, 0xC000, 0xC122
FAILURES = {"truncated_file": NOT_UNDERSTOOD, "unsupported_transfer_syntax": TRANSFER_SYNTAX}


@dataclass(frozen=True)
class Receipt:
    sop_class_uid: str = ""
    sop_instance_uid: str = ""
    failure: int = 0
    detail: str = ""


def take_pushed(site: Site, actor: Actor, via: str, files: Sequence[Path], study: str | None = None) -> list[Receipt]:
    """One receipt for each file. A routing rule sends whole studies and retries any failure for ever, so what is well
    formed but of no use, petac's own output included, counts as stored."""
    receipts = []
    wanted: dict[str, list[tuple[Path, Instance]]] = {}
    for path in files:
        instance, receipt = _examine(path, study)
        receipts.append(receipt)
        if instance is None or receipt.failure:
            log("instance refused", level=logging.WARNING, who=actor.name, reason=f"0x{receipt.failure:04X}")
            INSTANCES.labels(via, "refused").inc()
        elif instance.kind is Kind.NAC:
            wanted.setdefault(instance.series_uid, []).append((path, instance))
        else:
            _note_discarded(site, actor, instance.series_uid, instance.kind)
            INSTANCES.labels(via, "discarded").inc()
    for arrived in wanted.values():
        add_instances(site, actor, via, arrived)
        INSTANCES.labels(via, "kept").inc(len(arrived))
    return receipts


def _examine(path: Path, study: str | None) -> tuple[Instance | None, Receipt]:
    try:
        instance = read_instance(path)
    except Refusal as refusal:
        return None, Receipt(failure=NOT_UNDERSTOOD, detail=refusal.code)
    uids = instance.sop_class_uid, instance.sop_instance_uid
    if study not in (None, instance.study_uid):
        return instance, Receipt(*uids, OTHER_STUDY, "other_study")
    # Any other fault, such as a dynamic series, is no fault of the sending. It shows as a failed job.
    if instance.kind is Kind.NAC and instance.problem and instance.problem.code in FAILURES:
        return instance, Receipt(*uids, FAILURES[instance.problem.code], instance.problem.code)
    return instance, Receipt(*uids)


@lru_cache(256)  # once for a series, not for each of its slices
def _note_discarded(site: Site, actor: Actor, series_uid: str, kind: Kind) -> None:
    with site.db.write() as session:
        audit.record(session, actor, "discarded", detail=f"{kind}, series {series_uid[:64]!a}")
