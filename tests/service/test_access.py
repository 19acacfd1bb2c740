import re
import stat

import httpx
import pytest
from fastapi.routing import iter_route_contexts
from fastapi.testclient import TestClient

from tests.support.command_line import run_petac
from tests.support.gateway import TOKEN

OPEN = {("GET", "/healthz"), ("GET", "/readyz"), ("GET", "/"), ("GET", "/docs")}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def routes(app):
    """From the route table itself, so that a route which is left out of the schema is not left out here."""
    for route in iter_route_contexts(app.routes):
        yield from ((method, route.path) for method in route.methods or ["GET"])


def test_every_route_but_the_probes_and_static_files_refuses_a_missing_or_wrong_token(local, scan):
    job_id = local.upload(scan).json()["id"]
    closed = {(method, path) for method, path in routes(local.app) if not path.startswith("/static")} - OPEN
    assert {("DELETE", "/v1/jobs/{job_id}"), ("GET", "/metrics"), ("POST", "/dicomweb/studies")} <= closed
    stranger = TestClient(local.app)
    wrong = [{}, bearer("wrong"), bearer(""), {"Authorization": "Basic !"}, {"Cookie": f"petac_session={TOKEN}"}]
    attempts = [{"headers": headers} for headers in wrong] + [{"auth": (TOKEN, "wrong")}, {"params": {"token": TOKEN}}]
    for method, path in sorted(closed):
        for attempt in attempts:
            reply = stranger.request(method, re.sub(r"{.*?}", job_id, path), **attempt)
            assert (reply.status_code, "WWW-Authenticate" in reply.headers) == (401, True), (method, path, attempt)
    assert local.job(job_id)["status"] == "queued"
    assert stranger.get("/healthz").status_code == 200
    assert stranger.get("/v1/jobs", auth=("anyone", TOKEN)).status_code == 200


def test_a_token_is_made_at_the_first_start_and_only_its_owner_can_read_the_data(make_site):
    local = make_site(token=None)
    folder = local.site.settings.data_dir
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (folder, *folder.iterdir())} == {0}
    headers = bearer((folder / "token").read_text().strip())
    assert local.client.get("/v1/jobs").status_code == 401
    assert make_site(token=None).client.get("/v1/jobs", headers=headers).status_code == 200


def test_a_named_token_works_until_it_is_revoked_and_so_does_its_session(local, scan):
    folder = local.site.settings.data_dir
    token = run_petac("token", "add", "pacs", "--data-dir", folder)[1].strip()
    assert run_petac("token", "add", "pacs", "--data-dir", folder)[0] == 3
    assert run_petac("token", "list", "--data-dir", folder)[1].startswith("pacs\t")
    assert not any(token.encode() in path.read_bytes() for path in folder.glob("petac.db*"))
    local.stow(scan, **bearer(token))
    assert local.jobs()[0]["sender"] == "pacs"
    browser = TestClient(local.app)
    browser.post("/v1/session", headers=bearer(token))
    assert browser.get("/v1/session").json() == {"name": "pacs"}
    assert run_petac("token", "revoke", "pacs", "--data-dir", folder)[0] == 0
    assert local.stow(scan, **bearer(token)).status_code == browser.get("/v1/session").status_code == 401


def test_a_session_ends_when_the_admin_token_is_replaced(make_site):
    cookies = make_site().client.post("/v1/session").cookies
    assert TestClient(make_site().app, cookies=cookies).get("/v1/jobs").status_code == 200
    assert TestClient(make_site(token="new").app, cookies=cookies).get("/v1/jobs").status_code == 401


def test_the_printed_link_signs_in_once(embedded):
    embedded.wait_ready()
    code = bearer(embedded.link.partition("#code=")[2])
    with httpx.Client(base_url=embedded.url, trust_env=False) as browser:
        assert browser.get("/v1/jobs", headers=code).status_code == 401
        assert "HttpOnly" in browser.post("/v1/session", headers=code).headers["Set-Cookie"]
        assert browser.get("/v1/jobs").status_code == 200
        assert browser.post("/v1/session", headers=code).status_code == 401
        kept = dict(browser.cookies)
        browser.delete("/v1/session")
        browser.cookies = kept
        assert browser.get("/v1/jobs").status_code == 401
    assert TOKEN not in embedded.log()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Sec-Fetch-Site": "same-origin"}, 200),
        ({"Origin": "http://testserver"}, 200),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "http://testserver:81"}, 403),
    ],
)
def test_another_sites_page_cannot_use_the_cookie(local, scan, headers, status):
    browser = TestClient(local.app, cookies=local.client.post("/v1/session").cookies)
    assert browser.post(f"/v1/jobs/{local.upload(scan).json()['id']}/cancel", headers=headers).status_code == status
