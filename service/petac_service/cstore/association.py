"""One association that a caller has opened: whether it is accepted, in which transfer syntaxes, and what it brings."""

import logging
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import Association, build_context, evt
from pynetdicom.pdu_primitives import SOPClassCommonExtendedNegotiation
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import NonPatientObjectStorageServiceClass, ServiceClass, StorageServiceClass
from pynetdicom.sop_class import uid_to_service_class

from petac_imaging.dicom import PET_SOP_CLASSES, TRANSFER_SYNTAXES
from petac_imaging.refusal import Refusal
from petac_jobs.admission import require_disk
from petac_jobs.logs import log
from petac_jobs.receiving import Transfer
from petac_jobs.site import Site
from petac_jobs.store.audit import Actor
from petac_jobs.store.folders import MB
from petac_service.problems import as_refusal
from petac_service.uploads.body import require_size
from petac_service.uploads.pushed import OUT_OF_RESOURCES, Receipt, examine, take_pushed

VERIFICATION = uid.UID("1.2.840.10008.1.1")
MAY_BE_LOSSY = (uid.JPEG2000, uid.JPEGLSNearLossless)
UNKNOWN_CALLER, UNKNOWN_CALLED = (1, 1, 3), (1, 1, 7)  # result, source and reason of a rejection (PS3.8 9.3.4)
CHECK_EVERY_BYTES = 16 * MB
# pynetdicom gives the bare ServiceClass for a SOP class that it does not know, such as a vendor's raw data.
_STORAGE_SERVICES = (StorageServiceClass, NonPatientObjectStorageServiceClass, ServiceClass)


def supported_contexts(proposed: Iterable[PresentationContext]) -> list[PresentationContext]:
    """Return what to accept of a caller's proposals, each with its transfer syntaxes in order of preference.

    Whole studies come, so any kind of object is accepted as the caller has it. A PET is accepted only in a syntax that
    petac reads, and in one that may be lossy only if its context offers no other.
    """
    offered: dict[uid.UID, list[uid.UID]] = {}
    for context in proposed:
        sop_class = context.abstract_syntax
        if sop_class and (sop_class == VERIFICATION or uid_to_service_class(sop_class) in _STORAGE_SERVICES):
            offered.setdefault(sop_class, []).extend(context.transfer_syntax)
    for sop_class in offered.keys() & set(PET_SOP_CLASSES):
        readable = [syntax for syntax in offered[sop_class] if syntax in TRANSFER_SYNTAXES]
        # With none, a syntax that the caller did not offer makes pynetdicom answer "transfer syntax not supported".
        offered[sop_class] = sorted(readable, key=MAY_BE_LOSSY.__contains__) or [uid.ExplicitVRLittleEndian]
    return [build_context(sop_class, list(syntaxes)) for sop_class, syntaxes in offered.items()]


class IncomingAssociation:
    """The event handlers of one association. `titles` are the AE titles that may call from its address."""

    def __init__(self, site: Site, association: Association, address: str, titles: list[str]) -> None:
        self._site, self._association, self._address, self._titles = site, association, address, titles
        self._stack = ExitStack()
        self._instance_bytes = 0
        association.dul.daemon = True  # otherwise a caller that keeps its association open keeps petac from stopping
        association.bind(evt.EVT_REQUESTED, self._on_request)
        association.bind(evt.EVT_SOP_COMMON, self._name_storage_classes)
        association.bind(evt.EVT_REJECTED, lambda _: self._warn("association refused", "too many are open already"))
        association.bind(evt.EVT_DATA_RECV, self._on_data)
        association.bind(evt.EVT_C_STORE, self._on_store)

    def wait_for_end(self) -> None:
        """Wait until the association has ended in any way, then let its results leave and remove a half instance."""
        with self._stack:
            self._association.join()
        # pynetdicom leaves the file of an instance that was broken off, and has no public name for it.
        if (message := self._association.dimse.message) and (file := message._data_set_file):
            Path(file.name).unlink(missing_ok=True)
            with suppress(OSError):  # the disk may be full
                file.close()

    def _on_request(self, event: evt.Event) -> None:
        request: Any = self._association.requestor.primitive
        title, called = (text.strip(" \0") for text in (request.calling_ae_title, request.called_ae_title))
        own_title = self._site.settings.dicom.ae_title
        if title not in self._titles:
            self._reject(UNKNOWN_CALLER, "dicom.callers has no such AE title at this address", title)
        elif called != own_title:
            self._reject(UNKNOWN_CALLED, f"it must call {own_title}", title)
        else:
            self._transfer = self._stack.enter_context(Transfer(self._site, Actor(title, self._address), "c-store"))
            proposed = request.presentation_context_definition_list
            self._association.acceptor.supported_contexts = supported_contexts(proposed)

    def _reject(self, reason: tuple[int, int, int], cause: str, title: str) -> None:
        self._warn("association refused", cause, who=title)
        self._association.acse.send_reject(*reason)
        self._association.kill()  # this waits until the rejection has been sent

    def _name_storage_classes(self, event: evt.Event) -> dict[Any, SOPClassCommonExtendedNegotiation]:
        """Tell pynetdicom that the accepted SOP classes belong to the storage service, even those it does not know."""
        items = {}
        for context in self._association.acceptor.supported_contexts:
            if context.abstract_syntax != VERIFICATION:
                item = items[context.abstract_syntax] = SOPClassCommonExtendedNegotiation()
                item.sop_class_uid, item.service_class_uid = context.abstract_syntax, uid.UID(StorageServiceClass.uid)
        return items

    def _on_data(self, event: evt.Event) -> None:
        """Abort in the middle of a large instance that cannot be taken, before it fills the disk."""
        before, self._instance_bytes = self._instance_bytes, self._instance_bytes + len(event.data)
        if before // CHECK_EVERY_BYTES != self._instance_bytes // CHECK_EVERY_BYTES:
            try:
                self._require_room(self._instance_bytes)
            except Refusal as refusal:
                self._warn("association aborted", refusal.code)
                self._association.abort(block=False)

    def _on_store(self, event: evt.Event) -> Dataset:
        self._instance_bytes = 0
        try:
            self._require_room(event.dataset_path.stat().st_size)
            examined = examine(event.dataset_path)
            take_pushed(self._transfer, [examined])
            receipt = examined.receipt
        except Exception as error:
            receipt = Receipt(failure=OUT_OF_RESOURCES, detail=as_refusal(error).code)
            log("instance refused", level=logging.WARNING, who=self._transfer.actor.name, code=receipt.detail)
        status = Dataset()
        status.Status = receipt.failure
        if receipt.detail:
            status.ErrorComment = receipt.detail
        return status

    def _require_room(self, size_bytes: int) -> None:
        require_size(self._site, size_bytes)
        require_disk(self._site)

    def _warn(self, event: str, cause: str, who: str | None = None) -> None:
        log(event, level=logging.WARNING, who=who, address=self._address, cause=cause)
