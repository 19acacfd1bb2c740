import socket
import ssl
import subprocess
from itertools import chain

import pydicom
import pytest

from tests.support.archives import by_series
from tests.support.certificates import certificate
from tests.support.gateway import Gateway
from tests.support.processes import dcmtk, free_port
from tests.support.tiny_scans import tiny_scan


def call(tool, gateway, *files, options=(), caller="SCANNER", called="PETAC"):
    address = ["127.0.0.1", gateway.settings["dicom"]["port"]]
    command = [dcmtk(tool), "-v", "-aet", caller, "-aec", called, *options, *address, *files]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=240)


def test_only_a_listed_caller_at_its_address_gets_an_echo(embedded):
    assert call("echoscu", embedded).returncode == 0
    for titles in ({"caller": "STRANGER"}, {"caller": "ELSEWHERE"}, {"called": "ANOTHER"}):
        assert "Not Recognized" in call("echoscu", embedded, **titles).stderr
    with socket.create_connection(("127.0.0.1", embedded.settings["dicom"]["port"]), 240, ("127.0.0.3", 0)) as stranger:
        assert stranger.recv(1) == b""


@pytest.mark.parametrize("syntax", ["--propose-little", "--propose-implicit", "--propose-big", "--propose-deflated"])
def test_a_whole_study_gives_one_job_and_one_series_in_the_archive(embedded, research_archive, tmp_path, syntax):
    study = {kind: tiny_scan(tmp_path / kind, syntax, kind) for kind in ("ct", "nac", "ac")}
    for _ in range(2):
        sent = call("storescu", embedded, *chain(*study.values()), options=[syntax])
        assert sent.stderr.count("Store Response (Success)") == 18
    [job] = embedded.jobs(study=pydicom.dcmread(study["nac"][0]).StudyInstanceUID)
    job = embedded.settled(job["id"])
    assert (job["sender"], job["via"], job["deliveries"][0]["status"]) == ("SCANNER", "c-store", "delivered")
    stored = by_series(research_archive.stored, job["study_uid"])
    assert {key: len(instances) for key, instances in stored.items()} == {("PT", job["outputs"]["ac"]["series_uid"]): 6}


def test_a_private_kind_of_object_is_acknowledged(embedded, tmp_path):
    [file, *_] = tiny_scan(tmp_path / "raw")
    dataset = pydicom.dcmread(file)
    dataset.SOPClassUID = dataset.file_meta.MediaStorageSOPClassUID = "1.2.840.113619.4.30"  # GE's PET raw data
    dataset.save_as(file)
    assert "with status SUCCESS  : 1" in call("dcmsend", embedded, file, options=["--no-uid-checks"]).stderr
    assert embedded.jobs_for([file]) == []


def test_both_ports_speak_tls_and_a_silent_caller_stops_nobody(tmp_path, tiny_model, scan):
    ours, theirs, strangers = (certificate(tmp_path, name) for name in ("petac", "scanner", "stranger"))
    dicom = ours | {"port": free_port(), "callers": {"SCANNER": "127.0.0.1"}, "tls_ca": theirs["tls_cert"]}
    trust = {"verify": ssl.create_default_context(cafile=ours["tls_cert"])}

    def as_(pair):
        return ["+tls", pair["tls_key"], pair["tls_cert"], "+cf", ours["tls_cert"]]

    with (
        Gateway(tmp_path, http=trust, model=tiny_model, dicom=dicom, **ours) as gateway,
        socket.create_connection(("127.0.0.1", dicom["port"])),
    ):
        assert gateway.link.startswith("https://")
        assert call("echoscu", gateway).returncode != 0
        assert call("echoscu", gateway, options=as_(strangers)).returncode != 0
        assert call("storescu", gateway, *scan, options=as_(theirs)).returncode == 0
        assert [job["instances"]["received"] for job in gateway.jobs()] == [6]
        assert "Secure" in gateway.client.post("/v1/session").headers["Set-Cookie"]
