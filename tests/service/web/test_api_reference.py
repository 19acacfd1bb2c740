"""The API reference at /docs, used with its own buttons."""

import re
import subprocess

from playwright.sync_api import expect

from tests.support.gateway import TOKEN, plain_environment
from tests.support.page import forgive, page_of
from tests.support.tiny_scans import tiny_scan


def execute(page, method, path, files=(), **values):
    """Try a route out, and return its part of the page once the answer shows."""
    route = page.locator(f".opblock-{method}", has=page.locator(f'[data-path="{path}"]'))
    route.locator(".opblock-summary-control").click()
    route.locator(".try-out__btn").click()
    for name, value in values.items():
        route.get_by_placeholder(name, exact=True).fill(value)
    for number, file in enumerate(files):
        if route.locator("input[type=file]").count() <= number:
            route.locator(".json-schema-form-item-add").click()
        route.locator("input[type=file]").nth(number).set_input_files(file)
    route.locator(".execute").click()
    expect(route.locator(".live-responses-table tbody .response-col_status")).to_contain_text(re.compile("^20"))
    return route


def test_the_routes_and_their_curl_lines_work_and_nothing_is_loaded_from_outside(browser, local, scan, tmp_path):
    job_id = local.upload(scan).json()["id"]
    local.work()
    job = local.job(job_id)
    with page_of(browser, local) as page:
        page.goto("/docs")
        preview = execute(page, "get", "/v1/jobs/{job_id}/preview.png", job_id=job_id)
        expect(preview.locator(".live-responses-table img")).not_to_have_js_property("naturalWidth", 0)
        metadata = execute(page, "get", "/dicomweb/studies/{study}/metadata", study=job["study_uid"])
        expect(metadata.locator(".live-responses-table")).to_contain_text("BQML")
        for name, path in (("rest", "/v1/jobs"), ("stow", "/dicomweb/studies")):
            files = tiny_scan(tmp_path / name, slices=2)
            curl = execute(page, "post", path, files).locator(".curl-command pre").inner_text()
            [sent] = local.jobs_for(files)
            assert (sent["via"], sent["instances"]["received"]) == (name, 2)
            local.client.delete(f"/v1/jobs/{sent['id']}")
            variables = plain_environment(PETAC_TOKEN=TOKEN, no_proxy="*")
            subprocess.run(f"{curl} --fail --silent", shell=True, cwd=tmp_path / name, env=variables, check=True)
            again = local.jobs()[0]
            assert (again["via"], again["instances"]["received"], again["erased"]) == (name, 2, False)
        forgive(page, f"blob:{page.url.removesuffix('/docs')}")


def test_every_parameter_in_a_path_can_be_filled_in(local):
    for path, operations in local.client.get("/openapi.json").json()["paths"].items():
        for operation in operations.values():
            assert path.count("{") == sum(one["in"] == "path" for one in operation["parameters"]), path
