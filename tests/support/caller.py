"""A caller of the DICOM port that a test steers byte by byte. pynetdicom and pydicom encode and decode."""

import socket
import struct
from io import BytesIO

import pydicom
from pynetdicom import build_context
from pynetdicom.dsutils import decode, encode
from pynetdicom.pdu import A_ASSOCIATE_AC, A_ASSOCIATE_RQ, P_DATA_TF
from pynetdicom.pdu_primitives import A_ASSOCIATE, ImplementationClassUIDNotification, MaximumLengthNotification

PET = pydicom.uid.PositronEmissionTomographyImageStorage
ACCEPT, REJECT, DATA, RELEASE, RELEASED, ABORT = 2, 3, 4, 5, 6, 7
COMMAND, LAST = 1, 2


def pdu(kind, body):
    return struct.pack(">BxL", kind, len(body)) + body


def fragment(control, data, context=1):
    return struct.pack(">LBB", len(data) + 2, context, control) + data


def request(longest=0, syntaxes=pydicom.uid.ExplicitVRLittleEndian):
    asked, limit, name = A_ASSOCIATE(), MaximumLengthNotification(), ImplementationClassUIDNotification()
    limit.maximum_length_received, name.implementation_class_uid = longest, "1.2.3"
    context = build_context(PET, syntaxes)
    context.context_id = 1
    asked.application_context_name, asked.calling_ae_title, asked.called_ae_title = (
        "1.2.840.10008.3.1.1.1",
        "SCANNER",
        "PETAC",
    )
    asked.presentation_context_definition_list, asked.user_information = [context], [limit, name]
    return A_ASSOCIATE_RQ(asked).encode()


def store(file, message_id=1, operation=1):
    """The command and the data set."""
    dataset, command = pydicom.dcmread(file, stop_before_pixels=True), pydicom.Dataset()
    command.AffectedSOPClassUID, command.AffectedSOPInstanceUID = PET, dataset.SOPInstanceUID
    command.CommandField, command.MessageID, command.Priority, command.CommandDataSetType = operation, message_id, 0, 1
    content = file.read_bytes()
    return encode(command, True, True), content[144 + int.from_bytes(content[140:144], "little") :]


def whole(command, data):
    return pdu(DATA, fragment(COMMAND | LAST, command) + fragment(LAST, data))


class Caller:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), 120)
        self.stream, self.send = self.socket.makefile("rb"), self.socket.sendall

    def associated(self, *options, **named):
        self.send(request(*options, **named))
        A_ASSOCIATE_AC().decode(reply := self.receive())
        assert reply[0] == ACCEPT
        return self

    def receive(self):
        start = self.stream.read(6)
        return start + self.stream.read(int.from_bytes(start[2:]))

    def response(self, longest=2**20):
        command, control = b"", 0
        while not control & LAST:
            (reply := P_DATA_TF()).decode(self.receive())
            assert reply.pdu_length <= longest
            [item] = reply.presentation_data_value_items
            control, command = item.data[0], command + item.data[1:]
        response = decode(BytesIO(command), True, True)
        assert response.CommandGroupLength == len(command) - 12
        return response

    def status(self, file):
        self.send(whole(*store(file)))
        return self.response().Status

    def release(self):
        self.send(pdu(RELEASE, bytes(4)))
        assert self.receive() == pdu(RELEASED, bytes(4))
        self.close()

    def close(self):
        self.stream.close()
        self.socket.close()
