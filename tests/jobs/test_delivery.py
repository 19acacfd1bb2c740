import base64
import json
from dataclasses import replace
from datetime import date, datetime

import numpy as np
import pydicom
import pytest
from sqlalchemy import update

from petac_imaging.dicom import choose_one, find_series
from petac_jobs.delivery.courier import hold_orphans
from petac_jobs.receiving import Transfer
from petac_jobs.store.audit import Actor
from petac_jobs.store.tables import Job
from petac_models.bundles.scope import Entry, Scope
from petac_models.calibration import Calibration, save_calibration
from petac_service.dicomweb.replies import xml_reply
from tests.support.archives import CStoreArchive, StowArchive
from tests.support.bundles import tiny_bundle
from tests.support.certificates import certificate, serving
from tests.support.tiny_scans import tiny_scan, variant, voxels

DAYS = 86_400
JSON = {"Content-Type": "application/dicom+json"}


def answer(stored=0, failed=(), other=()):
    """A STOW-RS reply in JSON, with these failure reasons."""
    failed, other = ([{"00081197": {"vr": "US", "Value": [one]}} for one in reasons] for reasons in (failed, other))
    sequences = {"00081199": [{}] * stored, "00081198": failed, "0008119A": other}
    return json.dumps({tag: {"vr": "SQ", "Value": items} for tag, items in sequences.items() if items}).encode()


def as_xml(content):
    reply = xml_reply(json.loads(content), 200)
    return {"Content-Type": reply.headers["Content-Type"]}, reply.body


@pytest.fixture
def archive():
    with StowArchive() as archive:
        yield archive


@pytest.fixture
def sending_to(make_site):
    def make(archive, research=True, rule=None, destination=None, **settings):
        pacs = archive.destination | {"research": research} | (destination or {})
        return make_site(destinations={"pacs": pacs}, rules=[{"send_to": ["pacs"]} | (rule or {})], **settings)

    return make


def run(local, files=None):
    """Push, compute and deliver. Returns the newest job's id and its delivery."""
    if files:
        local.stow(files).raise_for_status()
    local.work()
    local.deliver()
    job = local.jobs()[0]
    return job["id"], (job["deliveries"] or [None])[0]


def accept(local, files, **changes):
    scanner = choose_one(find_series(files)).facts.scanner
    fields = {
        "scanner": replace(scanner, **changes.pop("scanner", {})),
        "model_sha256": local.jobs()[0]["model_sha256"],
    }
    fields |= {"scale": None, "limits_of_agreement_percent": (-5, 5), "exams": 10, "measured_on": date(2025, 1, 1)}
    save_calibration(local.site.settings.data_dir, Calibration(**fields | {"accepted": True} | changes))


@pytest.mark.parametrize("kind", [StowArchive, CStoreArchive])
def test_only_the_pet_goes_unless_a_rule_asks_for_the_ct(sending_to, scan, kind):
    with kind() as archive:
        assert run(sending_to(archive), scan)[1]["status"] == "delivered"
        assert [one.Modality for one in archive.stored] == ["PT"] * 6
        np.testing.assert_allclose(voxels(archive.stored), 2 * voxels(map(pydicom.dcmread, scan)), rtol=0.01, atol=1)
        run(sending_to(archive), scan)
        assert len(archive.stored) == 6
        run(sending_to(archive, rule={"send": ["sct", "ac"]}), scan)
        assert sorted({(one.Modality, one.SeriesInstanceUID) for one in archive.stored})[0][0] == "CT"
        assert len({one.SOPInstanceUID for one in archive.stored}) == 12


def test_the_first_matching_rule_picks_model_and_outputs(make_site, archive, scan, tmp_path):
    other = str(tiny_bundle(tmp_path / "other", "other"))
    rules = [
        {"tracer": "PSMA", "outputs": ["sct"]},
        {"sender": "someone else", "outputs": ["sct"]},
        {"sender": "admin", "tracer": "fdg", "model": other, "outputs": ["ac"], "send_to": ["pacs"]},
    ]
    local = make_site(destinations={"pacs": archive.destination}, rules=rules)
    local.stow(scan)
    local.upload(scan)
    uploaded, pushed = ((job["model"], job["requested"], len(job["deliveries"])) for job in local.jobs())
    assert pushed == ("other", ["ac"], 1)
    assert uploaded == ("tiny", ["sct", "ac"], 0)  # a trial upload goes nowhere


def test_a_clinical_archive_gets_nothing_until_that_model_is_accepted_for_that_scanner(sending_to, archive, scan):
    local = sending_to(archive, research=False)
    job_id, delivery = run(local, scan)
    assert delivery["status"] == "held"
    assert "has not accepted model" in delivery["detail"]
    for near_miss in ({"scanner": {"protocol": "another"}}, {"model_sha256": "0" * 64}, {"accepted": False}):
        accept(local, scan, **near_miss)
        local.client.post(f"/v1/jobs/{job_id}/retry").raise_for_status()
        assert run(local)[1]["status"] == "held"
    assert archive.requests == []
    accept(local, scan)
    local.client.post(f"/v1/jobs/{job_id}/retry")
    assert run(local)[1]["status"] == "delivered"
    report = local.client.get(f"/v1/jobs/{job_id}/report.json").json()
    assert report["calibration"] is not None
    assert {one.SeriesInstanceUID for one in archive.stored} == {report["outputs"]["ac"]["series_uid"]}


def test_a_result_from_before_the_calibration_is_held(sending_to, archive, scan):
    local = sending_to(archive, research=False)
    local.stow(scan)
    local.work()
    accept(local, scan)
    assert "without the calibration" in run(local)[1]["detail"]
    assert run(local, scan)[1]["status"] == "delivered"
    assert len(archive.stored) == 6


def test_an_overridden_result_is_held_though_the_model_is_accepted(sending_to, archive, scan, tmp_path):
    model = tiny_bundle(tmp_path / "psma", scope=Scope(tracers=(Entry(name="PSMA", evidence="simulated"),)))
    local = sending_to(archive, research=False, rule={"via": ["rest"]}, model=model)
    assert local.upload(scan).status_code == 422
    local.upload(scan, override=True).raise_for_status()
    accept(local, scan)
    assert "outside the model's card" in run(local)[1]["detail"]


@pytest.mark.parametrize(
    "reply",
    [
        (503, {}, b""),
        (202, JSON, answer(5, failed=[0xA700])),
        (202, JSON, answer(other=[0xC000])),
        (202, JSON, answer(6, other=[0xC000])),
        (202, *as_xml(answer(6, other=[0xC000]))),
        (409, JSON, answer(failed=[45070] * 5 + [0xC000])),
        (200, JSON, answer(5)),
        (409, {}, b""),
        (200, JSON, b"{}"),
        (200, JSON, b"cut sho"),
        (200, {"Content-Type": "text/html"}, b"<h1>Sign in</h1>"),
        (307, {"Location": "/elsewhere"}, b""),
    ],
)
def test_only_a_confirmation_counts_as_delivered(sending_to, archive, scan, reply):
    archive.reply = reply
    assert run(sending_to(archive), scan)[1]["status"] == "pending"
    assert [path for path, _ in archive.requests] == ["/dicom-web/studies"]


@pytest.mark.parametrize(
    "reply",
    [
        (409, JSON, answer(failed=[45070] * 6)),
        (202, JSON, answer(2, failed=[45070, 0x0111] * 2)),
        (202, *as_xml(answer(2, failed=[45070] * 4))),
        (202, JSON, answer(6)),
    ],
)
def test_images_that_the_archive_has_already_count_as_delivered(sending_to, archive, scan, reply):
    archive.reply = reply
    delivery = run(sending_to(archive), scan)[1]
    assert (delivery["status"], delivery["images_arrived"]) == ("delivered", 6)


@pytest.mark.parametrize("is_stored", [True, False])
def test_a_superseded_series_is_named_if_its_answer_was_lost_and_not_if_it_was_refused(
    sending_to, archive, scan, tmp_path, is_stored
):
    local = sending_to(archive)
    archive.after_storing, archive.reply = lambda: 1 / 0, None if is_stored else (503, {}, b"")
    run(local, variant(scan, tmp_path / "wrong", PatientID="WRONG"))
    local.stow(scan)
    named = [(one["series_uid"], one["images"]) for one in local.jobs()[0]["superseded_series"]]
    assert named == [(one.SeriesInstanceUID, 0) for one in archive.stored[:1]]
    assert len(named) == is_stored


def test_a_request_that_is_still_being_uploaded_holds_its_senders_results_back(sending_to, archive, scan):
    local = sending_to(archive)
    local.stow(scan)
    with Transfer(local.site, Actor("admin"), "stow"):
        local.work()
        local.reconciler.listening_since -= 100
        with local.site.db.write() as session:
            session.execute(update(Job).values(heard_at=Job.heard_at - 100))
        local.reconciler()
        local.deliver_now()
        assert "until the sender has finished" in local.jobs()[0]["deliveries"][0]["detail"]
    assert run(local)[1]["status"] == "delivered"


def test_an_upload_supersedes_only_if_the_rules_send_it_to_the_same_archive(sending_to, archive, scan, tmp_path):
    wrong = variant(scan, tmp_path / "wrong", PatientID="WRONG")
    local = sending_to(archive)
    local.stow(wrong)
    local.upload(scan).raise_for_status()
    assert [job["superseded_by"] for job in local.jobs()] == [None, None]
    local = sending_to(archive, rule={"via": ["rest"]})
    job_id = local.upload(scan).json()["id"]
    assert [job["superseded_by"] for job in local.jobs()] == [None, job_id]
    run(local)
    assert {one.PatientID for one in archive.stored} == {pydicom.dcmread(scan[0]).PatientID}


def test_a_correction_stops_the_old_series_though_another_model_has_been_set_since(sending_to, archive, scan, tmp_path):
    archive.reply = (503, {}, b"")
    run(sending_to(archive), variant(scan, tmp_path / "wrong", PatientID="WRONG"))
    local, archive.reply = sending_to(archive, model=tiny_bundle(tmp_path / "other", "other", "physics")), None
    local.stow(scan[:1])
    assert [job["deliveries"][0]["status"] for job in local.jobs()] == ["waiting", "cancelled"]


def test_back_off_giving_up_and_a_manual_retry_never_repeat_inference(sending_to, scan):
    with CStoreArchive() as archive:
        archive.status, local, pauses_s = 0xA700, sending_to(archive), []
        local.stow(scan)
        for _ in range(3):
            job_id, delivery = run(local)
            pauses_s.append(datetime.fromisoformat(delivery["next_attempt_at"]).timestamp())
            local.pass_time(job_id, 100)
        assert np.diff(pauses_s).min() >= 5
        assert (delivery["attempts"], "0xA700" in delivery["detail"]) == (3, True)
        local.pass_time(job_id, 30 * DAYS)
        assert run(local)[1]["status"] == "failed"
        local.pass_time(job_id, 30 * DAYS)
        archive.status = 0
        local.client.post(f"/v1/jobs/{job_id}/retry").raise_for_status()
        assert run(local)[1]["status"] == "delivered"
    assert (local.job(job_id)["attempts"], len(archive.stored)) == (1, 6)


def test_images_are_erased_after_the_retention_time_but_never_while_undelivered(sending_to, archive, scan, tmp_path):
    held, _ = run(sending_to(archive, research=False), scan)
    local = sending_to(archive)
    delivered, _ = run(local, tiny_scan(tmp_path / "other"))
    for days, erased in ((6, []), (2, [delivered])):
        for job_id in (held, delivered):
            local.pass_time(job_id, days * DAYS)
        assert [job["id"] for job in local.jobs() if job["erased"]] == erased
    assert [folder.name for folder in local.site.folders.jobs.iterdir()] == [held]
    local.client.post(f"/v1/jobs/{held}/cancel")
    local.pass_time(held, 1)
    assert not list(local.site.folders.jobs.iterdir())


def test_a_series_sent_again_after_erasure_gets_the_same_uids(sending_to, archive, scan):
    local = sending_to(archive)
    local.client.delete(f"/v1/jobs/{run(local, scan)[0]}")
    run(local, scan)
    assert (len(archive.stored), len({one.SOPInstanceUID for one in archive.stored})) == (12, 6)


def test_a_destination_that_left_the_settings_holds_its_deliveries(sending_to, make_site, archive, scan):
    archive.reply = (503, {}, b"")
    run(sending_to(archive), scan)
    local = make_site()
    hold_orphans(local.site)
    assert "no longer name" in local.jobs()[0]["deliveries"][0]["detail"]


@pytest.mark.parametrize(
    ("credentials", "header"),
    [({"token": "t"}, "Bearer t"), ({"username": "u", "password": "p"}, f"Basic {base64.b64encode(b'u:p').decode()}")],
)
def test_credentials_reach_the_destination(sending_to, archive, scan, credentials, header):
    run(sending_to(archive, destination=credentials), scan)
    assert archive.requests[0][1]["Authorization"] == header


@pytest.mark.parametrize("kind", [StowArchive, CStoreArchive])
def test_a_destination_must_prove_itself_over_tls(sending_to, scan, tmp_path, kind):
    pair = certificate(tmp_path, "archive")
    with kind(serving(pair)) as archive:
        job_id, delivery = run(sending_to(archive), scan)
        assert (delivery["status"], archive.stored) == ("pending", [])
        local = sending_to(archive, destination={"tls_ca": pair["tls_cert"]})
        local.pass_time(job_id, 60)
        assert run(local)[1]["status"] == "delivered"
