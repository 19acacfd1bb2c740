import json
import zipfile

import pydicom
from playwright.sync_api import expect

from tests.support.browser import write_exam
from tests.support.gateway import zipped
from tests.support.processes import wait_until

MARKUP = "<img src=x onerror=alert(1)>"


def choose(page, files, button="Choose files"):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name=button).press("Enter")
    chooser.value.set_files(files)


def drop(page, path):
    """A drop from the desktop, as the browser itself delivers it."""
    box = page.get_by_role("group", name="Send scans").bounding_box()
    event = {
        "x": box["x"] + 20,
        "y": box["y"] + 20,
        "data": {"items": [], "files": [str(path)], "dragOperationsMask": 1},
    }
    session = page.context.new_cdp_session(page)
    for step in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", event | {"type": step})


def fits_the_width(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_from_the_link_to_a_value_and_a_download(visitor, gateway, tmp_path):
    page = visitor
    write_exam(tmp_path / "exam", "whole way", ("nac", "ac", "ct"), attributes={"PatientID": MARKUP})
    page.goto(gateway.link)
    choose(page, tmp_path / "exam", "Choose a folder")
    assert "code" not in page.url
    expect(page.locator(".series .badge")).to_have_text(["Reference", "Accepted", "Reference"])
    job = gateway.jobs()[0]["id"]
    row = page.locator(".jobs li", has_text=job[:8])
    expect(row).to_contain_text("Succeeded")
    row.get_by_role("link", name="Phantom PET NAC").click()

    expect(page.locator("figure output").nth(1)).to_have_text("0.80 SUV (2000 Bq/mL)")
    expect(page.get_by_role("main")).to_contain_text(MARKUP)
    page.set_viewport_size({"width": 360, "height": 700})
    assert fits_the_width(page)

    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    with zipfile.ZipFile(download.value.path()) as result:
        slices = [pydicom.dcmread(result.open(name)) for name in result.namelist() if name.startswith("ac/")]
    assert round(max(one.pixel_array.max() * one.RescaleSlope for one in slices)) == 18000


def test_a_refusal_stands_beside_its_series_and_header_text_stays_text(page, tmp_path):
    write_exam(tmp_path / "gap", "gap", attributes={"SeriesDescription": f"NAC {MARKUP}"})["nac"][5].unlink()
    for number in range(250):  # more than a browser lists at once
        (tmp_path / "gap" / "nac" / f"{number}.txt").write_text("notes")
    page.set_viewport_size({"width": 360, "height": 700})
    drop(page, tmp_path / "gap")
    expect(page.locator(".series li", has_text=MARKUP)).to_contain_text("has 11 of 12 slices")
    assert page.locator("main img").count() == 0
    assert fits_the_width(page)

    (tmp_path / "ac.zip").write_bytes(zipped(write_exam(tmp_path, "corrected", ("ac",))["ac"]))
    drop(page, tmp_path / "ac.zip")
    expect(page.locator(".series li", has_text="Refused")).to_contain_text("already corrected")

    choose(page, tmp_path / "gap" / "nac" / "0.txt")
    expect(page.get_by_role("alert")).to_contain_text("no DICOM image")


def test_a_card_reads_as_a_page_and_can_be_overridden(page, tmp_path):
    files = write_exam(tmp_path, "outside")["nac"]
    page.get_by_role("combobox", name="Model").select_option("psma")
    choose(page, files)
    expect(page.locator(".series li")).to_contain_text('is for PSMA, but the tracer is "FDG"')
    page.get_by_label("Override the card").check()
    choose(page, files)
    expect(page.locator(".jobs li").first).to_contain_text("Outside the card")

    page.get_by_role("link", name="Models").click()
    page.get_by_role("link", name="psma").click()
    for text in ("For <b>PSMA</b>.", "PSMA simulated scans", "91.5 HU", "3 real scans", "40 people", "Not for metal"):
        expect(page.get_by_role("main")).to_contain_text(text)


def test_the_list_follows_a_job_that_is_cancelled_retried_held_and_deleted(page, gateway, tmp_path):
    files = write_exam(tmp_path, "pushed")["nac"]
    gateway.stow(files[:5]).raise_for_status()
    job = gateway.jobs_for(files)[0]["id"]
    row = page.locator(".jobs li", has_text=job[:8])
    expect(row).to_contain_text("5 slices")
    row.get_by_role("button", name="Cancel").press("Enter")
    expect(row).to_contain_text("Cancelled")
    row.get_by_role("button", name="Retry").click()
    expect(row).to_contain_text("Receiving")
    gateway.stow(files[5:]).raise_for_status()
    expect(row).to_contain_text("pacs: held")

    page.once("dialog", lambda dialog: dialog.dismiss())
    row.get_by_role("button", name="Delete").click()
    assert not gateway.job(job)["erased"]
    page.once("dialog", lambda dialog: dialog.accept())
    row.get_by_role("button", name="Delete").click()
    expect(row).to_contain_text("Erased")
    wait_until(lambda: not (gateway.data_dir / "jobs" / job).exists(), "the images to go")


def test_a_stopped_scan_shows_why_and_offers_no_result(page, gateway, tmp_path):
    job = gateway.upload(write_exam(tmp_path, "stopped")["nac"], model="strict").json()["id"]
    page.goto(f"/#/jobs/{job}")
    expect(page.get_by_role("alert")).to_contain_text("body_area_cm2")
    expect(page.get_by_role("row", name="Body area")).to_contain_text("Failed")
    expect(page.get_by_alt_text("The picture of the stopped scan")).not_to_have_js_property("naturalWidth", 0)
    assert page.get_by_role("link", name="Download", exact=True).count() == 0
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the report").click()
    assert json.loads(download.value.path().read_text())["stopped"]["checks"] == ["body_area_cm2"]
    page.set_viewport_size({"width": 360, "height": 700})
    assert fits_the_width(page)
    assert [gateway.probe(f"/v1/jobs/{job}/{name}") for name in ("result", "layers")] == [409, 409]


def test_a_superseded_job_says_so_and_leads_to_the_new_one(page, gateway, tmp_path):
    jobs = []
    for weight_kg in (70, 91):
        files = write_exam(tmp_path / str(weight_kg), "reweighed", attributes={"PatientWeight": weight_kg})["nac"]
        gateway.stow(files).raise_for_status()
        jobs.append(gateway.finished(gateway.jobs_for(files)[0]["id"]))
    old, new = jobs
    page.goto(f"/#/jobs/{old['id']}")
    expect(page.get_by_role("alert").first).to_contain_text("do not use this job")
    assert page.get_by_role("button", name="Retry").count() == 0
    page.get_by_role("link", name=f"Job {new['id'][:8]}").click()
    assert page.url.endswith(new["id"])

    study = f"/dicomweb/studies/{new['study_uid']}"
    found = {one["0020000E"]["Value"][0] for one in gateway.client.get(f"{study}/series").json()}
    assert found == {output["series_uid"] for output in new["outputs"].values()}
    assert gateway.probe(f"{study}/series/{old['outputs']['ac']['series_uid']}") == 410


def test_one_report_for_a_batch(page, tmp_path):
    for exam in ("first", "second"):
        write_exam(tmp_path / exam, exam, ("nac", "ac"))
    drop(page, tmp_path)
    page.get_by_role("link", name="Validation report of 2 scans").click()
    uptake = page.frame_locator("iframe").get_by_role("row", name="Mean uptake in the body")
    expect(uptake.first).to_contain_text("-20.0")  # 2 against 2.5


def test_the_api_reference_loads_nothing_from_outside(page):
    page.get_by_role("link", name="API").click()
    page.get_by_text("List Jobs").click()
    expect(page.get_by_text("Newest first").first).to_be_visible()


def test_a_wrong_token_and_signing_out(page, gateway):
    page.get_by_role("button", name="Sign out").click()
    page.get_by_label("Token").fill("wröng")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("token is wrong")
    assert page.request.get("/v1/jobs").status == 401
    assert "401" in page.faults.pop()  # the browser's own line for a refused request
