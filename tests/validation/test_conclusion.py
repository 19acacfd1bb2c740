"""The report's conclusion, and the comparison of models, on records whose errors are known."""

import re
from dataclasses import replace
from datetime import date
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

from petac_imaging.facts import Scanner
from petac_models.calibration import Setup
from petac_validation.acceptance import propose
from petac_validation.measuring.scan import measure_scan
from petac_validation.records import Alignment, CheckValue, InsertedLesion, ReprojectedFigures, ScanLabel
from petac_validation.reference import build_reference
from petac_validation.report.comparison import compare
from petac_validation.report.rendering import render_comparison, render_html, render_text
from petac_validation.report.summary import build_report
from petac_validation.site_scores import Agreement, SiteScore
from tests.support.paired_exams import GRID, SUV_FACTOR, text_of, toy_exam

TOY = toy_exam()
PERFECT = measure_scan(
    ScanLabel(name="", patient=""), TOY.ct, TOY.ac, build_reference(GRID, TOY.ac, TOY.ct, SUV_FACTOR)
)
FAILED = [CheckValue(name="body_area_cm2", value=0.2, low=1, high=None, passed=False)]
MOVED = Alignment(shift_mm=(0, 0, 30), diaphragm_mm=None)


def scan(name, gain=1.0, spots=(1, 1), patient=None, known=True, **fields):
    """A record whose mean uptake is `gain` times the reference's, and whose hot spots are `spots` times that."""
    pet = PERFECT.pet
    level = pet.level.model_copy(update={"shape_scale": 1 / gain, "known_scale": 1.0 if known else None})
    hot_spots = [one.model_copy(update={"max_ratio": ratio}) for one, ratio in zip(pet.hot_spots, spots, strict=False)]
    pet = pet.model_copy(update={"level": level, "hot_spots": hot_spots, "lesions": pet.lesions[:1]})
    return PERFECT.model_copy(update={"label": ScanLabel(name=name, patient=patient or name), "pet": pet} | fields)


def report(*records, model="m", left_out=None):
    return build_report(records, model, "0", left_out)


@pytest.mark.parametrize(
    ("patients", "gain_sd", "spots", "moved", "heading"),
    [
        (10, 0.03, (0.9, 1.1), 0, "Within petac's limits."),
        (9, 0.03, (0.9, 1.1), 0, "Too few exams to judge."),
        (10, 0.03, (0.9, 1.1), 1, "Too few exams to judge."),
        (10, 0.03, (), 0, "Too few exams to judge."),
        (10, 0.15, (0.9, 1.1), 0, "Outside petac's limits."),
        (10, 0.03, (0.45, 1.1), 0, "Outside petac's limits."),
        (4, 0.03, (0.9, 1.1), 3, "Outside petac's limits so far."),
    ],
)
def test_the_conclusion_is_that_of_a_calibration_on_the_same_exams(patients, gain_sd, spots, moved, heading):
    gains = np.exp(gain_sd * np.resize([1, -1], patients))
    records = [
        scan(f"e{n}", gain, spots, known=False, alignment=MOVED if n < moved else None) for n, gain in enumerate(gains)
    ]
    scores = [
        SiteScore(
            name=one.label.name,
            patient=one.label.patient,
            scored_at=0,
            diameter_mm=300,
            alignment=one.alignment,
            agreements=[Agreement(level=one.pet.level, hot_spots=spots)],
        )
        for one in records
    ]
    made, proposal = report(*records), propose(Setup(Scanner(), "0", "FDG"), scores)
    assert render_text(made).startswith(heading)
    assert (made.conclusion.verdict == "within") == (not proposal.missing)
    if spots and not moved:
        assert made.conclusion.uptake.limits_percent == pytest.approx(proposal.site.limits_percent)
        assert made.conclusion.hot_spots.limits_percent == pytest.approx(proposal.site.hot_spot_limits_percent)


def test_the_opening_names_a_lost_lesion_that_the_limits_of_agreement_miss():
    records = [scan(f"e{n}", spots=(0.95, 1.05)) for n in range(40)]
    records += [scan("again", spots=(0.3, 2.5), patient="e0"), scan("stopped", 3, (0.01, 9), checks=FAILED)]
    made = report(*records)
    worst = [(one.scan, round(one.error_percent), one.beyond) for one in made.conclusion.worst_lesions]
    assert worst[:3] == [("again", -70, True), ("again", 150, True), ("e0", -5, False)]
    text = text_of(render_html(made))
    opening = text[: text.index("Scores")]
    assert date.today().isoformat() in opening
    assert "Within petac's limits There are enough exams: 40 patients with 82 hot spots" in opening
    assert "2 of 82 hot spots are off by more than a factor of two. " in opening and "refused 1 of 42 scans" in opening
    assert "again Hot spot -70.0 % 9.4 60, -20, -55 mm" in opening
    assert text.index("Each scan") < text.index("Dong et al.") < text.index("Ma et al.")


def test_many_good_exams_of_one_patient_do_not_outweigh_the_others():
    others = [scan(f"e{n}", gain) for n, gain in enumerate(np.resize([0.87, 1.15], 10))]
    repeats = [scan(f"again {n}", patient="one") for n in range(40)]
    once, often = (report(*others, *more).conclusion for more in (repeats[:1], repeats))
    assert (often.verdict, often.patients) == ("outside", 11)
    assert often.uptake.limits_percent == pytest.approx(once.uptake.limits_percent, abs=0.3)


def test_a_lost_inserted_lesion_decides_and_one_exam_never_suffices():
    lost = [InsertedLesion(tissue="lung", position_mm=(1, 2, 3), kept=kept) for kept in (1, 0.9, 0.1)]
    assert render_text(report(scan("a"))).startswith("Too few exams to judge.")
    made = report(scan("a", inserted=lost, simulated=True))
    assert render_text(made).startswith("Outside petac's limits so far, on simulated scans.")
    assert "a Inserted lesion, lung -90.0 %" in text_of(render_html(made))
    assert "No exam could be compared" in render_html(report(left_out={"a": "Why."}))


def test_too_low_is_negative_in_the_papers_tables_too():
    dong = ReprojectedFigures(me_percent=10, nmse_percent=1, ncc=1, psnr_db=30)
    text = text_of(render_html(report(scan("a", 0.9, reprojected={"whole body": dong}))))
    assert "Mean uptake in the body, % -10.0" in text
    assert "whole body 1 -10.00" in text and "lung: Dong, other cohort 39 -10.72" in text
    assert "SUVmax, automatic lesions 1 1 -10.00" in text and "other cohort 259 43 -14.85" in text


def test_a_plot_puts_each_point_where_its_ticks_say():
    records = [scan("a", 1.1, body_diameter_mm=250), scan("b", 0.8, body_diameter_mm=350, checks=FAILED)]
    page = render_html(report(*records))
    for label, points in (("Mean uptake error, %", [(25, 10), (35, -20)]), ("petac less CT-corrected, %", None)):
        svg = ElementTree.fromstring(re.search(rf'<svg[^>]*"{label} against.*?</svg>', page, re.S)[0])
        ticks = {
            "x": [(float(one.get("x")), float(one.text)) for one in svg.findall("text[@y='273']")],
            "y": [(float(one.get("y")), float(one.text)) for one in svg.findall("text[@class='end']")],
        }
        if points is None:  # Bland and Altman's, on a logarithmic axis
            ticks["x"] = [(place, np.log(value)) for place, value in ticks["x"]]
            suv = PERFECT.pet.lesions[0].suv_max
            points = [(np.log(suv * 1.05), 10 / 1.05), (np.log(suv * 0.9), -20 / 0.9)]
        read = {axis: np.poly1d(np.polyfit(*np.transpose(found), 1)) for axis, found in ticks.items()}
        drawn = [[read[axis](float(one.get(f"c{axis}"))) for axis in "xy"] for one in svg.iter("circle")]
        assert np.array(drawn) == pytest.approx(np.array(points), abs=0.03)


def test_models_are_paired_by_exam_and_each_patient_counts_once():
    first = report(scan("a1", 1.1, patient="a"), scan("a2", 0.9, patient="a"), scan("b", 0.8), scan("c"), scan("d", 2))
    second = [
        scan("a1", 0.96, patient="a"),
        scan("a2", 1.02, patient="a"),
        scan("b", 0.9),
        scan("c", 1.01, checks=FAILED),
    ]
    nothing = report(model="none", left_out=dict.fromkeys(["a1", "a2", "b", "c", "d"], "No."))
    comparison = compare([first, report(*second, left_out={"d": "Too large."}), nothing])
    one, two, _ = comparison.models
    assert (one.name, two.name, comparison.common) == ("m (1)", "m (2)", ["a1", "a2", "b", "c"])
    assert one.figures["uptake_percent"].mean == pytest.approx(-5)  # without the exam that the second did not take
    found, expected = two.differences["uptake_percent"], stats.ttest_rel([3, 10, 1], [10, 20, 0])
    assert (found.scans, found.patients, found.better, found.worse) == (4, 3, 3, 1)
    assert (found.mean, *found.interval) == pytest.approx((-16 / 3, *expected.confidence_interval()))
    text = render_comparison(comparison)
    assert "4 of 5 exams" in text and "m (2): left out: d." in text and "all the same: c." in text
    assert len(comparison.scans) == 15


def test_a_model_with_a_scale_is_compared_by_shape_with_one_that_has_none():
    comparison = compare([report(scan("a", 1.5, (0.9, 0.7))), replace(report(scan("a", known=False)), model="other")])
    assert comparison.shape_only and comparison.models[0].hot_spots.worst_percent == pytest.approx(-30)
    assert comparison.models[1].differences["hot_spots_percent"].mean == pytest.approx(-20)
    assert "uptake_percent" not in comparison.models[1].differences
