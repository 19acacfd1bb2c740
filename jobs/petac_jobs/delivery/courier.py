"""Taking results to one destination, with back-off. A repeat sends the same UIDs, so it can add no second series."""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select

from petac_imaging.refusal import Refusal
from petac_jobs.delivery.cstore import send_by_cstore
from petac_jobs.delivery.gate import reason_to_hold
from petac_jobs.delivery.stow import send_by_stow
from petac_jobs.logs import describe, log
from petac_jobs.site import Site
from petac_jobs.store import audit
from petac_jobs.store.tables import Delivery, Shipping

LONGEST_PAUSE_S = 600


@dataclass(frozen=True)
class Courier:
    """Each destination has its own, so that one that is down delays no other, and no worker."""

    site: Site
    name: str

    def __call__(self) -> None:
        while delivery := self._claim():
            try:
                self._settle(delivery, *self._attempt(delivery))
            except Exception as error:
                detail, unforeseen = (str(error), None) if isinstance(error, Refusal) else (describe(error), error)
                log("delivery failed", unforeseen, logging.WARNING, job=delivery.job_id, to=self.name, detail=detail)
                self._settle(delivery, Shipping.PENDING, detail)

    def _claim(self) -> Delivery | None:
        due = select(Delivery).filter_by(status=Shipping.PENDING, destination=self.name)
        due = due.where(Delivery.due_at <= time.time()).order_by(Delivery.due_at).limit(1)
        with self.site.db.read() as session:
            if session.scalar(due) is None:
                return None
        with self.site.db.write() as session:
            if delivery := session.scalar(due):
                delivery.due_at = time.time() + self.site.settings.lease_s
                session.refresh(delivery, ["job"])
            return delivery

    def _attempt(self, delivery: Delivery) -> tuple[Shipping, str | None]:
        settings = self.site.settings
        destination = settings.destinations[self.name]
        if reason := reason_to_hold(settings, delivery.job, destination):
            return Shipping.HELD, reason
        self._renew(delivery, attempts=delivery.attempts + 1)
        for output in delivery.outputs:
            files = self._files(delivery, output)
            if destination.url:
                send_by_stow(destination, files)
            else:
                sop_class = delivery.job.report["outputs"][output]["sop_class_uid"]
                send_by_cstore(destination, settings.dicom.ae_title, sop_class, files)
        return Shipping.DELIVERED, None

    def _files(self, delivery: Delivery, output: str) -> Iterator[Path]:
        """The lease is renewed between files, which is also where a cancelled delivery stops."""
        files = self.site.folders.instances(delivery.job_id, output)
        if len(files) != delivery.job.report["outputs"][output]["files"]:
            raise Refusal("result_damaged", "Files of the result are missing. Delete the job and send it again.")
        for file in files:
            if delivery.due_at - time.time() < self.site.settings.lease_s / 2:
                self._renew(delivery, delivery.attempts)
            yield file

    def _renew(self, claimed: Delivery, attempts: int) -> None:
        with self.site.db.write() as session:
            delivery = session.get_one(Delivery, claimed.id)
            if not _still_ours(delivery, claimed):
                raise Refusal("delivery_withdrawn", "The delivery was cancelled or taken over.")
            delivery.due_at, delivery.attempts = time.time() + self.site.settings.lease_s, attempts
        claimed.due_at, claimed.attempts = delivery.due_at, attempts

    def _settle(self, claimed: Delivery, status: Shipping, detail: str | None) -> None:
        settings, now = self.site.settings, time.time()
        with self.site.db.write() as session:
            if status == Shipping.DELIVERED:
                audit.record(session, audit.PETAC, "delivered", claimed.job_id, self.name)
            delivery = session.get_one(Delivery, claimed.id)
            if not _still_ours(delivery, claimed):
                return
            if status == Shipping.DELIVERED:
                delivery.since = now
            elif status == Shipping.HELD:
                log("held", level=logging.WARNING, job=delivery.job_id, to=self.name, detail=detail)
            elif now - delivery.since > settings.give_up_hours * 3600:
                status = Shipping.FAILED
            delivery.status, delivery.detail = status, detail
            delivery.due_at = now + min(settings.retry_s * 2 ** min(delivery.attempts - 1, 20), LONGEST_PAUSE_S)


def _still_ours(delivery: Delivery, claimed: Delivery) -> bool:
    """Whoever else touches a delivery sets a new status or a new time."""
    return (delivery.status, delivery.due_at) == (Shipping.PENDING, claimed.due_at)


def hold_orphans(site: Site) -> None:
    """Deliveries to a destination that has left the settings would otherwise be pending for ever, with no reason."""
    orphans = select(Delivery).filter_by(status=Shipping.PENDING)
    orphans = orphans.where(Delivery.destination.not_in(site.settings.destinations))
    with site.db.read() as session:
        if session.scalar(orphans.limit(1)) is None:
            return
    with site.db.write() as session:
        for delivery in session.scalars(orphans):
            delivery.status = Shipping.HELD
            delivery.detail = "The settings no longer name this destination. Restore it and retry, or cancel."
