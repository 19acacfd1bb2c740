import io
import json
import subprocess
import zipfile

import numpy as np
import pydicom
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.bundles import tiny_bundle
from tests.support.gateway import zipped
from tests.support.processes import program
from tests.support.tiny_scans import datasets_in, tiny_scan, voxels

ZIP = {"Content-Type": "application/zip"}


def as_form(files, name=None):
    return [("files", (name or file.name, file.read_bytes())) for file in files]


def leftovers(local):
    return [*local.site.folders.incoming.iterdir(), *local.site.folders.jobs.iterdir()]


def test_a_form_of_files_gives_a_job_and_its_result(local, scan):
    reply = local.client.post("/v1/jobs", files=as_form(scan, "../../same name.dcm"), data={"outputs": "ac"})
    assert reply.status_code == 202
    assert local.client.get(f"{reply.headers['Location']}/result").json()["code"] == "job_not_finished"
    local.work()
    job = local.client.get(reply.headers["Location"]).json()
    assert (job["status"], list(job["outputs"])) == ("succeeded", ["ac"])
    result = local.result(job["id"])
    assert {name.partition("/")[0] for name in result.namelist()} == {"ac", "preview.png", "report.json"}
    expected = 2 * voxels(map(pydicom.dcmread, scan))
    np.testing.assert_allclose(voxels(datasets_in(result, "ac")), expected, rtol=0.01, atol=1)
    assert local.client.get(f"/v1/jobs/{job['id']}/preview.png").content == result.read("preview.png")
    assert not list(local.site.folders.incoming.iterdir())


def test_a_zip_in_a_form_and_more_than_a_thousand_parts_are_the_same_upload(local, scan):
    first = local.client.post("/v1/jobs", files=[("files", ("no suffix", zipped(scan)))]).json()
    litter = [("files", (f"._{number}.dcm", b"x")) for number in range(1001)]
    assert local.client.post("/v1/jobs", files=as_form(scan) + litter).json()["id"] == first["id"]


def test_a_result_of_several_megabytes_unzips_with_another_program(local, tmp_path):
    job_id = local.upload(tiny_scan(tmp_path / "scan", slices=24, width=160)).json()["id"]
    local.work()
    (path := tmp_path / "result.zip").write_bytes(local.client.get(f"/v1/jobs/{job_id}/result").content)
    subprocess.run([program("unzip"), "-q", path, "-d", tmp_path / "unzipped"], check=True)
    assert path.stat().st_size > 2 << 20
    assert subprocess.run(["diff", "-r", tmp_path / "unzipped", local.site.folders.result(job_id)]).returncode == 0


def test_each_series_of_an_upload_is_accounted_for(local, tmp_path):
    files = [file for kind in ("nac", "ac", "ct") for file in tiny_scan(tmp_path / kind, "one", kind)]
    broken, other = tiny_scan(tmp_path / "broken")[1:], tiny_scan(tmp_path / "other")
    series = local.upload(files + broken + other).json()["series"]
    assert sorted((one["kind"], one["code"] or "job") for one in series) == [
        ("CT", "passed_over"),
        ("NAC PET", "incomplete_series"),
        ("NAC PET", "job"),
        ("NAC PET", "job"),
        ("corrected PET", "passed_over"),
    ]
    assert {one["job_id"] for one in series} == {None, *(job["id"] for job in local.jobs())}
    uid = pydicom.dcmread(other[0]).SeriesInstanceUID
    assert local.upload(files + other, series=uid).json()["series_uid"] == uid


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"outputs": "ct"}, "bad_option"),
        ({"output": "ac"}, "bad_option"),
        ({"destination": "http://127.0.0.1/"}, "bad_option"),
        ({"override": "perhaps"}, "bad_option"),
        ({"series": "1.2.3"}, "series_not_found"),
        ({"model": "gone"}, "unknown_model"),
    ],
)
def test_a_wrong_option_is_refused(local, scan, options, code):
    reply = local.upload(scan, **options)
    assert (reply.status_code, reply.json()["code"], leftovers(local)) == (422, code, [])


def test_a_request_names_a_model_and_never_a_folder(local, scan, tmp_path):
    assert local.upload(scan, model=str(tiny_bundle(tmp_path / "bundle"))).json()["code"] == "unknown_model"
    tiny_bundle(local.site.settings.data_dir / "models" / "added", "added", "direct")
    cards = {card["name"]: card for card in local.client.get("/v1/models").json()["models"]}
    job_id = local.upload(scan, model="added").json()["id"]
    local.work()
    job = local.job(job_id)
    assert (job["model_sha256"], list(job["outputs"])) == (cards["added"]["sha256"], ["ac"])


def test_what_only_the_pixels_show_fails_the_job_at_once(local, scan):
    for file in scan:
        dataset = pydicom.dcmread(file)
        dataset.PixelData = bytes(len(dataset.PixelData))
        dataset.save_as(file)
    job_id = local.upload(scan).json()["id"]
    local.work()
    job = local.job(job_id)
    assert (job["status"], job["attempts"], job["error"]["detail"][:8]) == ("failed", 1, "Series 2")
    assert [path.name for path in local.site.folders.job(job_id).iterdir()] == ["input"]


def test_limits_on_size_and_time_refuse_and_keep_nothing(make_site, scan):
    local, megabyte = make_site(max_upload_mb=0.2), bytes(1 << 20)
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in scan:
            archive.writestr(file.name, file.read_bytes() + megabyte)
    for content in (megabyte, iter([megabyte]), packed.getvalue()):  # announced, chunked, and once unpacked
        assert local.client.post("/v1/jobs", content=content, headers=ZIP).status_code == 413
    assert make_site(max_upload_s=1e-9).upload(scan).status_code == 408
    assert local.client.post("/v1/jobs", json={}).status_code == 415
    assert leftovers(local) == []


def test_the_list_is_paged_and_filtered(local, tmp_path):
    jobs = [local.upload(tiny_scan(tmp_path / name)).json() for name in "abc"]
    ids = [job["id"] for job in jobs]
    first = local.client.get("/v1/jobs", params={"limit": 2}).json()
    rest = local.client.get("/v1/jobs", params={"limit": 2, "before": first["next"]}).json()
    assert ([job["id"] for job in first["jobs"] + rest["jobs"]], rest["next"]) == (ids[::-1], None)
    local.client.post(f"/v1/jobs/{ids[0]}/cancel")
    filters = ({"status": "cancelled"}, {"study": jobs[1]["study_uid"]}, {"series": jobs[2]["series_uid"]})
    assert [job["id"] for one in filters for job in local.jobs(**one)] == ids


def test_delete_erases_the_images_and_the_audit_log_tells_who_did_what(local, scan):
    job_id = local.upload(scan).json()["id"]
    local.work()
    local.result(job_id)
    assert local.client.post(f"/v1/jobs/{job_id}/retry").status_code == 409
    assert local.client.delete(f"/v1/jobs/{job_id}").status_code == 204
    assert (leftovers(local), local.job(job_id)["erased"]) == ([], True)
    assert local.client.get(f"/v1/jobs/{job_id}/result").status_code == 410
    entries = local.client.get("/v1/audit", params={"job": job_id}).json()["entries"]
    assert [(entry["who"], entry["action"]) for entry in entries] == [
        ("admin", a) for a in ("viewed", "deleted", "fetched", "sent")
    ]
    assert "Phantom^" not in json.dumps(entries)


@pytest.mark.parametrize(
    ("path", "status", "code"),
    [
        ("/v1/jobs/none", 404, "job_not_found"),
        ("/v1/none", 404, "not_found"),
        ("/v1/jobs?status=x", 400, "bad_request"),
    ],
)
def test_errors_are_problem_details(local, path, status, code):
    reply = local.client.get(path)
    assert reply.headers["Content-Type"] == "application/problem+json"
    assert (reply.status_code, reply.json()["status"], reply.json()["code"]) == (status, status, code)


def test_readiness_needs_a_live_worker_with_this_model_and_room_on_the_disk(make_site, tmp_path):
    def failing(local):
        return [name for name, fine in local.client.get("/readyz").json()["checks"].items() if not fine]

    local = make_site()
    assert (local.client.get("/readyz").status_code, failing(local)) == (503, ["worker"])
    local.runner.heartbeat()
    assert local.client.get("/readyz").status_code == 200
    assert failing(make_site(model=tiny_bundle(tmp_path / "other", correction="direct"))) == ["worker"]
    assert failing(make_site(min_free_mb=1e12)) == ["disk"]


def test_metrics_count_the_jobs(local, scan):
    local.upload(scan)
    families = {family.name: family for family in text_string_to_metric_families(local.client.get("/metrics").text)}
    assert {one.labels["status"]: one.value for one in families["petac_jobs"].samples if one.value} == {"queued": 1}
    assert {"route": "/v1/jobs", "status": "202"} in [
        one.labels for one in families["petac_http_request_seconds"].samples
    ]
