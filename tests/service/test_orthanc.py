"""A real PACS sends the real study, and gets the results back."""

import json
import subprocess
import sys

import pytest

from tests.support.gateway import TOKEN, Gateway, plain_environment, zipped
from tests.support.namespace import Namespace
from tests.support.orthanc import DICOM_PORT, HTTP_PORT, Orthanc
from tests.support.processes import dcmtk

PETAC_PORT = 8000
KNOWS_PETAC = {
    "DicomModalities": {"petac": ["PETAC", "127.0.0.1", 11112]},
    "DicomWeb": {"Servers": {"petac": [f"http://127.0.0.1:{PETAC_PORT}/dicomweb/", "orthanc", TOKEN]}},
}
WAYS = {
    "stow": ("/dicom-web/servers/petac/stow", {"url": f"http://127.0.0.1:{HTTP_PORT}/dicom-web"}),
    "c-store": ("/modalities/petac/store", {"host": "127.0.0.1", "port": DICOM_PORT, "ae_title": "ORTHANC"}),
}


@pytest.fixture(scope="module")
def namespace(tmp_path_factory):
    with Namespace(tmp_path_factory.mktemp("namespace"), [PETAC_PORT, HTTP_PORT]) as namespace:
        yield namespace


@pytest.fixture(scope="module")
def orthanc(namespace, shared_data, tmp_path_factory):
    with Orthanc(tmp_path_factory.mktemp("orthanc"), namespace, **KNOWS_PETAC) as orthanc:
        orthanc.post("/instances", content=zipped((shared_data / "acrin-042").glob("*/*")))
        yield orthanc


def test_ping_tells_orthanc_from_a_wrong_address(namespace, orthanc):
    destinations = {way: destination for way, (_, destination) in WAYS.items()}
    destinations["wrong"] = {"url": f"http://127.0.0.1:{HTTP_PORT}/dicomweb"}
    rules = [{"send_to": list(destinations), "send": ["sct", "ac", "qc"]}]
    variables = plain_environment(PETAC_DESTINATIONS=json.dumps(destinations), PETAC_RULES=json.dumps(rules))
    ping = [*namespace.prefix, sys.executable, "-m", "petac", "ping"]
    said = subprocess.run(ping, env=variables, capture_output=True, text=True).stdout
    assert [line.split(".")[0] for line in said.splitlines()] == ["stow: OK", "c-store: OK", "wrong: FAILED"], said


@pytest.mark.parametrize("way", WAYS)
def test_the_study_gains_one_ct_and_one_pet_however_often_it_is_sent(namespace, orthanc, tiny_model, tmp_path, way):
    route, destination = WAYS[way]
    [study], original = orthanc.get("/studies"), orthanc.series()
    assert [count for _, _, count in original.values()] == [135] * 3
    with Gateway(
        tmp_path,
        prefix=namespace.prefix,
        http=namespace.http(PETAC_PORT),
        port=PETAC_PORT,
        model=tiny_model,
        dicom={"callers": {"ORTHANC": "127.0.0.1"}},
        destinations={"pacs": destination | {"research": True}},
        rules=[{"send_to": ["pacs"], "send": ["sct", "ac"]}],
    ) as petac:
        echo = [*namespace.prefix, dcmtk("echoscu"), "-aet", "ORTHANC", "-aec", "PETAC", "127.0.0.1", "11112"]
        subprocess.run(echo, check=True)
        for _ in range(2):  # the second time, the study holds our own output too
            orthanc.post(route, json={"Resources": [study], "Synchronous": True})
            [job] = petac.jobs()
            job = petac.settled(job["id"])
            assert [(one["status"], one["attempts"]) for one in job["deliveries"]] == [("delivered", 1)], job
            added = {key: series for key, series in orthanc.series().items() if key not in original}
            assert sorted((kind, text[:9], count) for kind, text, count in added.values()) == [
                ("CT", "SYNTHETIC", 135),
                ("PT", "SYNTHETIC", 135),
            ]
            assert (orthanc.get("/studies"), job["via"], job["attempts"]) == ([study], way, 1)

        for key in added:
            orthanc.client.delete(f"/series/{key}").raise_for_status()
        if way == "stow":  # Orthanc can also find a result and fetch it
            search = {"Uri": f"/studies/{job['study_uid']}/series", "Arguments": {"Modality": "PT"}}
            [found] = orthanc.post("/dicom-web/servers/petac/get", json=search)
            wanted = {"Study": job["study_uid"], "Series": found["0020000E"]["Value"][0]}
            orthanc.post("/dicom-web/servers/petac/retrieve", json={"Resources": [wanted], "Synchronous": True})
            [fetched] = orthanc.series().keys() - original.keys()
            assert orthanc.series()[fetched] == added[fetched]
            orthanc.client.delete(f"/series/{fetched}").raise_for_status()
