"""Dropping files on the page, and reading what became of them."""

import shutil
from threading import Event

import pytest
from playwright.sync_api import expect

from petac_service.web import drops
from petac_service.web.job_files import latest_reference
from tests.support.bundles import tiny_bundle
from tests.support.gateway import zipped
from tests.support.page import PHONE, choose, drop, fits_the_width, page_of
from tests.support.tiny_scans import tiny_scan

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def page(browser, local):
    scope = {"tracers": [{"name": "PSMA", "evidence": "simulated"}]}
    tiny_bundle(local.site.settings.data_dir / "models" / "psma", "psma", scope=scope)
    with page_of(browser, local, viewport=PHONE) as page:
        page.goto("/")
        yield page


def test_each_patient_series_and_unread_file_of_a_drop_is_accounted_for(page, local, tmp_path):
    folder, rows = tmp_path / "drop", page.locator(".series li")
    ada = {"PatientName": "Quux^Ada", "PatientID": "Q7", "AccessionNumber": "ACC9", "StudyDate": "20240105"}
    good = tiny_scan(folder / "ada", "ada", SeriesDescription=f"NAC `a` {MARKUP}", **ada)
    for number in range(120):  # more than a browser lists at once
        (folder / "ada" / f"{number}.txt").write_text("notes")
    bob = {"PatientName": "Bob", "SeriesDescription": ""}
    tiny_scan(folder / "bob" / "ct", "bob", "ct", SeriesNumber=2, **bob)
    tiny_scan(folder / "bob" / "nac", "bob", SeriesNumber=203, **bob)[3].unlink()
    cut = tiny_scan(folder / "cy", "cy", PatientName="Cy")[2]
    cut.write_bytes(cut.read_bytes()[:-20])
    (folder / "dee.zip").write_bytes(zipped(good)[:-100])
    drop(page, folder)
    accepted = page.locator(".outcome section", has_text="Quux, Ada ID Q7 · Exam 2024-01-05 · Accession ACC9")
    expect(accepted).to_contain_text(f'"NAC `a` {MARKUP}"Accepted')
    expect(rows.filter(has_text="drop/dee.zip")).to_contain_text("cut short")
    expect(rows.filter(has_text=f"Damaged: drop/cy/{cut.name}")).to_contain_text("Refused")
    expect(page.locator(".outcome section", has_text="Bob").locator(".badge")).to_have_text(["Not used", "Refused"])
    expect(rows.filter(has_text="Series 203")).to_contain_text(
        "in slice position. Send the whole series again. In DICOM: ImagePositionPatient (0020,0032)."
    )
    assert page.locator("main img, main code").count() == 0
    assert fits_the_width(page)

    # Alone, too, the refusal stands beside series 203 and not beside series 2.
    drop(page, folder / "bob")
    expect(page.locator(".series .badge")).to_have_text(["Not used", "Refused"])

    local.work()
    choose(page, good)
    expect(rows).to_contain_text(["Already done"])
    drop(page, tiny_scan(tmp_path / "later", "ada", "ct", **ada)[0].parent)
    expect(rows).to_contain_text([f"Kept to compare Job {local.jobs()[0]['id'][:8]} with."])
    choose(page, tiny_scan(tmp_path / "corrected", kind="ac"))
    expect(rows).to_contain_text(["without attenuation correction (NAC). Its header shows that: CorrectedImage"])
    choose(page, folder / "ada" / "0.txt")
    expect(page.get_by_role("alert")).to_contain_text("no DICOM image")


def test_an_override_counts_once_and_stop_is_offered_only_while_it_works(page, local, scan, monkeypatch):
    page.get_by_role("combobox", name="Model").select_option("psma")
    choose(page, scan)
    expect(page.locator(".series li")).to_contain_text('is for PSMA, but the tracer is "FDG"')

    held = []
    page.route("**/v1/batches", lambda route: held.append(route))
    override = page.get_by_label("Override the card")
    override.check()
    choose(page, scan)
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Stop")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_text("The upload was stopped.")).to_be_visible()
    for route in held:
        route.abort()
    page.unroute_all()
    assert local.jobs() == []

    go_on, submit = Event(), drops.submit_upload
    monkeypatch.setattr(drops, "submit_upload", lambda *given: go_on.wait(60) and submit(*given))
    choose(page, scan)
    expect(page.get_by_text("All has arrived. Looking for the scans")).to_be_visible()
    assert page.get_by_role("button", name="Stop").count() == 0
    go_on.set()
    expect(page.locator(".series li")).to_contain_text("Accepted")
    expect(override).not_to_be_checked()
    page.keyboard.press("Tab")
    expect(page.locator(".series a")).to_be_focused()
    local.work()
    expect(page.locator(".jobs li")).to_contain_text("Outside the card")


def test_unread_archives_both_references_and_a_queue_that_fills_show_on_the_page(browser, make_site, tmp_path):
    local, nac = make_site(max_queue=1), tiny_scan(tmp_path / "nac", "ada")
    locked = bytearray(good := zipped(nac))
    locked[locked.index(b"PK\1\2") + 8] |= 1  # the flag of a password
    (tmp_path / "good.zip").write_bytes(good)
    (tmp_path / "locked.zip").write_bytes(locked)
    packed = shutil.make_archive(tmp_path / "packed", "gztar", nac[0].parent)
    with page_of(browser, local) as page:
        page.goto("/")
        rows, badges = page.locator(".series li"), page.locator(".series .badge")
        choose(page, [tmp_path / "good.zip", tmp_path / "locked.zip", packed])
        expect(badges).to_have_text(["Not read", "Not read", "Accepted"])
        expect(rows.filter(has_text="locked.zip")).to_contain_text("password")
        expect(rows.filter(has_text="packed.tar.gz")).to_contain_text("not a zip")

        local.work()
        for kind in ("ac", "ct"):
            drop(
                page, nac[0].parent, tiny_scan(tmp_path / kind, "ada", kind, SeriesDescription=f"the {kind}")[0].parent
            )
            expect(rows.filter(has_text=f"the {kind}")).to_contain_text("Kept to compare")
        kept = latest_reference(local.site.folders, local.jobs()[0]["id"])
        assert sorted(part.name for part in kept.iterdir()) == ["ac", "ct"]

        drop(page, *(tiny_scan(tmp_path / name, name)[0].parent for name in ("bob", "cy")))
        expect(badges).to_have_text(["Accepted", "Refused"])
        expect(page.locator(".jobs li")).to_have_count(2)
