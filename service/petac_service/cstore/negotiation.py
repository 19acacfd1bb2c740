"""Answering a request for an association. pynetdicom decodes and encodes it."""

from pydicom.uid import UID
from pynetdicom.pdu import A_ASSOCIATE_AC, A_ASSOCIATE_RQ
from pynetdicom.pdu_primitives import A_ASSOCIATE, ImplementationClassUIDNotification, MaximumLengthNotification
from pynetdicom.presentation import build_context, negotiate_unrestricted

from petac_imaging.dicom import TRANSFER_SYNTAXES
from petac_imaging.dicom.writing.files import IMPLEMENTATION_UID
from petac_service.cstore.link import LONGEST_PDU, Broken, Link

APPLICATION_CONTEXT, VERIFICATION = "1.2.840.10008.3.1.1.1", "1.2.840.10008.1.1"
# Result, source and reason of a rejection (PS3.8 9.3.4)
UNKNOWN_CALLER, UNKNOWN_CALLED, TOO_MANY = (1, 1, 3), (1, 1, 7), (2, 3, 2)


def read_request(link: Link) -> A_ASSOCIATE:
    encoded, pdu = link.request(), A_ASSOCIATE_RQ()
    try:
        pdu.decode(encoded)
        return pdu.to_primitive()
    except Exception as error:  # assertions, lookups and struct's errors among them
        raise Broken("its association request cannot be read") from error


def reject(link: Link, reason: tuple[int, int, int]) -> None:
    link.send(b"\3\0\0\0\0\4\0" + bytes(reason))


def accept(link: Link, request: A_ASSOCIATE) -> dict[int, str]:
    """The transfer syntax of each accepted context. Whole studies come, so any kind of object is accepted."""
    proposed = request.presentation_context_definition_list
    if not all(context.abstract_syntax and context.transfer_syntax for context in proposed):
        raise Broken("a presentation context lacks its SOP class or its transfer syntax")
    for context in proposed:  # pynetdicom accepts the first of each list
        context.transfer_syntax.sort(key=lambda syntax: syntax not in TRANSFER_SYNTAXES)
    contexts, _ = negotiate_unrestricted(proposed, [build_context(VERIFICATION)])
    longest, implementation = MaximumLengthNotification(), ImplementationClassUIDNotification()
    longest.maximum_length_received, implementation.implementation_class_uid = LONGEST_PDU, UID(IMPLEMENTATION_UID)
    reply = A_ASSOCIATE()
    reply.application_context_name = UID(APPLICATION_CONTEXT)
    reply.calling_ae_title, reply.called_ae_title = request.calling_ae_title, request.called_ae_title
    reply.presentation_context_definition_results_list = contexts
    reply.user_information = [longest, implementation]
    link.callers_longest_pdu = request.maximum_length_received or 0
    link.send(A_ASSOCIATE_AC(reply).encode())
    return {one.context_id or 0: str(one.transfer_syntax[0]) for one in contexts if one.result == 0}
