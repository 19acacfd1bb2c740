import csv
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from skimage import metrics

from petac_imaging.facts import Scanner
from petac_imaging.volume import Unit
from petac_validation.measuring.scan import measure_scan
from petac_validation.records import InsertedLesion, ScanLabel, ScanRecord
from petac_validation.reference import build_reference
from petac_validation.report.rendering import render_html, render_text, write_report
from petac_validation.report.summary import build_report
from tests.support.paired_exams import GRID, SUV_FACTOR, toy_exam

TOY = toy_exam()
REFERENCE = build_reference(GRID, TOY.ac, TOY.ct, SUV_FACTOR)
FAILED = {"name": "lung_volume", "value": 0.2, "low": 1.0, "high": None, "passed": False}


def record(name, gain=1.0, patient=None, serial="1", checks=(), **groups):
    label = ScanLabel(name=name, patient=patient or name, scanner=Scanner(serial=serial), groups=groups)
    return measure_scan(label, None, TOY.nac.with_array(TOY.nac.array * gain), REFERENCE, checks=checks)


def test_the_scale_comes_from_other_patients_of_the_same_scanner_only():
    records = [
        record("a1", 1.0, patient="a"),
        record("a2", 1.21, patient="a"),
        record("b", 1.0),
        record("refused", 2.0, checks=[FAILED]),
        record("elsewhere", 300, serial="2"),
    ]
    report = build_report(records, "m", "0")
    expected = [0, 21, 100 * (1 / 1.1 - 1), 100 * (2 / 1.1**0.5 - 1), None]
    assert [scan["uptake_percent"] for scan in report.scans] == pytest.approx(expected, abs=1e-3)
    assert (report.overall.refused, report.overall.patients, report.overall.figures["nmse_percent"].n) == (1, 4, 4)
    assert report.groups["checks"]["refused"].scans == 1
    assert report.scans[3]["check_lung_volume"] == 0.2
    assert report.worst_scans[0] == "refused"


def test_rescaled_figures_equal_those_measured_on_the_rescaled_image():
    scan = build_report([record("a", 1.13), record("b")], "m", "0").scans[0]
    truth = TOY.ac.array
    ours = TOY.nac.array * (1.13 * truth.sum() / TOY.nac.array.sum())
    nmse = 100 * metrics.normalized_root_mse(truth[TOY.body], ours[TOY.body]) ** 2
    assert scan["nmse_percent"] == pytest.approx(nmse, rel=2e-3)
    assert scan["lung_percent"] == pytest.approx(100 * (ours[TOY.lung].sum() / truth[TOY.lung].sum() - 1), rel=2e-3)
    spots = [100 * (ours[TOY.lesions == label].max() / truth[TOY.lesions == label].max() - 1) for label in (1, 2)]
    assert scan["hot_spot_mean_percent"] == pytest.approx(np.mean(spots), rel=2e-3)
    assert scan["ma_nmse_percent"] == pytest.approx(100 * metrics.normalized_root_mse(truth, ours) ** 2, rel=2e-3)
    peak = truth.max()
    assert scan["ma_psnr_db"] == pytest.approx(metrics.peak_signal_noise_ratio(truth, ours, data_range=peak), rel=1e-3)
    assert scan["ma_ssim"] == pytest.approx(metrics.structural_similarity(truth, ours, data_range=peak), abs=5e-4)
    assert scan["ma_mae_percent"] == pytest.approx(100 * np.abs(ours - truth).mean() / peak, rel=0.01)


def test_simulated_scans_are_unscaled_and_reported_by_group_region_and_lesion_size():
    reference = replace(
        REFERENCE,
        simulated=True,
        regions={"liver": TOY.liver, "lung": TOY.lung},
        lesion_labels=TOY.lesions,
        lesions={1: {"diameter_mm": 26}, 2: {"diameter_mm": 41}},
    )

    def simulated(name, tracer, liver, lesion):
        gain = np.select([TOY.liver, TOY.lesions == 1, TOY.lesions == 2], [liver, lesion, 2], 1.01)
        label = ScanLabel(name=name, patient=name, groups={"tracer": tracer})
        return measure_scan(label, None, TOY.ac.with_array(TOY.ac.array * gain, Unit.BQ_PER_ML), reference)

    records = [simulated("a", "FDG", 1, 0.9), simulated("b", "FDG", 1, 1.0), simulated("c", "PSMA", 0.91, 0.8)]
    report = build_report(records, "m", "0")
    assert {name: group.worst_region for name, group in report.groups["tracer"].items()} == {
        "FDG": "lung",
        "PSMA": "liver",
    }
    assert report.overall.regions["liver"]["uptake_percent"].mean == pytest.approx(-3, abs=1e-3)
    sized = report.overall.sized_lesions
    assert (sized.lesions, sized.bias_percent, sized.rc_percent) == pytest.approx((3, -10, 27.72), abs=0.01)
    assert report.groups["tracer"]["PSMA"].sized_lesions.bias_percent == pytest.approx(-20, abs=1e-3)
    assert report.ma_lesions["simulated"]["SUVmax"].repeatability.bias_percent == pytest.approx(-45, abs=1e-3)


def test_one_scan_in_proportional_units_is_shape_only_and_text_stays_text(tmp_path):
    text = '=1+1<script>alert("x")</script>'
    report = build_report([record(text, patient="secret-key", tracer=text)], text, "0", {text: text})
    page = write_report(report, tmp_path).read_text()
    assert report.shape_only
    assert "nmse_percent" not in report.overall.figures
    assert re.search(r"Ma et al. 2024 <span[^>]*>shape only", page)
    assert "<script" not in page
    assert all(url.startswith("data:") for url in re.findall(r'(?:src|href)="([^"]*)', page))
    assert not any("secret-key" in path.read_text() for path in tmp_path.iterdir())
    with (tmp_path / "scans.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    stored = json.loads((tmp_path / "report.json").read_text())["scans"][0]
    assert (row["group_tracer"], stored["group_tracer"], row["nmse_percent"]) == ("'" + text, text, "")
    assert float(row["shape_only_lung_percent"]) == pytest.approx(stored["shape_only_lung_percent"], rel=1e-5)


def test_all_hot_spots_and_inserted_lesions_stand_in_every_form_of_the_report(tmp_path):
    def scan(name, gains, kept):
        ours = TOY.ac.with_array(TOY.ac.array * np.array([1, *gains])[TOY.lesions])
        inserted = [InsertedLesion(tissue=tissue, position_mm=(1, 2, 3), kept=one) for tissue, one in kept.items()]
        return measure_scan(ScanLabel(name=name, patient=name), None, ours, REFERENCE, inserted=inserted)

    records = [scan("a", (1.2, 1.2), {"lung": 0.2, "bone": 1.3}), scan("b", (1.2, 0.4), {"lung": 0.6})]
    report = build_report(records, "m", "0")
    page = re.sub(r"(<[^>]*>|\s)+", " ", write_report(report, tmp_path).read_text())
    assert "All hot spots 4 +0.0 40.0 -60.0" in page
    assert "b 2 -20.0 56.6 -60.0 1 -40 -40" in page
    assert "Lung 2 -80 -40 -60 28" in page
    assert "0.0, SD 40.0, worst -60.0" in render_text(report)
    assert "3: 0.20 to 1.30, mean 0.70, SD 0.56" in render_text(report)
    overall = json.loads((tmp_path / "report.json").read_text())["overall"]
    expected = {"count": 4, "mean_percent": 0, "sd_percent": 40, "worst_percent": -60}
    assert overall["hot_spots"] == pytest.approx(expected, abs=1e-3)
    assert list(overall["insertions"]) == ["all", "lung", "bone"]
    for name, column, values in (
        ("scans", "hot_spot_worst_percent", [20, -60]),
        ("scans", "kept_lowest", [0.2, 0.6]),
        ("hot_spots", "max_percent", [20, 20, 20, -60]),
        ("insertions", "kept", [0.2, 1.3, 0.6]),
    ):
        with (tmp_path / f"{name}.csv").open(encoding="utf-8-sig") as file:
            assert [float(row[column]) for row in csv.DictReader(file)] == pytest.approx(values, abs=1e-3)


def test_a_record_of_format_1_is_reported_alone_and_beside_a_new_one():
    old = ScanRecord.model_validate_json((Path(__file__).parent / "record-1.json").read_bytes())
    assert (old.format_version, len(old.pet.lesions), old.ct.mae_hu) == (1, 2, pytest.approx(30, abs=0.01))
    assert "All hot spots" not in render_html(build_report([old], "m", "0"))
    both = build_report([old, record("new", tracer="FDG")], "m", "0")
    assert ([scan["hot_spots"] for scan in both.scans], both.overall.shape_only_hot_spots.count) == ([None, 2], 2)
    assert "All hot spots" in render_html(both)


def test_an_exam_with_only_a_ct_is_reported():
    only_ct = measure_scan(ScanLabel(name="a", patient="a"), TOY.ct, TOY.nac, build_reference(GRID, None, TOY.ct))
    page = render_html(build_report([only_ct], "m", "0"))
    assert "Dong et al." in page
    assert "Ma et al." not in page
    assert "shape only" not in page
