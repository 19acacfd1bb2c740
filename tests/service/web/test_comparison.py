import json

import httpx
import nibabel
import pytest
import SimpleITK as sitk

from petac_imaging.volume import Unit
from tests.support.browser import write_exam
from tests.support.gateway import zipped


def send(gateway, exam, **options):
    content = zipped([file for files in exam.values() for file in files])
    reply = gateway.client.post(
        "/v1/batches", content=content, headers={"Content-Type": "application/zip"}, params=options
    )
    batch = reply.raise_for_status().json()
    (job,) = [series["job_id"] for series in batch["series"] if series["job_id"]]
    assert gateway.finished(job)["status"] == "succeeded"
    return job, batch


def layers(gateway, job):
    return gateway.client.get(f"/v1/jobs/{job}/layers").raise_for_status().json()


def report(gateway, *jobs):
    return gateway.client.get("/v1/comparisons/report.html", params={"job": jobs})


def test_a_reference_may_come_later_and_goes_with_the_job(gateway, tmp_path):
    exam = write_exam(tmp_path, "later", ("nac", "ac"), Unit.PROPORTIONAL)
    job, _ = send(gateway, {"nac": exam["nac"]})
    before = layers(gateway, job)
    assert before["layers"] == ["nac", "sct", "ac"]
    assert gateway.probe(f"/v1/jobs/{job}/layers/reference_ac.nii") == 404
    assert "without its CT-corrected PET" in report(gateway, job).json()["detail"]

    assert send(gateway, exam)[1]["compared"] == [job]
    assert gateway.probe(f"/v1/jobs/{job}/layers/ac.nii?version={before['version']}") == 404
    difference = nibabel.Nifti1Image.from_bytes(gateway.client.get(f"/v1/jobs/{job}/layers/difference_ac.nii").content)
    comparison = json.loads(difference.header.extensions[0].text)["comparison"]
    assert (comparison["shape_only"], comparison["scale"]) == (True, pytest.approx(1.25, rel=1e-3))
    (tmp_path / "read.nii").write_bytes(gateway.client.get(f"/v1/jobs/{job}/layers/reference_ac.nii").content)
    image = sitk.ReadImage(tmp_path / "read.nii")
    assert image[image.TransformPhysicalPointToIndex((75, -35, 80))] == pytest.approx(22500, rel=1e-4)

    gateway.client.delete(f"/v1/jobs/{job}").raise_for_status()
    assert not (gateway.data_dir / "jobs" / job).exists()
    assert gateway.client.get(f"/v1/jobs/{job}/layers").status_code == 410


def test_a_reference_with_a_slice_missing_is_not_compared_and_the_page_is_told_why(gateway, tmp_path):
    exam = write_exam(tmp_path, "gap in the reference", ("nac", "ac"))
    del exam["ac"][3]
    _, batch = send(gateway, exam)
    assert batch["compared"] == []
    assert "has 11 of 12 slices" in batch["series"][1]["detail"]


def test_a_report_is_of_one_model_counts_a_scan_once_and_names_what_it_left_out(gateway, tmp_path):
    exam = write_exam(tmp_path / "a", "one model", ("nac", "ac"))
    job, _ = send(gateway, exam)
    assert report(gateway, job, send(gateway, exam, outputs="ac")[0]).json()["code"] == "scan_repeated"
    assert report(gateway, job, send(gateway, exam, model="other")[0]).json()["code"] == "several_models"
    alone, _ = send(gateway, write_exam(tmp_path / "b", "alone"))
    page = report(gateway, job, alone).raise_for_status().text
    assert f"job {alone[:8]}" in page
    assert "without its CT-corrected PET" in page


def test_only_the_pages_own_files_are_open(gateway):
    with httpx.Client(base_url=gateway.url, trust_env=False) as anyone:
        for path in ("/", "/docs", "/static/main.js"):
            assert "default-src 'none'" in anyone.get(path).raise_for_status().headers["content-security-policy"]
        for path in ("/v1/jobs/1/layers", "/v1/jobs/1/layers/ac.nii", "/v1/comparisons/report.html?job=1"):
            assert anyone.get(path).status_code == 401
        assert anyone.post("/v1/batches").status_code == 401
