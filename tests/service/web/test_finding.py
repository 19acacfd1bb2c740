"""The list of jobs and a job's own page: finding a patient, and stopping, repeating and erasing."""

import json
import re

import pytest
from playwright.sync_api import expect

from petac_jobs import leases
from tests.support.archives import StowArchive
from tests.support.bundles import tiny_bundle
from tests.support.page import PHONE, fits_the_width, page_of
from tests.support.tiny_scans import tiny_scan, variant

ADA = {"PatientName": "Quüx^<b>Ada", "PatientID": "Q/7", "AccessionNumber": "ACC9", "StudyDate": "20240105"}
EXAM = "ID Q/7 · Exam 2024-01-05 · Accession ACC9"


@pytest.fixture
def archive():
    with StowArchive() as running:
        yield running


@pytest.fixture
def local(make_site, archive):
    destinations = {"pacs": archive.destination | {"research": True}}
    return make_site(destinations=destinations, rules=[{"via": ["stow"], "send_to": ["pacs"]}])


@pytest.fixture
def page(browser, local):
    """Its clock is the test's, so that nobody waits for the next poll."""
    with page_of(browser, local) as page:
        page.clock.install()
        yield page


def shows(locator, text):
    locator.page.clock.fast_forward(5000)
    expect(locator).to_contain_text(text)


def test_a_patient_is_found_downloaded_and_erased_and_the_list_keeps_its_place(page, local, tmp_path):
    job = local.upload(tiny_scan(tmp_path / "ada", **ADA)).json()
    local.work()
    others = tiny_scan(tmp_path / "other", slices=2, PatientName="Other")
    for number in range(26):
        local.upload(others, weight_kg=50 + number).raise_for_status()
    page.goto("/")
    names, box = page.locator(".jobs li a[href^='#']"), page.get_by_role("searchbox")
    page.get_by_label("Show").select_option("queued")
    page.get_by_role("button", name="Older", exact=True).press("Enter")
    expect(names).to_have_text(["Other"])
    expect(names).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("Other")
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(names).to_have_text(["Other"])
        expect(page.get_by_label("Show")).to_have_value("queued")

    page.get_by_label("Show").select_option("")
    for typed, expected in (("ada quu", ["Quüx, <b>Ada"]), ("nobody", []), ("2024-01-05", ["Quüx, <b>Ada"])):
        box.fill(typed)
        expect(names).to_have_text(expected)
    page.reload()
    expect(box).to_have_value("2024-01-05")
    assert "2024" not in page.url
    expect(page.locator(".jobs li")).to_contain_text([re.compile(f"{EXAM}.*Kept until \\w+ \\d+, 20")])
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.suggested_filename == f"petac_Quüx-b-Ada_Q-7_2024-01-05_ACC9_{job['id'][:8]}.zip"

    questions = []
    page.once("dialog", lambda dialog: (questions.append(dialog.message), dialog.dismiss()))
    page.get_by_role("button", name="Delete").click()
    assert f"Quüx, <b>Ada\n{EXAM}" in questions[0]
    assert not local.job(job["id"])["erased"]
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_text("No job matches.")).to_be_visible()
    box.fill("")
    page.get_by_role("button", name="Older", exact=True).click()
    expect(names).to_have_text(["Other"])
    page.get_by_label("Show").select_option("erased")
    expect(names).to_have_text(["Erased job"])


def test_a_job_and_then_its_delivery_are_cancelled_and_retried(page, local, archive, scan):
    local.stow(scan[:5])
    page.goto("/")
    row = page.locator(".jobs li")
    expect(row).to_contain_text("5 slices")
    box = row.get_by_role("button", name="Cancel").bounding_box()
    page.mouse.click(box["x"] + 30, box["y"] + 10)
    expect(row).to_contain_text("Cancelled")
    page.mouse.down(click_count=2)  # the rest of a double click, which now lands on Retry
    page.mouse.up(click_count=2)
    expect(row.get_by_role("button", name="Retry")).to_be_focused()
    with page.expect_response("**/v1/jobs?*"):
        page.clock.fast_forward(5000)
    assert local.jobs()[0]["status"] == "cancelled"
    page.keyboard.press("Enter")
    expect(row).to_contain_text("Receiving")
    expect(row).to_be_focused()

    local.stow(scan[5:])
    claimed = leases.claim(local.site, "worker")
    shows(row.locator(".status").first, "Running")
    assert row.inner_text().lower().count("running") == 1
    leases.hand_back(local.site, claimed)
    local.work()
    archive.reply = 500, {}, b""
    local.deliver()
    row.get_by_role("link").first.click()
    delivery = page.locator("section", has=page.get_by_role("heading", name="Delivery"))
    expect(delivery).to_contain_text(re.compile("pacs: pending.*500.*Next try"))
    expect(page.locator(".job-head")).to_contain_text("Kept until it is delivered")
    page.get_by_role("button", name="Cancel").click()
    expect(delivery).to_contain_text(re.compile("pacs: cancelled.*Stopped after 0 of 6"))
    archive.reply = None
    local.deliver()
    assert archive.stored == []
    page.get_by_role("button", name="Retry").click()
    expect(delivery).to_contain_text("pacs: pending")
    local.deliver()
    shows(delivery, re.compile("pacs: delivered.*6 of 6 images have arrived."))
    assert len(archive.stored) == 6


def test_a_superseded_job_leads_to_the_new_one_which_names_the_series_to_remove(page, local, archive, scan, tmp_path):
    for files in (variant(scan, tmp_path / "wrong", PatientID="WRONG"), scan):
        local.stow(files).raise_for_status()
        local.work()
        local.deliver()
    new, old = local.jobs()
    page.goto(f"/#/jobs/{old['id']}")
    expect(page.get_by_role("alert").first).to_contain_text("do not use this job")
    assert page.get_by_role("button", name="Retry").count() == 0
    page.get_by_role("link", name=f"Job {new['id'][:8]}").click()
    expect(page.locator(".job-head")).to_contain_text(f"Job {new['id'][:8]}")
    expect(page.get_by_role("alert").first).to_contain_text("pacs was sent 6 images of a superseded result")
    expect(page.get_by_role("alert").first).to_contain_text(archive.stored[0].SeriesInstanceUID)

    study = f"/dicomweb/studies/{new['study_uid']}"
    found = {one["0020000E"]["Value"][0] for one in local.client.get(f"{study}/series").json()}
    assert found == {output["series_uid"] for output in new["outputs"].values()}
    assert local.client.get(f"{study}/series/{old['outputs']['ac']['series_uid']}").status_code == 410


def test_a_stopped_scan_shows_why_and_offers_no_result(page, local, scan):
    tiny_bundle(local.site.settings.data_dir / "models" / "strict", "strict", checks={"body_area_cm2": (1000, None)})
    job = local.upload(scan, model="strict").json()["id"]
    local.work()
    page.set_viewport_size(PHONE)
    page.goto(f"/#/jobs/{job}")
    expect(page.get_by_role("alert")).to_contain_text("Send the patient's NAC series. Body area in cm² is")
    expect(page.get_by_role("row", name="Body area")).to_contain_text("Failed")
    expect(page.get_by_alt_text("The picture of the stopped scan")).not_to_have_js_property("naturalWidth", 0)
    assert page.get_by_role("link", name="Download", exact=True).count() == 0
    assert "body_area" not in page.get_by_role("main").inner_text()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the report").click()
    assert json.loads(download.value.path().read_text())["stopped"]["checks"] == ["body_area_cm2"]
    assert fits_the_width(page)
    assert [local.client.get(f"/v1/jobs/{job}/{name}").status_code for name in ("result", "layers")] == [409, 409]
