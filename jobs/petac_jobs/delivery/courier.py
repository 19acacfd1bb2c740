"""Taking results to one destination, with back-off. A new try goes on after the images that have arrived."""

import logging
import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass

from pydicom.uid import CTImageStorage, PositronEmissionTomographyImageStorage, SecondaryCaptureImageStorage
from sqlalchemy import select

from petac_imaging.refusal import Refusal
from petac_jobs import references
from petac_jobs.delivery.connection import NO_ANSWER
from petac_jobs.delivery.cstore import check_by_cstore, send_by_cstore
from petac_jobs.delivery.gate import reason_to_hold
from petac_jobs.delivery.stow import check_by_stow, send_by_stow
from petac_jobs.logs import describe, log
from petac_jobs.settings.schema import Settings
from petac_jobs.site import Site
from petac_jobs.store import audit
from petac_jobs.store.tables import Delivery, DeliveryStatus, Job

LONGEST_PAUSE_S = 600
SOP_CLASSES = {"sct": CTImageStorage, "ac": PositronEmissionTomographyImageStorage, "qc": SecondaryCaptureImageStorage}


class _Withdrawn(Exception):
    """The delivery was cancelled, or another gateway has taken it over."""


@dataclass(frozen=True)
class Courier:
    """Each call delivers all that is due. Each destination has its own, so that one that is down delays no other."""

    site: Site
    name: str

    def __call__(self) -> None:
        while delivery := self._claim():
            try:
                self._settle(delivery, *self._attempt(delivery))
            except _Withdrawn:
                log("delivery stopped", job=delivery.job_id, to=self.name, arrived=delivery.arrived)
            except Exception as error:
                detail, unforeseen = (str(error), None) if isinstance(error, Refusal) else (describe(error), error)
                log("delivery failed", unforeseen, logging.WARNING, job=delivery.job_id, to=self.name, detail=detail)
                self._settle(delivery, DeliveryStatus.PENDING, detail)

    def _claim(self) -> Delivery | None:
        due = select(Delivery).filter_by(status=DeliveryStatus.PENDING, destination=self.name)
        sender_has_finished = Delivery.job.has(Job.heard_at.is_(None))
        due = due.where(Delivery.due_at <= time.time(), sender_has_finished).order_by(Delivery.due_at).limit(1)
        if not self.site.settings.destinations[self.name].research:  # its own exam may be the one that shows a drift
            due = due.where(Delivery.job_id.not_in(references.awaited()))
        with self.site.db.read() as session:
            if session.scalar(due) is None:
                return None
        with self.site.db.write() as session:
            if delivery := session.scalar(due):
                delivery.due_at = time.time() + self.site.settings.lease_s
                session.refresh(delivery, ["job"])
            return delivery

    def _attempt(self, delivery: Delivery) -> tuple[DeliveryStatus, str | None]:
        settings = self.site.settings
        if reason := reason_to_hold(settings, delivery.job, settings.destinations[self.name]):
            return DeliveryStatus.HELD, reason
        delivery.attempts += 1
        for name in delivery.outputs:
            if name == "qc" or "stopped" not in delivery.job.report:
                self._deliver_output(delivery, name)
        return DeliveryStatus.DELIVERED, None

    def _deliver_output(self, delivery: Delivery, name: str) -> None:
        output = delivery.job.report["outputs"][name]
        series_uid, is_first_try = output["series_uid"], output["series_uid"] not in delivery.arrived
        if (arrived := delivery.arrived.get(series_uid, 0)) == output["files"]:
            return
        # The series is listed before it is sent, since the archive may store images whose answer never comes back.
        self._renew(delivery, series_uid, arrived)
        try:
            with closing(self._send(delivery.job, name, arrived)) as counts:
                for arrived in counts:
                    self._renew(delivery, series_uid, arrived)
        except Refusal as refusal:
            if is_first_try and not arrived and refusal.code != NO_ANSWER:
                with self.site.db.write() as session:
                    row = session.get_one(Delivery, delivery.id)
                    row.arrived = {uid: count for uid, count in row.arrived.items() if count or uid != series_uid}
            raise

    def _send(self, job: Job, name: str, arrived: int) -> Generator[int, None, None]:
        settings, output = self.site.settings, job.report["outputs"][name]
        destination, files = settings.destinations[self.name], self.site.folders.instances(job.id, name)
        if len(files) != output["files"]:
            raise Refusal("result_damaged", "Files of the result are missing. Delete the job and send it again.")
        if destination.url:
            return send_by_stow(destination, files, arrived)
        return send_by_cstore(destination, files, arrived, settings.dicom.ae_title, output["sop_class_uid"])

    def _renew(self, claimed: Delivery, series_uid: str, arrived: int) -> None:
        """Record what has arrived, even if the delivery has been cancelled meanwhile. Then renew the lease or stop."""
        with self.site.db.write() as session:
            if (delivery := session.get(Delivery, claimed.id)) is None:
                raise _Withdrawn
            if is_ours := _is_ours(delivery, claimed):
                delivery.due_at, delivery.attempts = time.time() + self.site.settings.lease_s, claimed.attempts
            if is_ours or arrived:
                delivery.arrived = delivery.arrived | {series_uid: max(arrived, delivery.arrived.get(series_uid, 0))}
        claimed.arrived = delivery.arrived
        if not is_ours:
            raise _Withdrawn
        claimed.due_at = delivery.due_at

    def _settle(self, claimed: Delivery, status: DeliveryStatus, detail: str | None) -> None:
        settings, now = self.site.settings, time.time()
        with self.site.db.write() as session:
            if status == DeliveryStatus.DELIVERED:
                audit.record(session, audit.PETAC, "delivered", claimed.job_id, self.name)
            delivery = session.get(Delivery, claimed.id)
            if delivery is None or not _is_ours(delivery, claimed):
                return
            if status == DeliveryStatus.DELIVERED:
                delivery.since = now
            elif status == DeliveryStatus.HELD:
                log("held", level=logging.WARNING, job=delivery.job_id, to=self.name, detail=detail)
            elif now - delivery.since > settings.give_up_hours * 3600:
                status = DeliveryStatus.FAILED
            delivery.status, delivery.detail = status, detail
            delivery.due_at = now + min(settings.retry_s * 2 ** min(delivery.attempts - 1, 20), LONGEST_PAUSE_S)


def _is_ours(delivery: Delivery, claimed: Delivery) -> bool:
    """Return whether the claim still holds. Whoever else touches a delivery sets a new status or a new time."""
    return (delivery.status, delivery.due_at) == (DeliveryStatus.PENDING, claimed.due_at)


def check_destination(settings: Settings, name: str) -> str:
    """Call a destination as a delivery would, without images, and return what that has shown. A fault is refused."""
    if (destination := settings.destinations[name]).url:
        return check_by_stow(destination)
    sent = {output for rule in settings.rules if name in rule.send_to for output in rule.send}
    return check_by_cstore(destination, settings.dicom.ae_title, sorted(SOP_CLASSES[output] for output in sent))


def hold_orphans(site: Site) -> None:
    """Hold the deliveries to a destination that has left the settings, which would otherwise be pending for ever."""
    orphans = select(Delivery).filter_by(status=DeliveryStatus.PENDING)
    orphans = orphans.where(Delivery.destination.not_in(site.settings.destinations))
    with site.db.read() as session:
        if session.scalar(orphans.limit(1)) is None:
            return
    with site.db.write() as session:
        for delivery in session.scalars(orphans):
            delivery.status = DeliveryStatus.HELD
            delivery.detail = "The settings no longer name this destination. Restore it and retry, or cancel."
