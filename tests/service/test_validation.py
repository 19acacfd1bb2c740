"""Validation in the service, with toy exams and the tiny model. test_site_acceptance.py has the real parts."""

import json
import os
import time
from contextlib import nullcontext
from dataclasses import replace

import pytest
from sqlalchemy import select, update

from petac_imaging.volume import Volume
from petac_jobs import references, retention
from petac_jobs.store.tables import Scoring
from tests.support.archives import StowArchive
from tests.support.bundles import tiny_bundle
from tests.support.command_line import run_petac
from tests.support.paired_exams import toy_exam, write_exam_files
from tests.support.servers import Postgres
from tests.support.tiny_scans import variant

HIDDEN_SCALE = 317.0


@pytest.fixture
def archive():
    with StowArchive() as running:
        yield running


@pytest.fixture
def site(make_site, archive, request, tmp_path):
    routing = {"destinations": {"pacs": archive.destination}, "rules": [{"send_to": ["pacs"], "validate": True}]}
    with Postgres(tmp_path) if hasattr(request, "param") else nullcontext() as server:
        yield make_site(database_url=server and server.url, **routing)


def exam(folder, number, gain=1.0, kinds=("nac", "ac"), toy=None, **attributes):
    toy = toy or toy_exam(number, 0.95 + number % 10 / 100, HIDDEN_SCALE / gain)
    write_exam_files(toy, folder / str(number), f"e{number}", kinds, **attributes)
    return {kind: sorted((folder / str(number) / kind).iterdir()) for kind in kinds}


def make_due(site):
    with site.site.db.write() as session:
        session.execute(update(Scoring).where(Scoring.due_at.is_not(None)).values(due_at=0))


def settle(site, *series):
    """Push each series in a request of its own, let all that follows happen, and return the newest job."""
    for files in series:
        site.stow(files).raise_for_status()
    site.work()
    site.deliver()  # this also ends the senders' silence
    make_due(site)
    site.work()
    site.deliver_now()
    return site.jobs()[0]


def listed(site):
    return site.client.get("/v1/calibrations").raise_for_status().json()["calibrations"]


def decide(site, entry, decision):
    return site.client.post(f"/v1/calibrations/{entry['id']}/{decision}")


def kept(site):
    return list(site.site.folders.root.glob("references/*/*"))


def test_references_come_in_any_order_and_only_the_final_files_count(site, tmp_path):
    first, second = exam(tmp_path, 0), exam(tmp_path, 1)
    assert settle(site, first["ac"], first["nac"])["validation"]["status"] == "scored"
    assert "has not come" in settle(site, second["nac"])["validation"]["detail"]
    assert settle(site, second["ac"][:15])["validation"]["status"] == "not_scored"
    assert [len(listed(site)[0][name]) for name in ("exams", "unscored")] == [1, 1]
    assert settle(site, second["ac"][15:], second["nac"])["validation"]["status"] == "scored"
    scale = listed(site)[0]["measured"]["scale"]
    settle(site, variant(second["ac"], tmp_path / "corrected", gain=4))
    assert listed(site)[0]["measured"]["scale"] == pytest.approx(2 * scale, rel=1e-3)
    settle(site, variant(second["nac"], tmp_path / "corrected-nac", gain=4))
    [entry] = listed(site)
    assert (entry["measured"]["exams"], entry["measured"]["scale"]) == (2, pytest.approx(scale, rel=1e-3))
    assert "this one has 2." in decide(site, entry, "accept").json()["detail"]


def test_without_the_rule_nothing_is_kept_or_scored(local, tmp_path):
    assert settle(local, *exam(tmp_path, 0).values())["validation"] is None
    assert (kept(local), listed(local)) == ([], [])


@pytest.mark.parametrize("site", ["postgres"], indirect=True)
def test_scores_outlive_the_images_and_lead_to_no_patient(site, tmp_path):
    series = [exam(tmp_path, number) for number in range(2)]
    deleted, _ = (settle(site, *one.values()) for one in series)
    site.client.delete(f"/v1/jobs/{deleted['id']}").raise_for_status()
    assert len(kept(site)) == 24
    os.utime(kept(site)[0].parent, (0, time.time() - 8 * 86_400))
    retention.sweep(site.site)
    assert kept(site) == []
    assert settle(site, series[1]["nac"])["validation"]["status"] == "scored"
    assert [one["job_id"] is None for one in listed(site)[0]["exams"]] == [False, True]
    with site.site.db.read() as session:
        row = str(vars(session.scalars(select(Scoring).order_by(Scoring.number)).first()))
    assert not any(text in row for text in (deleted["id"], deleted["study_uid"], "PHANTOM"))
    assert site.client.delete(f"/v1/calibrations/{listed(site)[0]['id']}/exams").status_code == 204
    assert listed(site) == []


def test_a_moved_ct_shows_on_the_job_and_stays_out(site, tmp_path):
    toy = toy_exam(0, 1.0, HIDDEN_SCALE)
    moved = Volume(toy.ct.array, replace(toy.ct.grid, origin_mm=(-168.0, -131.0, -115.0)), toy.ct.unit)
    job = settle(site, *exam(tmp_path, 0, kinds=("nac", "ac", "ct"), toy=replace(toy, ct=moved)).values())
    assert (job["validation"]["status"], "unreliable" in job["validation"]["detail"]) == ("mismatched", True)
    assert job["validation"]["shift_mm"][:2] == pytest.approx([20, 25], abs=4)
    assert listed(site)[0]["measured"]["exams"] == 0


def test_a_result_waits_for_its_score_but_not_for_a_worker_that_keeps_dying(site, tmp_path):
    for files in exam(tmp_path, 0).values():
        site.stow(files)
    site.work()
    site.deliver()
    for _ in range(references.MOST_ATTEMPTS):
        make_due(site)
        assert references.claim(site.site)
        site.deliver_now()
        assert site.jobs()[0]["deliveries"][0]["status"] == "pending"
    job = settle(site)
    assert (job["deliveries"][0]["status"], job["validation"]["status"]) == ("held", "not_scored")


def test_the_picture_of_a_stopped_scan_waits_for_no_score(make_site, archive, tmp_path):
    strict = tiny_bundle(tmp_path / "strict", checks={"body_area_cm2": (5000, None)})
    rules = [{"send_to": ["pacs"], "send": ["qc"], "validate": True}]
    job = settle(
        make_site(strict, destinations={"pacs": archive.destination}, rules=rules), *exam(tmp_path, 0).values()
    )
    assert (job["status"], job["validation"], job["deliveries"][0]["status"]) == ("failed", None, "held")


def test_accepting_releasing_drifting_bridging_and_withdrawing(site, archive, tmp_path):
    def send(number, gain=1.0, **attributes):
        job = settle(site, *exam(tmp_path, number, gain, **attributes).values())
        return job["deliveries"][0]["status"], job["outputs"]["ac"]["unit"]

    def calibrations(*arguments):
        return run_petac("calibrations", *arguments, "--data-dir", site.site.settings.data_dir)[1]

    held, delivered = ("held", "proportional"), ("delivered", "Bq/mL")
    assert {send(number) for number in range(10)} == {held}
    [entry] = listed(site)
    assert (entry["status"], entry["held"], entry["releasable"]) == ("ready", 10, 0)
    assert json.loads(calibrations("--json"))["calibrations"] == [entry]
    assert "Held results: 10, of which 10 can be released" in calibrations("--accept", entry["id"])
    assert decide(site, entry, "release").json() == {"released": 10}
    settle(site)
    assert [one.Units for one in archive.stored] == ["BQML"] * 240

    assert send(10, kinds=("nac",)) == delivered
    psma = variant(exam(tmp_path, 11)["nac"], tmp_path / "psma", Radiopharmaceutical="PSMA-1007")
    job = settle(site, psma)
    assert job["outputs"]["ac"]["unit"] == "proportional"
    assert all(
        'tracer is "PSMA" here and "FDG" there' in text for text in (job["notes"][-1], job["deliveries"][0]["detail"])
    )

    assert send(12, gain=1.2)[0] == "held"
    assert [send(number) for number in (13, 14, 15)] == [held] * 3
    assert decide(site, entry, "release").json() == {"released": 3}  # restored, but the odd exam stays held
    assert send(16) == delivered

    assert [send(number, SoftwareVersions="2") for number in (23, 24, 25)] == [held] * 3
    [upgraded] = [one for one in listed(site) if one["scanner"]["software"] == "2"]
    assert decide(site, upgraded, "accept").json()["accepted"]["bridged_from"] == entry["id"]
    assert send(26, SoftwareVersions="2") == delivered

    assert decide(site, entry, "withdraw").json()["status"] == "withdrawn"
    assert send(17) == held
    actions = [one["action"] for one in site.client.get("/v1/audit?limit=1000").json()["entries"]]
    expected = ["withdrawn", "accepted", "restored", "suspended", "accepted"]
    assert [action.split()[1] for action in actions if action.startswith("calibration")] == expected
