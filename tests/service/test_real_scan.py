"""The real exam and the shipped model, by the command line and by each way into the service."""

import numpy as np
import pydicom
import pytest
from dicomweb_client import DICOMwebClient

from tests.support.command_line import run_petac
from tests.support.gateway import Gateway
from tests.support.servers import Redis
from tests.support.tiny_scans import datasets_in, voxels


def files_of(shared_data, kind):
    return sorted((shared_data / "acrin-042" / kind).iterdir())


@pytest.fixture(scope="module")
def from_command_line(shared_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run") / "out"
    status, printed = run_petac("run", shared_data / "acrin-042" / "nac", "-o", folder)
    assert status == 0, printed
    return folder


@pytest.fixture(params=["embedded", "redis"])
def gateway(request, tmp_path):
    if request.param == "embedded":
        with Gateway(tmp_path, model=None) as gateway:
            yield gateway
    else:
        with Redis(tmp_path) as redis, Gateway(tmp_path, model=None, broker_url=redis.url) as gateway, gateway.worker():
            yield gateway


def test_a_zip_and_a_push_in_two_halves_give_the_command_lines_voxels(gateway, shared_data, from_command_line):
    files = files_of(shared_data, "nac")
    client = DICOMwebClient(f"{gateway.url}/dicomweb", headers={"Authorization": f"Bearer {gateway.token}"})

    def push():
        datasets = list(map(pydicom.dcmread, files))
        client.store_instances(datasets[:70])
        assert gateway.jobs()[0]["status"] == "receiving"
        client.store_instances(datasets[70:])

    for count, send in enumerate([lambda: gateway.upload(files).raise_for_status(), push], 1):
        send()
        jobs = gateway.jobs()
        assert len(jobs) == count
        job = gateway.finished(jobs[0]["id"])
        assert job["status"] == "succeeded", job["error"]
        result = gateway.result(job["id"])
        assert sorted(result.namelist()) == sorted(
            str(path.relative_to(from_command_line)) for path in from_command_line.rglob("*.*")
        )
        for output in ("sct", "ac"):
            served = datasets_in(result, output)
            expected = list(map(pydicom.dcmread, sorted((from_command_line / output).iterdir())))
            assert [one.SOPInstanceUID for one in served] == [one.SOPInstanceUID for one in expected]
            assert len(served) == 135
            np.testing.assert_array_equal(voxels(served), voxels(expected))
        gateway.client.delete(f"/v1/jobs/{job['id']}")  # or the push would be known as the same series, and not run


def test_what_cannot_be_corrected_is_refused_with_its_cause_and_no_job(local, shared_data, tmp_path):
    (junk := tmp_path / "notes.txt").write_text("no image")
    nac = files_of(shared_data, "nac")
    for files, cause in [
        (files_of(shared_data, "ac"), "already corrected"),
        (nac[:60] + nac[61:], "134 of 135 slices"),
        (files_of(shared_data, "ct"), "no NAC PET"),
        ([junk, junk], "DICOM image"),
    ]:
        reply = local.upload(files)
        assert reply.status_code == 422
        assert cause in reply.json()["detail"]
    assert local.jobs() == list(local.site.folders.jobs.iterdir()) == []
