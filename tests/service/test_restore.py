"""A data folder that was restored from a backup."""

import shutil

import pytest

from tests.support.archives import StowArchive
from tests.support.tiny_scans import tiny_scan


def routes_of(job):
    series = f"/dicomweb/studies/{job['study_uid']}/series/{job['outputs']['ac']['series_uid']}"
    of_job = ("result", "preview.png", "report.json", "layers", "layers/ac.nii")
    return [
        *(f"/v1/jobs/{job['id']}/{name}" for name in of_job),
        f"/dicomweb/studies/{job['study_uid']}",
        series,
        f"{series}/metadata",
        f"{series}/instances/1.2.3",
    ]


@pytest.fixture
def job(local, scan):
    job_id = local.upload(scan).json()["id"]
    local.work()
    return local.job(job_id)


def test_without_the_jobs_folder_every_route_to_a_result_says_gone(make_site, local, job, scan):
    shutil.rmtree(local.site.folders.jobs)
    restored = make_site()
    for route in routes_of(job):
        reply = restored.client.get(route)
        assert (reply.status_code, reply.json()["code"]) == (410, "job_erased"), route
    assert job["study_uid"] not in restored.client.get("/dicomweb/studies").text
    assert restored.client.get("/dicomweb/studies/1.2.3").status_code == 404
    assert "no longer there" in restored.client.post(f"/v1/comparisons/{job['id']}").json()["left_out"]

    again = restored.upload(scan).json()["id"]
    restored.work()
    assert restored.job(again)["outputs"] == job["outputs"]
    assert restored.client.get(f"/dicomweb/studies/{job['study_uid']}").status_code == 200


def test_what_was_unfinished_or_undelivered_fails_and_sends_nothing(make_site, scan, tmp_path):
    with StowArchive() as archive:
        routing = {
            "destinations": {"pacs": archive.destination | {"research": True}},
            "rules": [{"via": ["rest"], "send_to": ["pacs"]}],
            "max_attempts": 1,
        }
        local = make_site(**routing)
        undelivered = local.upload(scan).json()["id"]
        local.work()
        queued = local.upload(tiny_scan(tmp_path / "queued")).json()["id"]
        shutil.rmtree(local.site.folders.jobs)
        restored = make_site(**routing)
        restored.work()
        restored.pass_time(undelivered, 3600 * restored.site.settings.give_up_hours)
        restored.deliver()
        assert restored.job(queued)["status"] == "failed"
        assert [one["status"] for one in restored.job(undelivered)["deliveries"]] == ["failed"]
        assert archive.stored == []


def test_a_result_that_lacks_a_slice_is_not_served(local, job):
    local.site.folders.instances(job["id"], "ac")[2].unlink()
    result, *_, series, _, _ = routes_of(job)
    assert [local.client.get(route).status_code for route in (result, series)] == [410, 410]
