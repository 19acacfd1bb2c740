import zipfile

import pydicom
from playwright.sync_api import expect

from tests.support.browser import write_exam
from tests.support.page import choose, drop, fits_the_width

MARKUP = "<img src=x onerror=alert(1)>"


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
    row.get_by_role("link", name="Phantom").click()

    expect(page.locator("figure output").nth(1)).to_have_text("0.80 SUV (2000 Bq/mL)")
    expect(page.get_by_role("main")).to_contain_text(MARKUP)
    page.set_viewport_size({"width": 360, "height": 700})
    assert fits_the_width(page)

    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    with zipfile.ZipFile(download.value.path()) as result:
        slices = [pydicom.dcmread(result.open(name)) for name in result.namelist() if name.startswith("ac/")]
    assert round(max(one.pixel_array.max() * one.RescaleSlope for one in slices)) == 18000


def test_a_card_reads_as_a_page(page):
    page.get_by_role("link", name="Models").click()
    page.get_by_role("link", name="psma").click()
    for text in ("For <b>PSMA</b>.", "PSMA simulated scans", "91.5 HU", "3 real scans", "40 people", "Not for metal"):
        expect(page.get_by_role("main")).to_contain_text(text)


def test_one_report_for_a_batch(page, tmp_path):
    for exam in ("first", "second"):
        write_exam(tmp_path / exam, exam, ("nac", "ac"))
    drop(page, tmp_path)
    page.get_by_role("link", name="Validation report of 2 scans").click()
    uptake = page.frame_locator("iframe").get_by_role("row", name="Mean uptake in the body")
    expect(uptake.first).to_contain_text("-20.0")  # 2 against 2.5
