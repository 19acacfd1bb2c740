import random
import shutil

import numpy as np
import pydicom
import pytest

from tests.support.scans import edit_series
from tests.support.tiny_scans import datasets_in, tiny_scan, voxels

MINUTES = 60


def statuses(local):
    return [(job["status"], job["instances"]["received"]) for job in local.jobs()]


def one_by_one(local, files):
    assert {local.stow([file]).status_code for file in files} == {200}


def test_half_a_series_a_long_pause_and_the_rest_give_one_job(local, scan):
    local.stow(scan[:3])
    [job] = local.jobs()
    local.pass_time(job["id"], 30 * MINUTES)
    assert statuses(local) == [("receiving", 3)]
    local.stow(scan[3:])
    assert statuses(local) == [("queued", 6)]


@pytest.mark.parametrize("seed", range(3))
def test_any_order_with_repeats_gives_one_job(local, scan, seed):
    one_by_one(local, random.Random(seed).sample(scan * 2, 2 * len(scan)))
    assert statuses(local) == [("queued", 6)]


def test_sending_again_by_any_way_adds_nothing(local, scan):
    job_id = local.upload(scan).json()["id"]
    local.work()
    local.stow(scan)
    one_by_one(local, scan[-1:])
    assert local.upload(scan[::-1]).json()["id"] == job_id
    assert statuses(local) == [("succeeded", 6)]


def test_an_upload_that_overtakes_a_push_leaves_one_job_to_run(local, scan):
    local.stow(scan[:3])
    uploaded = local.upload(scan).json()["id"]
    local.stow(scan[3:])
    assert statuses(local) == [("queued", 6), ("cancelled", 6)]
    assert uploaded in local.jobs()[1]["error"]["detail"]


def test_a_stalled_series_expires_visibly_and_sending_it_again_works(local, scan):
    local.stow(scan[:2] + scan[3:])
    [job] = local.jobs()
    local.pass_time(job["id"], 61 * MINUTES)
    error = local.job(job["id"])["error"]
    assert error["code"] == "incomplete_series"
    assert "10.0 mm" in error["detail"]
    assert local.client.post(f"/v1/jobs/{job['id']}/retry").json()["status"] == "receiving"
    local.pass_time(job["id"], 61 * MINUTES)
    one_by_one(local, scan)
    local.work()
    assert statuses(local) == [("succeeded", 6)]


def test_the_time_that_petac_was_down_is_no_silence(make_site, tmp_path):
    local = make_site()
    local.stow(tiny_scan(tmp_path / "scan", NumberOfSlices=None)[:3])
    restarted = make_site()
    restarted.reconciler.listening_since += 120 * MINUTES
    restarted.pass_time(local.jobs()[0]["id"], 120 * MINUTES)
    assert statuses(local) == [("receiving", 3)]


def test_a_series_without_a_count_waits_for_quiet_and_takes_in_late_slices(local, tmp_path):
    files = tiny_scan(tmp_path / "scan", NumberOfSlices=None)
    local.stow(files[:4])
    [job] = local.jobs()
    local.pass_time(job["id"], 10)
    assert statuses(local) == [("receiving", 4)]
    local.pass_time(job["id"], 30)
    local.work()
    local.stow(files[4:])
    local.pass_time(job["id"], 40)
    local.work()
    assert statuses(local) == [("succeeded", 6)]
    assert len(datasets_in(local.result(job["id"]), "ac")) == 6


@pytest.mark.parametrize("changed", [range(6), [4]], ids=["every slice", "one slice"])
def test_a_changed_series_under_the_same_uids_is_never_mixed_with_the_old(local, scan, tmp_path, changed):
    def triple(dataset, index):
        dataset.RescaleSlope = f"{float(dataset.RescaleSlope) * 3:.8g}" if index in changed else dataset.RescaleSlope

    one_by_one(local, scan * 2)
    local.work()
    again = shutil.copytree(scan[0].parent, tmp_path / "again")
    edit_series(again, triple)
    one_by_one(local, files := sorted(again.iterdir()))
    local.wait(40)
    local.work()
    assert statuses(local) == [("succeeded", 6)] * 2
    corrected = voxels(datasets_in(local.result(local.jobs()[0]["id"]), "ac"))
    np.testing.assert_allclose(corrected, 2 * voxels(map(pydicom.dcmread, files)), rtol=0.01, atol=1)


def test_a_series_that_forms_no_volume_is_acknowledged_and_fails_once(local, tmp_path):
    one_by_one(local, tiny_scan(tmp_path / "scan", PixelSpacing=[400, 400]))
    local.pass_time(local.jobs()[0]["id"], 40)
    assert [job["error"]["code"] for job in local.jobs()] == ["bad_geometry"]


def test_a_full_queue_refuses_new_series_and_lets_a_begun_one_finish(make_site, scan, tmp_path):
    local, other = make_site(max_queue=1), tiny_scan(tmp_path / "other")
    local.stow(scan[:3])
    for reply in (local.stow(other), local.upload(other)):
        assert (reply.status_code, reply.json()["code"], reply.headers["Retry-After"]) == (503, "queue_full", "30")
    assert local.stow(scan[3:]).status_code == 200
    local.work()
    assert local.stow(other).status_code == 200
