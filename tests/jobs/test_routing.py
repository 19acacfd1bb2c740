"""Rules on the header, the picture of the checks, retrying what is held, and testing a destination."""

import io
import json
import subprocess
from datetime import date

import numpy as np
import pytest
from PIL import Image

from petac_imaging.dicom import choose_one, find_series
from petac_imaging.refusal import Refusal
from petac_jobs.settings.loading import load_settings
from petac_models.calibration import Calibration, save_calibration
from tests.support.archives import CStoreArchive, StowArchive
from tests.support.bundles import tiny_bundle
from tests.support.command_line import run_petac
from tests.support.processes import program
from tests.support.tiny_scans import tiny_scan, variant

STRICT = {"checks": {"body_area_cm2": (20, None)}}  # stops a scan of width 12, and passes one of width 16


@pytest.fixture
def archive():
    with StowArchive() as archive:
        yield archive


@pytest.fixture
def sending(make_site, archive):
    def make(rule, to=archive, research=True, **settings):
        destinations = {"pacs": to.destination | {"research": research}}
        return make_site(destinations=destinations, rules=[{"send_to": ["pacs"]} | rule], **settings)

    return make


def settle(local):
    local.work()
    local.deliver()


def test_a_rule_matches_the_station_and_the_description(sending, tmp_path):
    local = sending({"station": "pet?", "description": "[WB_NAC]\u00a0*"})
    cases = [("PET1", "[WB_NAC] Body"), ("PET12", "[WB_NAC] Body"), ("PET1", "W NAC"), ("", "[WB_NAC] Body")]
    scans = [tiny_scan(tmp_path / f"{n}", StationName=a, SeriesDescription=b) for n, (a, b) in enumerate(cases)]
    local.stow([file for scan in scans for file in scan])
    assert [len(local.jobs_for(scan)[0]["deliveries"]) for scan in scans] == [1, 0, 0, 0]


def test_a_rule_overrides_the_card_only_for_research(sending, archive, scan, tmp_path):
    model = tiny_bundle(tmp_path / "psma", scope={"tracers": [{"name": "PSMA", "evidence": "simulated"}]})
    local = sending({"override": True}, model=model)
    local.stow(scan)
    settle(local)
    assert len(archive.stored) == 6 and "Overridden" in archive.stored[0].DerivationDescription
    with pytest.raises(Refusal, match=r'rules\[1\].override: "pacs" is no research destination'):
        load_settings(destinations={"pacs": archive.destination}, rules=[{"send_to": ["pacs"], "override": True}])


def test_a_corrected_weight_in_an_upload_supersedes_the_first(sending, scan):
    local = sending({"via": ["rest"]})
    first, second = (local.upload(scan, weight_kg=weight).json()["id"] for weight in (70, 91))
    assert local.job(first)["superseded_by"] == second


@pytest.mark.parametrize("kind", [StowArchive, CStoreArchive])
def test_the_picture_goes_into_the_patients_study(sending, tmp_path, kind):
    with kind() as archive:
        local = sending({"send": ["ac", "qc"]}, archive, model=tiny_bundle(tmp_path / "strict", **STRICT))
        local.stow(tiny_scan(tmp_path / "scan", PatientName="Müller^Anna"))
        settle(local)
    [job], (*pets, picture) = local.jobs(), archive.stored
    assert (len(pets), picture.SOPClassUID.name) == (6, "Secondary Capture Image Storage")
    for keyword in ("PatientName", "PatientID", "StudyInstanceUID", "AccessionNumber", "StudyDate"):
        assert picture[keyword].value == pets[0][keyword].value
    assert picture.PatientName == "Müller^Anna" and "body_area_cm2 passed" in picture.ImageComments
    preview = Image.open(io.BytesIO(local.client.get(job["links"]["preview"]).content))
    assert np.array_equal(picture.pixel_array, preview)
    [file] = local.site.folders.instances(job["id"], "qc")
    verdict = subprocess.run([program("dciodvfy"), file], capture_output=True, text=True).stderr
    assert "SCImage" in verdict and "Error" not in verdict, verdict
    assert local.stow([file]).status_code == 200 and len(local.jobs()) == 1


def test_a_stopped_scan_sends_its_picture_once_and_only_when_the_sender_has_finished(sending, archive, tmp_path):
    local = sending({"send": ["ac", "qc"]}, model=tiny_bundle(tmp_path / "strict", **STRICT))
    scan = tiny_scan(tmp_path / "scan", width=12, PatientID="WRONG")
    local.stow(scan)
    local.work()
    local.deliver_now()
    assert archive.stored == []
    local.stow(right := variant(scan, tmp_path / "right", PatientID="RIGHT"))
    settle(local)
    local.stow(right)  # as a PACS does that forwards the study for each new image
    settle(local)
    [picture], job = archive.stored, local.jobs()[0]
    assert (picture.PatientID, picture.Modality) == ("RIGHT", "OT") and "STOPPED" in picture.SeriesDescription
    assert job["status"] == "failed" and job["error"]["detail"] in picture.ImageComments
    assert [(one["status"], one["outputs"]) for one in job["deliveries"]] == [("delivered", ["qc"])]

    tiny_bundle(tmp_path / "strict")  # with a model that passes the scan, a retry must still deliver the PET
    local.client.post(f"/v1/jobs/{job['id']}/retry")
    settle(local)
    assert [one.Modality for one in archive.stored] == ["OT", *["PT"] * 6, "OT"]


def test_held_jobs_are_retried_together_and_a_picture_is_held_too(sending, archive, tmp_path):
    local = sending({"send": ["ac", "qc"]}, research=False, model=tiny_bundle(tmp_path / "strict", **STRICT))
    scans = [tiny_scan(tmp_path / f"{n}", width=width, PatientID=f"P{n}") for n, width in enumerate((16, 12, 16))]
    local.stow([file for scan in scans for file in scan])
    settle(local)
    held = local.jobs(delivery="held")[::-1]
    assert ([job["status"] for job in held], archive.stored) == (["succeeded", "failed", "succeeded"], [])
    calibration = Calibration(
        scanner=choose_one(find_series(scans[0])).facts.scanner,
        model_sha256=held[0]["model_sha256"],
        scale=None,
        limits_of_agreement_percent=(-5, 5),
        exams=10,
        measured_on=date(2025, 1, 1),
        accepted=True,
    )
    save_calibration(local.site.settings.data_dir, calibration)
    assert local.client.post("/v1/jobs/retry-held?patient=P2").json() == {"retried": [held[2]["id"]]}
    assert local.client.post("/v1/jobs/retry-held").json() == {"retried": [job["id"] for job in held[:2]]}
    settle(local)
    assert (len(local.jobs(delivery="delivered")), len(archive.stored)) == (3, 15)


def test_ping_tests_each_destination_and_sends_no_image(archive, monkeypatch):
    archive.reply = (400, {}, b"")
    with CStoreArchive() as pacs:
        other_title = pacs.destination | {"ae_title": "OTHER"}
        destinations = {"pacs": pacs.destination, "web": archive.destination, "wrong": other_title}
        monkeypatch.setenv("PETAC_DESTINATIONS", json.dumps(destinations))
        monkeypatch.setenv("PETAC_RULES", json.dumps([{"send_to": list(destinations), "send": ["ac", "qc"]}]))
        status, said = run_petac("ping")
        assert (status, [line.split(".")[0] for line in said.splitlines()]) == (
            1,
            ["pacs: OK", "web: OK", "wrong: FAILED"],
        )
        assert "Secondary Capture" in said and pacs.stored == []
        assert run_petac("ping", "pacs", "web")[0] == 0
    for reply, remedy in [
        ((401, {}, b""), "token"),
        ((404, {}, b""), "url"),
        ((200, {"Content-Type": "text/html"}, b"x"), "url"),
    ]:
        archive.reply = reply
        status, said = run_petac("ping", "web")
        assert status == 1 and f"Correct its {remedy}" in said
    assert run_petac("ping", "nowhere")[0] == 2
