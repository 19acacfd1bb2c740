"""Signing in and out, and a network that goes and comes back."""

from contextlib import contextmanager

from playwright.sync_api import expect

from tests.support.browser import watched_page
from tests.support.gateway import TOKEN
from tests.support.page import LOST, forgive, serve


@contextmanager
def without_network(page):
    """Only the page's own files load during the block. At its end the page must have noticed."""
    page.route("**/v1/**", lambda route: route.abort("internetdisconnected"))
    yield
    expect(page.get_by_text("petac cannot be reached").first).to_be_visible()
    page.unroute_all()
    page.clock.fast_forward(5000)


def test_every_page_and_both_ways_of_signing_in_outlast_a_lost_network(browser, local, scan):
    job, keyring = local.upload(scan).json()["id"], local.app.state.keyring
    with watched_page(browser, serve(local)) as page:
        page.clock.install()
        link = f"/#code={keyring.issue(keyring.admin, 'code')}"
        with without_network(page):
            page.goto(link)
        expect(page.locator(".jobs li")).to_have_count(1)
        for address, text in ((f"jobs/{job}", "Record"), ("models", "What it is for"), ("calibrations", "No exam")):
            with without_network(page):
                page.goto(f"/#/{address}")
            expect(page.get_by_role("main")).to_contain_text(text)
        for step in (lambda: page.clock.fast_forward(5000), page.reload):
            with without_network(page):
                step()
            expect(page.get_by_text("petac cannot be reached")).to_have_count(0)
            expect(page.get_by_role("main")).to_contain_text("No exam")

        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("main")).to_contain_text("in the file token in petac's data folder")
        assert page.request.get("/v1/jobs").status == 401
        page.goto(link)
        expect(page.get_by_text("That link has been used")).to_be_visible()
        page.keyboard.type("wröng\n")
        expect(page.get_by_role("alert")).to_contain_text("token is wrong")
        with without_network(page):
            page.get_by_label("Token").fill(TOKEN)
            page.keyboard.press("Enter")
        expect(page.locator(".jobs li")).to_have_count(1)
        forgive(page, LOST)
        forgive(page, "401")
