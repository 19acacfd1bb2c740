"""A data folder, a bundle, a calibration and a cohort that version 0.3.0 wrote. write_release.py says how."""

import hashlib
import json
import tarfile
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

import petac
from petac_jobs.patients import note_older_jobs
from petac_training.cohort import read_cohort
from tests.support.archives import StowArchive
from tests.support.local_site import LocalSite
from tests.support.tiny_scans import datasets_in, voxels


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(Path(__file__).parent / "release-0.3.0.tar.xz") as archive:
        archive.extractall(tmp_path / "stored", filter="data")
    return tmp_path / "stored"


@pytest.fixture
def expected(stored):
    return json.loads((stored / "expected.json").read_text())


@pytest.fixture
def archive():
    with StowArchive() as running:
        yield running


@pytest.fixture
def upgraded(stored, archive, monkeypatch):
    """This version, started on that data folder, and a client with the admin token that lies in it."""
    monkeypatch.setenv("PETAC_DATA_DIR", str(stored / "data"))
    routing = {"destinations": {"pacs": archive.destination}, "rules": [{"via": ["rest"], "send_to": ["pacs"]}]}
    with closing(LocalSite(stored / "data", "site", token=None, **routing)) as site:
        site.client.headers["Authorization"] = f"Bearer {(stored / 'data' / 'token').read_text().strip()}"
        yield site


def known_part(new, old):
    """`new` without the fields that `old` lacks."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: known_part(new.get(key), value) for key, value in old.items()}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(known_part, new, old))
    return new


def test_jobs_tokens_and_the_audit_log_read_as_they_did(upgraded, expected):
    statuses = {name: job["status"] for name, job in expected["jobs"].items()}
    assert statuses == {"succeeded": "succeeded", "failed": "failed", "erased": "failed", "queued": "queued"}
    for name in ("succeeded", "failed", "queued"):
        job = expected["jobs"][name]
        assert known_part(upgraded.job(job["id"]), job) == job
    assert upgraded.job(expected["jobs"]["erased"]["id"])["erased"]
    entries = upgraded.client.get("/v1/audit").json()["entries"]
    assert [entry for entry in entries if entry["action"] not in ("viewed", "searched")] == expected["audit"]
    note_older_jobs(upgraded.site)
    patients = {name: upgraded.job(job["id"])["patient_id"] for name, job in expected["jobs"].items()}
    assert patients["erased"] is None
    assert expected["jobs"]["succeeded"]["id"] in [
        job["id"] for job in upgraded.jobs(patient=patients["succeeded"] or "")
    ]
    named = upgraded.client.get("/v1/session", headers={"Authorization": f"Bearer {expected['token']}"})
    assert named.json() == {"name": "pacs", "role": "administrator"}

    result = upgraded.result(expected["jobs"]["succeeded"]["id"])
    assert {name: hashlib.sha256(result.read(name)).hexdigest() for name in result.namelist()} == expected["result"]
    pictures = {
        name: upgraded.client.get(f"/v1/jobs/{job['id']}/preview.png") for name, job in expected["jobs"].items()
    }
    assert [reply.status_code for reply in pictures.values()] == [200, 409, 410, 409]


def test_the_queued_job_runs_with_the_stored_model_and_calibration_and_both_are_delivered(upgraded, expected, archive):
    old, queued = expected["jobs"]["succeeded"], expected["jobs"]["queued"]
    upgraded.work()
    job = upgraded.job(queued["id"])
    assert (job["status"], job["model_sha256"]) == ("succeeded", old["model_sha256"])
    new, earlier = upgraded.result(job["id"]), upgraded.result(old["id"])
    calibrations = [json.loads(result.read("report.json"))["calibration"] for result in (new, earlier)]
    assert calibrations[0] == calibrations[1] and calibrations[0]["scale"] > 0
    assert {one.Units for one in datasets_in(new, "ac")} == {"BQML"}
    assert "does not record which tracer" in job["notes"][-1]
    # The two simulated patients differ by 2 % in width.
    assert voxels(datasets_in(new, "ac")).sum() == pytest.approx(voxels(datasets_in(earlier, "ac")).sum(), rel=0.1)

    upgraded.deliver()
    for one in (old, job):
        assert [delivery["status"] for delivery in upgraded.job(one["id"])["deliveries"]] == ["delivered"]
    assert len(archive.stored) == 2 * 24


def test_the_stored_calibration_is_listed_and_keeps_its_figures_when_it_is_rewritten(upgraded, stored):
    [path] = (stored / "data" / "calibrations").iterdir()
    old = json.loads(path.read_text())
    [entry] = upgraded.client.get("/v1/calibrations").json()["calibrations"]
    assert (entry["status"], entry["tracer"], entry["accepted"]["scale"]) == ("accepted", None, old["scale"])
    assert upgraded.client.post(f"/v1/calibrations/{entry['id']}/withdraw").json()["status"] == "withdrawn"
    assert old["format_version"] == 1
    assert known_part(json.loads(path.read_text()), old) == old | {"format_version": 2, "accepted": False}


def test_an_exported_bundle_keeps_its_hash_passes_its_self_test_and_runs(stored, expected):
    model = petac.load_model(stored / "bundle", "cpu")
    assert model.card.sha256 == expected["bundle_sha256"]
    exam = read_cohort(stored / "cohort")[0]
    sct = model.predict(exam.volume("nac"), exam.facts).sct  # two steps of training give no body for the checks
    assert np.isfinite(sct.array).all() and sct.array.std() > 0


def test_a_cohort_has_every_exam_with_its_arrays_and_facts(stored):
    exams = read_cohort(stored / "cohort")
    assert sorted(exam.split for exam in exams) == ["test", "train", "validation"]
    for exam in exams:
        record = json.loads((exam.folder / "exam.json").read_text())
        assert known_part(asdict(exam.facts), record["facts"]) == record["facts"]
        assert (exam.patient, list(exam.grid.origin_mm)) == (record["patient"], record["grid"]["origin_mm"])
        assert {name: unit.value for name, unit in exam.units.items()} == record["units"]
        for name in ("nac", "ac", "ct", "ct_seen"):
            np.testing.assert_array_equal(exam.volume(name).array, np.load(exam.folder / f"{name}.npy"))
