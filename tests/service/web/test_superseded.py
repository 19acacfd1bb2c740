from playwright.sync_api import expect

from tests.support.archives import StowArchive
from tests.support.browser import watched_page
from tests.support.gateway import Gateway
from tests.support.tiny_scans import variant


def test_a_jobs_page_says_what_arrived_and_which_archive_holds_a_superseded_series(browser, tiny_model, scan, tmp_path):
    with StowArchive() as archive:
        routing = {"destinations": {"pacs": archive.destination | {"research": True}}, "rules": [{"send_to": ["pacs"]}]}
        with Gateway(tmp_path, model=tiny_model, **routing) as gateway, watched_page(browser, gateway.url) as page:
            for files in (variant(scan, tmp_path / "wrong", PatientID="WRONG"), scan):
                gateway.stow(files).raise_for_status()
                gateway.settled(gateway.jobs()[0]["id"])
            page.goto(gateway.link)
            page.get_by_role("button", name="Choose a folder").wait_for()
            page.goto(f"/#/jobs/{gateway.jobs()[0]['id']}")
            expect(page.get_by_role("alert").first).to_contain_text("pacs was sent 6 images of a superseded result")
            expect(page.get_by_role("alert").first).to_contain_text(archive.stored[0].SeriesInstanceUID)
            expect(page.get_by_text("6 of 6 images have arrived.")).to_be_visible()
