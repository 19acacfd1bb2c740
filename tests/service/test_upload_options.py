import gzip

import nibabel
import numpy as np
import pytest

import petac
from tests.support.tiny_scans import datasets_in, tiny_scan

SUPPLIED = {"weight_kg": 91.0, "dose_mbq": 250.0, "uptake_min": 65.0}


def test_an_upload_gives_what_petac_run_gives_with_the_same_options(local, scan, tiny_model, tmp_path):
    options = SUPPLIED | {"outputs": "sct,ac,mu", "ct_grid": "512"}
    job_id = local.upload(scan, **options).json()["id"]
    assert local.upload(scan, **options).json()["id"] == job_id != local.upload(scan).json()["id"]
    local.work()
    [direct] = petac.run(scan[0].parent, tmp_path / "out", model=tiny_model, **options).results
    assert local.job(job_id)["outputs"] == direct.report["outputs"]
    result = local.result(job_id)
    pet, ct = datasets_in(result, "ac")[0], datasets_in(result, "sct")[0]
    dose_bq = pet.RadiopharmaceuticalInformationSequence[0].RadionuclideTotalDose
    assert (pet.PatientWeight, dose_bq, ct.Rows) == (91, 250e6, 512)
    mu = nibabel.Nifti1Image.from_bytes(gzip.decompress(result.read("mu.nii.gz"))).get_fdata()
    assert np.median(mu[mu > 0.05]) == pytest.approx(0.096, abs=0.002)
    assert len(local.client.get("/dicomweb/series").json()) == 4  # the map is no series
    local.client.delete(f"/v1/jobs/{job_id}")
    assert not any(b"uptake_min" in path.read_bytes() for path in local.site.folders.root.glob("petac.db*"))


def test_the_map_alone_as_interfile(local, scan):
    job_id = local.upload(scan, outputs="mu", mu_format="interfile", mu_position="HFS").json()["id"]
    local.work()
    assert local.job(job_id)["error"] is None
    assert sorted(local.result(job_id).namelist()) == ["mu.hv", "mu.v", "preview.png", "report.json"]


def test_wrong_options_are_refused_at_once(local, scan, tmp_path):
    wrong = [{"weight_kg": 7000}, {"weight_kg": "nan"}, {"dose_mbq": "3,5"}, {"injection_time": "noon"}]
    replies = [local.upload(scan, **one) for one in [*wrong, {"ct_grid": 256}, {"mu_table": True}, {"outputs": "qc"}]]
    replies.append(local.upload(scan + tiny_scan(tmp_path / "other"), weight_kg=80))
    assert ({reply.json()["code"] for reply in replies}, local.jobs()) == ({"bad_option"}, [])
