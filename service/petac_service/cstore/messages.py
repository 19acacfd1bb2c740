"""C-ECHO and C-STORE on an accepted association (PS3.7 9.3.1 and 9.3.5)."""

import struct
from collections.abc import Mapping
from itertools import chain

from petac_imaging.dicom.files.elements import Splitter
from petac_imaging.dicom.files.header import Header
from petac_imaging.dicom.writing.files import file_start
from petac_service.cstore.link import Broken, Link
from petac_service.cstore.store import Store
from petac_service.uploads.pushed import Receipt

STORE, ECHO, RESPONSE, NO_DATA_SET, UNKNOWN_OPERATION = 0x0001, 0x0030, 0x8000, 0x0101, 0x0211
LONGEST_COMMAND = 2**12


def answer_messages(link: Link, syntaxes: Mapping[int, str], store: Store) -> None:
    """Until `Ended` or `Broken` is raised."""
    while True:
        command = _command(link)
        if link.context_id not in syntaxes:
            raise Broken("it used a presentation context that was not accepted")
        operation, has_data = command.number("CommandField"), command.number("CommandDataSetType") != NO_DATA_SET
        data = link.message(command=False) if has_data else iter(())
        if operation == STORE:
            uids = command.text("AffectedSOPClassUID"), command.text("AffectedSOPInstanceUID")
            receipt = store.take(chain([file_start(*uids, syntaxes[link.context_id])], data))
        else:
            receipt = Receipt(failure=0 if operation == ECHO else UNKNOWN_OPERATION)
        for _ in data:  # what is left of one that was refused
            pass
        link.answer(_response(command, receipt))


def _command(link: Link) -> Header:
    encoded = b""
    for piece in link.message(command=True):
        if len(encoded := encoded + piece) > LONGEST_COMMAND:
            raise Broken("a command is far too long")
    command = Header(Splitter(until=lambda tag: False)(encoded, 0, little_endian=True).elements)
    if None in map(command.number, ("CommandField", "MessageID", "CommandDataSetType")):
        raise Broken("a command cannot be read")
    return command


def _response(command: Header, receipt: Receipt) -> bytes:
    """Group 0000, which is always in Implicit VR Little Endian."""

    def element(number: int, value: bytes, padding: bytes = b"\0") -> bytes:
        value += padding * (len(value) % 2)
        return struct.pack("<HHL", 0, number, len(value)) + value if value else b""

    operation, message_id = (int(command.number(keyword) or 0) for keyword in ("CommandField", "MessageID"))
    numbers = {0x0100: operation | RESPONSE, 0x0120: message_id, 0x0800: NO_DATA_SET, 0x0900: receipt.failure}
    elements = b"".join(
        [
            element(0x0002, command.text("AffectedSOPClassUID").encode()),
            *(element(number, struct.pack("<H", value)) for number, value in numbers.items()),
            element(0x0902, receipt.detail.encode(), b" "),  # ErrorComment
            element(0x1000, command.text("AffectedSOPInstanceUID").encode()),
        ]
    )
    return element(0, struct.pack("<L", len(elements))) + elements
