"""The DICOM port, byte by byte. pynetdicom and pydicom encode what is sent and decode what comes back."""

import random
import re
import socket
import struct
from contextlib import ExitStack, closing
from itertools import pairwise

import pydicom
import pytest
from pydicom import uid
from pynetdicom import AE, build_context
from pynetdicom.dsutils import encode
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelFind, Verification

from tests.support.caller import (
    ABORT,
    ACCEPT,
    COMMAND,
    DATA,
    LAST,
    PET,
    REJECT,
    RELEASE,
    RELEASED,
    Caller,
    fragment,
    pdu,
    request,
    store,
    whole,
)
from tests.support.gateway import Gateway
from tests.support.processes import free_port, program, wait_until
from tests.support.tiny_scans import tiny_scan


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, tiny_model):
    dicom = {"port": free_port(), "callers": {"SCANNER": "127.0.0.1"}}
    with Gateway(tmp_path_factory.mktemp("port"), model=tiny_model, dicom=dicom, max_upload_mb=2) as gateway:
        yield gateway
        wait_until(lambda: not any((gateway.data_dir / "incoming").iterdir()), "an empty spool")
        assert gateway.events("association failed") == []


@pytest.fixture
def caller(gateway):
    with closing(Caller(gateway.settings["dicom"]["port"])) as caller:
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
        pdu(DATA, fragment(COMMAND | LAST, b"no command")),
        pdu(DATA, struct.pack(">LBB", 2**31, 1, COMMAND)),
    ],
    ids=["type", "no command", "long fragment"],
)
def test_what_breaks_the_protocol_ends_the_association(caller, sent):
    caller.associated().send(sent)
    assert caller.receive()[:1] in (b"", bytes([ABORT]))


def test_an_instance_far_past_the_limit_is_broken_off(gateway, caller, scan):
    caller.associated().send(pdu(DATA, fragment(COMMAND | LAST, store(scan[0])[0])))
    for _ in range(32):
        caller.send(pdu(DATA, fragment(0, bytes(1 << 19))))
    assert caller.receive()[0] == ABORT
    assert gateway.events("association aborted")[-1]["cause"] == "upload_too_large"


@pytest.mark.parametrize("oddity", ["padded with NUL", "unknown sub-item"])
def test_a_request_as_some_scanners_write_it_is_accepted(caller, scan, oddity):
    asked = request()
    if oddity == "padded with NUL":
        asked = asked.replace(b"SCANNER".ljust(16), b"SCANNER".ljust(16, b"\0"))
    else:
        start = asked.rindex(b"\x50\x00\x00")  # the user information, which is the last item
        items = asked[start + 4 :] + b"\x7f\x00\x00\x02ab"
        asked = pdu(1, asked[6:start] + struct.pack(">BxH", 0x50, len(items)) + items)
    caller.send(asked)
    assert caller.receive()[0] == ACCEPT
    assert caller.status(scan[0]) == 0


def test_a_pet_is_negotiated_lossless_and_readable_and_anything_else_as_it_comes(gateway):
    plain, lossy, unreadable = uid.ExplicitVRLittleEndian, uid.JPEG2000, uid.JPEGBaseline8Bit
    for offers, accepted in (
        ([(PET, [lossy, plain]), (PET, [uid.JPEGLSNearLossless, uid.RLELossless])], [plain, uid.RLELossless]),
        ([(PET, [unreadable, uid.JPEGLosslessSV1, plain]), (PET, [lossy])], [uid.JPEGLosslessSV1, lossy]),
        ([(PET, [unreadable, uid.MPEG2MPML]), (uid.SecondaryCaptureImageStorage, [unreadable, plain])], [unreadable]),
    ):
        contexts = [build_context(*offer) for offer in offers]
        association = AE("SCANNER").associate("127.0.0.1", gateway.settings["dicom"]["port"], contexts, "PETAC")
        association.release()
        assert [context.transfer_syntax[0] for context in association.accepted_contexts] == accepted
    assert [(one.abstract_syntax, one.status) for one in association.rejected_contexts] == [
        (PET, "Transfer Syntax(es) Not Supported")
    ]


def test_silent_connections_are_limited_and_timed_out(make_site, open_port, scan, monkeypatch):
    monkeypatch.setattr("petac_service.cstore.port.MOST_CONNECTIONS", 4)
    monkeypatch.setattr("petac_service.cstore.port.REQUEST_S", 1)
    monkeypatch.setattr("petac_service.cstore.port.SILENCE_S", 1)
    local = make_site(dicom={"port": 0, "callers": {"SCANNER": "127.0.0.1"}})
    port = open_port(local)
    with ExitStack() as stack:
        callers = [stack.enter_context(closing(Caller(port)))]
        assert callers[0].associated().status(scan[0]) == 0
        callers += [stack.enter_context(closing(Caller(port))) for _ in range(8)]
        callers[1].send(request()[:40])
        callers[2].associated().send(whole(*store(scan[1]))[:-10])
        for caller in callers:  # each read ends only because petac closes the connection
            assert caller.stream.read()[:1] in (b"", bytes([ABORT]))
    wait_until(lambda: not local.site.open_transfers)
    with closing(Caller(port)) as caller:
        assert caller.associated().status(scan[1]) == 0


def test_the_caller_past_the_limit_is_told_to_come_back(gateway):
    with ExitStack() as stack:
        for _ in range(65):
            (caller := stack.enter_context(closing(Caller(gateway.settings["dicom"]["port"])))).send(request())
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
    with (
        Gateway(tmp_path, prefix=strace, model=tiny_model, dicom=dicom) as gateway,
        closing(Caller(gateway.settings["dicom"]["port"])) as caller,
    ):
        caller.associated()
        assert [caller.status(file) for file in scan[:-1]] == [0] * 7
        gateway.stop()  # which fails if the open association keeps the gateway alive
    steps = {
        "file": r"fsync\(.*/incoming/",
        "move": r"rename.*/input/",
        "folder": r"fsync\(.*/input>",
        "answer": r'sendto\(.*"\\4"',
    }
    seen = [step for line in trace.read_text().splitlines() for step in steps if re.search(steps[step], line)]
    assert seen == list(steps) * 7
