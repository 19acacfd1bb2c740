from xml.etree import ElementTree

import pydicom
import pytest

from tests.support.gateway import related
from tests.support.tiny_scans import tiny_scan

STORED, FAILED, INSTANCE, REASON = "00081199", "00081198", "00081155", "00081197"
LONG = "0f3cf5c0-70e0-41ef-baef-c6f9f65ec3e1-" * 2


def values(reply, sequence, tag):
    return [item[tag].get("Value", [None])[0] for item in reply.json().get(sequence, {}).get("Value", [])]


def uids(files):
    return [pydicom.dcmread(file).SOPInstanceUID for file in files]


def in_pieces(body):
    return (body[start : start + 1000] for start in range(0, len(body), 1000))


CLIENTS = {
    "Orthanc": lambda files: (
        f'multipart/related; type="application/dicom"; boundary={LONG[:73]}',
        in_pieces(related(files, LONG[:73]).removesuffix(b"\r\n")),
    ),
    "dicomweb-client": lambda files: (
        'multipart/related; type="application/dicom"; boundary="a b"',
        b"\r\n" + related(files, "a b"),
    ),
    "OHIF": lambda files: ("multipart/related; type=application/dicom; boundary=b", related(files, "b")),
    "terse": lambda files: ("Multipart/Related;Boundary=b", related(files, "b")),
}


@pytest.mark.parametrize("client", CLIENTS)
def test_each_client_is_understood(local, scan, client):
    content_type, body = CLIENTS[client](scan)
    reply = local.client.post("/dicomweb/studies", content=body, headers={"Content-Type": content_type})
    assert (reply.status_code, reply.headers["Content-Type"]) == (200, "application/dicom+json")
    assert values(reply, STORED, INSTANCE) == uids(scan)
    assert [job["status"] for job in local.jobs()] == ["queued"]


def test_the_reply_is_xml_where_that_is_preferred(local, scan):
    reply = local.stow([scan[0], b"junk"], Accept="application/dicom+json;q=0.5, application/dicom+xml")
    root = ElementTree.fromstring(reply.content)
    assert (reply.status_code, reply.headers["Content-Type"]) == (202, "application/dicom+xml")
    assert root.findtext(f"*[@tag='{STORED}']/{{*}}Item/*[@tag='{INSTANCE}']/{{*}}Value") == uids(scan)[0]
    assert root.findtext(f"*[@tag='{FAILED}']/{{*}}Item/*[@tag='{REASON}']/{{*}}Value") == str(0xC000)


def test_markup_in_a_uid_stays_text_in_the_xml_reply(local, scan):
    uid = uids(scan)[0]
    marked = "<a>&\x01".ljust(len(uid), "1")
    reply = local.stow([scan[0].read_bytes().replace(uid.encode(), marked.encode())], Accept="application/dicom+xml")
    found = ElementTree.fromstring(reply.content).findtext(f"*/{{*}}Item/*[@tag='{INSTANCE}']/{{*}}Value")
    assert found == marked.replace("\x01", "?")


def test_a_request_that_is_taken_in_batches_gives_one_job(local, scan, monkeypatch):
    monkeypatch.setattr("petac_service.dicomweb.stow.FILES_AT_ONCE", 2)
    assert values(local.stow(scan), STORED, INSTANCE) == uids(scan)
    assert [(job["status"], job["instances"]["received"]) for job in local.jobs()] == [("queued", 6)]


def test_the_rest_of_a_study_and_our_own_output_are_acknowledged_and_discarded(local, scan, tmp_path):
    job_id = local.upload(scan).json()["id"]
    local.work()
    files = [*local.site.folders.result(job_id).glob("*/*.dcm"), *tiny_scan(tmp_path / "ac", kind="ac")]
    files += tiny_scan(tmp_path / "ct", kind="ct")
    reply = local.stow(files + scan)
    assert (reply.status_code, values(reply, STORED, INSTANCE)) == (200, uids(files + scan))
    assert [folder.name for folder in local.site.folders.jobs.iterdir()] == [job_id]
    actions = [entry["action"] for entry in local.client.get("/v1/audit").json()["entries"]]
    assert actions.count("discarded") == 4


def test_damaged_instances_fail_one_by_one(local, scan):
    cut = scan[0].read_bytes()[:-100]
    unknown_syntax = scan[1].read_bytes().replace(b"1.2.840.10008.1.2.1\0", b"1.2.840.10008.1.2.9\0")
    reply = local.stow([cut, unknown_syntax, *scan[2:]])
    assert (reply.status_code, values(reply, FAILED, REASON)) == (202, [0xC000, 0xC122])
    assert values(reply, FAILED, INSTANCE) == uids(scan[:2])
    assert local.stow([b"junk"]).status_code == 409
    local.stow(scan[:2])
    assert [job["status"] for job in local.jobs()] == ["queued"]


def test_the_study_in_the_url_must_be_the_instances(local, scan):
    assert local.stow(scan, "/dicomweb/studies/1.2.3").status_code == 409
    assert local.jobs() == []
    assert local.stow(scan, f"/dicomweb/studies/{pydicom.dcmread(scan[0]).StudyInstanceUID}").status_code == 200


@pytest.mark.parametrize(
    ("content_type", "cut", "status"),
    [
        ("multipart/related; boundary=boundary", 20, 400),
        ("multipart/related; boundary=another", 0, 400),
        ("multipart/related", 0, 400),
        ('multipart/related; type="application/dicom+json"; boundary=boundary', 0, 415),
        ("application/dicom", 0, 415),
    ],
)
def test_a_bad_request_stores_nothing(local, scan, content_type, cut, status):
    body = related(scan)
    reply = local.client.post(
        "/dicomweb/studies", content=body[: len(body) - cut], headers={"Content-Type": content_type}
    )
    assert (reply.status_code, local.jobs(), list(local.site.folders.incoming.iterdir())) == (status, [], [])
