import re
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from petac_imaging.volume import Unit, Volume
from petac_models.bundles.registry import find_bundle
from petac_models.calibration import TABLE_GRID, Calibration, SiteTable, save_calibration
from tests.support.command_line import run_petac
from tests.support.gateway import zipped
from tests.support.paired_exams import GRID, text_of, toy_exam, write_exam_files
from tests.support.scans import read_one


def send(gateway, folder, **options):
    content, headers = zipped(path for path in folder.rglob("*") if path.is_file()), {"Content-Type": "application/zip"}
    batch = gateway.client.post("/v1/batches", content=content, headers=headers, params=options).raise_for_status()
    return [gateway.finished(job)["id"] for job in batch.json()["compared"]]


def on_the_page(gateway, jobs):
    return text_of(gateway.client.get("/v1/comparisons/report.html", params={"job": jobs}).raise_for_status().text)


def by_the_command(gateway, folder, model, *options):
    out = folder.with_name(f"report{len(options)}")
    options += ("--model", model, "--data-dir", gateway.data_dir, "--no-insertion-test")
    status, printed = run_petac("evaluate", folder, "-o", out, *options)
    assert status == 0, printed
    return text_of((out / "report.html").read_text())


def figures(text, start, end):
    """The signed figures between two headings."""
    return [float(one) for one in re.findall(r" ([+-]\d+\.\d) ", text[text.index(start) : text.index(end)])]


def test_a_scan_that_a_check_stopped_counts_as_refused_as_it_does_for_the_command(gateway, tmp_path):
    toy, wide = toy_exam(), replace(GRID, spacing_mm=(10.0, 12.0, 12.0))
    large = replace(toy, nac=Volume(toy.nac.array, wide, toy.nac.unit), ac=Volume(toy.ac.array, wide, toy.ac.unit))
    for name, exam in (("large", large), ("small", toy)):
        write_exam_files(exam, tmp_path / "in" / name, name, ("nac", "ac"))
    jobs = send(gateway, tmp_path / "in", model="strict")
    page, command = on_the_page(gateway, jobs), by_the_command(gateway, tmp_path / "in", "strict")
    for text in (page, command):
        assert "Refused by the checks 1 Left out 0" in text
        assert "body_area_cm2" not in text
    conclusion = figures(command, "Conclusion", "Scores")
    assert len(conclusion) > 2 and figures(page, "Conclusion", "Scores") == pytest.approx(conclusion, abs=0.11)
    stopped = [job for job in jobs if gateway.job(job)["status"] == "failed"]
    assert "Refused by the checks 1 Left out 0" in on_the_page(gateway, stopped)


def test_a_calibrated_scanner_has_the_same_figures_on_the_page_and_by_the_command(gateway, tmp_path):
    toy = toy_exam(hidden_scale=40)
    for name in ("a", "b"):
        write_exam_files(toy, tmp_path / "in" / name, f"calibrated {name}", ("nac", "ac"), DeviceSerialNumber="report")
    table = np.zeros(TABLE_GRID.shape, np.float32)
    table[:, 50:66, 40:-40] = 0.1  # 4 cm of water behind the patient's back
    calibration = Calibration(
        scanner=read_one(tmp_path / "in" / "a" / "nac").facts.scanner,
        model_sha256=find_bundle("other", gateway.data_dir).card.sha256,
        scale=17,
        table=SiteTable.of(Volume(table, TABLE_GRID, Unit.MU_PER_CM)),
        limits_of_agreement_percent=(-5, 5),
        exams=10,
        measured_on=date.today(),
        accepted=True,
    )
    stored = save_calibration(gateway.data_dir, calibration)
    try:
        page = on_the_page(gateway, send(gateway, tmp_path / "in", model="other"))
        command = by_the_command(gateway, tmp_path / "in", "other")
        expected = figures(page, "Mean uptake in the body", "Worst cases")
        assert figures(command, "Mean uptake in the body", "Worst cases") == pytest.approx(expected, abs=0.11)
        refitted = by_the_command(gateway, tmp_path / "in", "other", "--no-calibration")
    finally:
        stored.unlink()
    assert abs(expected[0]) > 3 and figures(refitted, "Mean uptake in the body", "Scores")[0] == 0
    assert ["calibration was applied to 2 scans" in text for text in (page, command, refitted)] == [True, True, False]


def test_the_download_is_what_the_screen_shows_and_a_scan_leads_to_its_job(page, gateway, tmp_path):
    for name in ("kept", "deleted"):
        write_exam_files(toy_exam(), tmp_path / name, f"{name} later", ("nac", "ac"))
    (kept,), (deleted,) = (send(gateway, tmp_path / name) for name in ("kept", "deleted"))
    (record,) = (gateway.data_dir / "jobs" / kept).glob("reference-*")
    result_id = gateway.client.get(gateway.job(kept)["links"]["report"]).json()["result_id"]
    of_release_0_3 = Path(__file__).parents[2] / "validation" / "record-1.json"  # it lacks the hot spots
    (record / f"record-{result_id}.json").write_bytes(of_release_0_3.read_bytes())

    page.goto(f"/#/report/{kept},{deleted}")
    report = page.frame_locator("iframe")
    report.get_by_text("Refused by the checks").first.wait_for()
    gateway.client.delete(f"/v1/jobs/{deleted}").raise_for_status()
    with page.expect_download() as download:
        page.get_by_text("Download the report").click()
    saved = download.value.path().read_text()
    assert "Simulated scans 2 Patients 2 Refused by the checks 0 Left out 0" in text_of(saved)
    assert "All hot spots 4" in text_of(saved)
    assert saved.startswith("<!doctype html>") and f'href="{gateway.url}/#/jobs/{deleted}"' in saved

    report.get_by_role("link", name=f"job {kept[:8]}").first.click()
    expect(page).to_have_url(f"{gateway.url}/#/jobs/{kept}")
    page.goto(f"/#/report/{deleted}")
    expect(page.get_by_role("alert")).to_contain_text("No job could be compared")
    page.faults[:] = [fault for fault in page.faults if "status of 4" not in fault]  # the browser's line for a refusal
