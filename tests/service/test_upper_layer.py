"""The DICOM port, byte by byte. pynetdicom and pydicom encode what is sent and decode what comes back."""

import random
import re
import socket
import struct
from contextlib import ExitStack, closing
from io import BytesIO
from itertools import pairwise

import pydicom
import pytest
from pynetdicom import AE, build_context
from pynetdicom.dsutils import decode, encode
from pynetdicom.pdu import A_ASSOCIATE_AC, A_ASSOCIATE_RQ, P_DATA_TF
from pynetdicom.pdu_primitives import A_ASSOCIATE, ImplementationClassUIDNotification, MaximumLengthNotification
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelFind, Verification

from tests.support.gateway import Gateway
from tests.support.processes import free_port, program, wait_until
from tests.support.tiny_scans import tiny_scan

PET = pydicom.uid.PositronEmissionTomographyImageStorage
ACCEPT, REJECT, DATA, RELEASE, RELEASED, ABORT = 2, 3, 4, 5, 6, 7
COMMAND, LAST = 1, 2


def pdu(kind, body):
    return struct.pack(">BxL", kind, len(body)) + body


def fragment(control, data, context=1):
    return struct.pack(">LBB", len(data) + 2, context, control) + data


def request(longest=0):
    asked, limit, name = A_ASSOCIATE(), MaximumLengthNotification(), ImplementationClassUIDNotification()
    limit.maximum_length_received, name.implementation_class_uid = longest, "1.2.3"
    context = build_context(PET, pydicom.uid.ExplicitVRLittleEndian)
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
    dataset, command = pydicom.dcmread(file), pydicom.Dataset()
    command.AffectedSOPClassUID, command.AffectedSOPInstanceUID = PET, dataset.SOPInstanceUID
    command.CommandField, command.MessageID, command.Priority, command.CommandDataSetType = operation, message_id, 0, 1
    return encode(command, True, True), encode(dataset, False, True)


def whole(command, data):
    return pdu(DATA, fragment(COMMAND | LAST, command) + fragment(LAST, data))


class Caller:
    def __init__(self, gateway):
        self.socket = socket.create_connection(("127.0.0.1", gateway.settings["dicom"]["port"]), 120)
        self.stream, self.send = self.socket.makefile("rb"), self.socket.sendall

    def associated(self, longest=0):
        self.send(request(longest))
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

    def close(self):
        self.stream.close()
        self.socket.close()


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, tiny_model):
    dicom = {"port": free_port(), "callers": {"SCANNER": "127.0.0.1"}}
    with Gateway(tmp_path_factory.mktemp("port"), model=tiny_model, dicom=dicom, max_upload_mb=2) as gateway:
        yield gateway
        wait_until(lambda: not any((gateway.data_dir / "incoming").iterdir()), "an empty spool")
        assert gateway.events("association failed") == []


@pytest.fixture
def caller(gateway):
    with closing(Caller(gateway)) as caller:
        yield caller


def test_fragments_of_any_size_in_any_pdus_give_the_same_files(gateway, caller, scan):
    chance = random.Random(0)
    caller.associated(longest=40)
    for number, file in enumerate(scan, 65000):
        fragments = []
        for kind, data in zip((COMMAND, 0), store(file, number), strict=True):
            cuts = [0, *sorted(chance.choices(range(0, len(data), 2), k=5)), len(data)]
            fragments += [fragment(kind, data[start:end]) for start, end in pairwise(cuts)] + [
                fragment(kind | LAST, b"")
            ]
        while fragments:
            caller.send(pdu(DATA, b"".join(fragments[: (count := chance.randint(1, 4))])))
            del fragments[:count]
        response = caller.response(longest=40)
        assert (response.Status, response.CommandField, response.MessageIDBeingRespondedTo) == (0, 0x8001, number)
        assert response.AffectedSOPInstanceUID == pydicom.dcmread(file).SOPInstanceUID
    caller.send(pdu(RELEASE, bytes(4)))
    assert caller.receive() == pdu(RELEASED, bytes(4))
    [job] = gateway.jobs_for(scan)
    assert gateway.finished(job["id"])["status"] == "succeeded"
    stored = (gateway.data_dir / "jobs" / job["id"] / "input").iterdir()
    assert {encode(pydicom.dcmread(file), False, True) for file in stored} == {store(file)[1] for file in scan}


@pytest.mark.parametrize(
    "ending", [b"", pdu(ABORT, bytes(4)), pdu(RELEASE, bytes(4))], ids=["gone", "abort", "release"]
)
def test_an_instance_that_is_broken_off_is_not_kept(gateway, caller, scan, ending):
    assert [caller.associated().status(scan[0]), caller.status(scan[1])] == [0, 0]
    command, data = store(scan[2])
    caller.send(pdu(DATA, fragment(COMMAND | LAST, command) + fragment(0, data)) + ending)
    caller.socket.shutdown(socket.SHUT_WR)
    assert caller.receive()[:1] in (b"", bytes([RELEASED]))
    assert [job["instances"]["received"] for job in gateway.jobs_for(scan)] == [2]


def test_a_refused_instance_does_not_end_the_association(gateway, caller, scan):
    command, data = store(scan[0])
    caller.associated()
    for sent, status, comment in (
        (whole(command, data + bytes(3 << 20)), 0xA700, "upload_too_large"),
        (whole(command, data[:-20]), 0xC000, "truncated_file"),
        (whole(*store(scan[0], operation=0x0130)), 0x0211, None),
    ):
        caller.send(sent)
        response = caller.response()
        assert (response.Status, response.get("ErrorComment")) == (status, comment)
    assert [caller.status(file) for file in scan] == [0] * 6
    assert [job["instances"]["received"] for job in gateway.jobs_for(scan)] == [6]


@pytest.mark.parametrize(
    "sent",
    [
        pdu(9, b""),
        pdu(DATA, b""),
        pdu(DATA, fragment(LAST, b"")),
        pdu(DATA, fragment(COMMAND | LAST, b"no command")),
        pdu(DATA, fragment(COMMAND, bytes(5000))),
        pdu(DATA, struct.pack(">LBB", 2**31, 1, COMMAND)),
        pdu(DATA, struct.pack(">LBB", 0, 1, COMMAND)),
    ],
    ids=["type", "empty", "data first", "no command", "long command", "long fragment", "short fragment"],
)
def test_what_breaks_the_protocol_is_aborted(caller, sent):
    caller.associated().send(sent)
    assert caller.receive()[0] == ABORT


def test_a_context_that_was_not_accepted_is_aborted(caller, scan):
    caller.associated().send(pdu(DATA, fragment(COMMAND | LAST, store(scan[0])[0], context=3)))
    assert caller.receive()[0] == ABORT


def test_a_damaged_request_is_answered(gateway):
    chance, answers = random.Random(0), set()
    for _ in range(300):
        damaged = bytearray(request())
        damaged[chance.randrange(6, len(damaged))] = chance.choice([0, 255, chance.randrange(256)])
        with closing(Caller(gateway)) as caller:
            caller.send(damaged)
            answers.add(caller.receive()[:1])
    assert answers == {bytes([kind]) for kind in (ACCEPT, REJECT, ABORT)}


def test_the_caller_past_the_limit_is_told_to_come_back(gateway):
    with ExitStack() as stack:
        for _ in range(65):
            (caller := stack.enter_context(closing(Caller(gateway)))).send(request())
            if (reply := caller.receive())[0] != ACCEPT:
                break
        assert reply == pdu(REJECT, bytes([0, 2, 3, 2]))


def test_pynetdicom_gets_echo_and_store_but_no_query(gateway, scan):
    peer = AE("SCANNER")
    for sop_class in (Verification, PET, StudyRootQueryRetrieveInformationModelFind):
        peer.add_requested_context(sop_class)
    port = gateway.settings["dicom"]["port"]
    association = wait_until(
        lambda: (one := peer.associate("127.0.0.1", port, ae_title="PETAC")).is_established and one
    )
    assert [one.abstract_syntax for one in association.accepted_contexts] == [Verification, PET]
    assert [association.send_c_echo().Status, *(association.send_c_store(file).Status for file in scan)] == [0] * 7
    association.release()
    assert association.is_released


def test_each_slice_and_its_folder_are_synced_before_the_answer(tmp_path, tiny_model):
    trace, scan = tmp_path / "trace", tiny_scan(tmp_path / "scan", slices=8)
    strace = [program("strace"), "-f", "--seccomp-bpf", "-y", "-s1", "-e", "trace=fsync,sendto,/^rename", "-o", trace]
    dicom = {"port": free_port(), "callers": {"SCANNER": "127.0.0.1"}}
    with Gateway(tmp_path, prefix=strace, model=tiny_model, dicom=dicom) as gateway, closing(Caller(gateway)) as caller:
        caller.associated()
        assert [caller.status(file) for file in scan[:-1]] == [0] * 7
    steps = {
        "file": r"fsync\(.*/incoming/",
        "move": r"rename.*/input/",
        "folder": r"fsync\(.*/input>",
        "answer": r'sendto\(.*"\\4"',
    }
    seen = [step for line in trace.read_text().splitlines() for step in steps if re.search(steps[step], line)]
    assert seen == list(steps) * 7
