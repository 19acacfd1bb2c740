import re
import stat
from collections import defaultdict
from copy import copy

import httpx
import pydicom
import pytest
from fastapi.routing import iter_route_contexts
from fastapi.testclient import TestClient

from petac_jobs.receiving import Transfer
from petac_jobs.store.audit import Actor
from petac_service.access.roles import ROUTES, Role
from petac_service.access.tokens import add_token, replace_token
from petac_service.uploads.pushed import examine, take_pushed
from tests.support.command_line import run_petac
from tests.support.gateway import TOKEN
from tests.support.tiny_scans import tiny_scan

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


def as_token(local, name, role=Role.SENDER):
    """The same site, called with a new token."""
    other = copy(local)
    other.client = TestClient(local.app, headers=bearer(add_token(local.site, Actor("test"), name, role)))
    return other


def test_every_route_has_a_role_and_none_gives_away_or_changes_another_senders_job(local, scan):
    closed = {f"{method} {path}" for method, path in routes(local.app) if (method, path) not in OPEN}
    closed = {route for route in closed if " /static" not in route and not route.startswith("HEAD")}
    assert closed <= set().union(*ROUTES.values())
    owner, sender, reader = as_token(local, "owner"), as_token(local, "other"), as_token(local, "dr", Role.READER)
    job_id = owner.upload(scan).json()["id"]
    local.work()
    image = pydicom.dcmread(local.site.folders.instances(job_id, "ac")[0])
    uids = {"study": image.StudyInstanceUID, "series": image.SeriesInstanceUID, "instance": image.SOPInstanceUID}
    telling = re.compile("|".join([job_id, *uids.values()]))

    def ask(who, route):
        method, path = route.split()
        query = {"job": job_id} if path.startswith("/v1/comparisons") else {}
        return who.client.request(method, path.format_map(defaultdict(lambda: "ac", uids, job_id=job_id)), params=query)

    for route in sorted(closed):
        reply = ask(sender, route)
        assert not telling.search(reply.text), route
        if route not in ROUTES[Role.SENDER]:
            assert reply.status_code == 403, route
        elif route.startswith(("GET /v1/comparisons", "GET /dicomweb/studies/")) or "{job_id}" in route:
            assert reply.status_code == 404 or reply.json() == [], route
        if route in ROUTES[Role.ADMINISTRATOR] or re.match(r"(POST|DELETE) /v1/jobs/{", route):
            assert ask(reader, route).json()["code"] == "forbidden", route
        elif re.match(r"GET /(dicomweb|v1/jobs)(?!.*layers)", route):
            for reply in (ask(reader, route), ask(owner, route)):
                assert reply.status_code == 200 and len(reply.content) > 100, route
    assert owner.client.delete(f"/v1/jobs/{job_id}").status_code == 204


def test_a_shared_job_is_seen_by_both_senders_and_an_ae_title_is_no_token(local, scan, tmp_path):
    first, second = as_token(local, "first"), as_token(local, "SCANNER")
    job_id = first.upload(scan).json()["id"]
    assert second.upload(scan).json()["id"] == second.job(job_id)["id"] == job_id
    assert [one.client.delete(f"/v1/jobs/{job_id}").status_code for one in (first, second)] == [403, 403]
    with Transfer(local.site, Actor("SCANNER"), "c-store") as transfer:
        take_pushed(transfer, [examine(file) for file in tiny_scan(tmp_path / "pushed")])
    assert (len(local.jobs()), [job["id"] for job in second.jobs()]) == (2, [job_id])


def test_a_token_is_replaced_without_a_gap(local, scan):
    def token(*arguments):
        return run_petac("token", *arguments, "--data-dir", local.site.settings.data_dir)[1].strip()

    def roles(*secrets):
        return [local.client.get("/v1/session", headers=bearer(one)).json().get("role") for one in secrets]

    old = token("add", "pacs", "--role", "reader")
    local.stow(scan, **bearer(old))
    new = token("replace", "pacs")
    assert roles(old, new) == ["reader", "reader"]
    assert ["replaced, ends" in line for line in token("list").splitlines()] == [True, False]
    token("revoke", "pacs", "--replaced")
    assert roles(old, new) == [None, "reader"]
    newest = replace_token(local.site, Actor("test"), "pacs", 0, Role.SENDER)
    assert roles(new, newest) == [None, "sender"]
    assert len(local.client.get("/v1/jobs", headers=bearer(newest)).json()["jobs"]) == 1
    assert "No token is named" in token("replace", "nobody")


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
    assert browser.get("/v1/session").json() == {"name": "pacs", "role": "sender"}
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
