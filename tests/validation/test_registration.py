"""A CT that has been moved by a known distance, against the shipped model's synthetic CT."""

import json
from dataclasses import replace

import numpy as np
import pytest

from petac_imaging.phantom.scan import demo_scan
from petac_imaging.volume import Volume
from petac_validation.registration import measure_alignment
from tests.support.command_line import run_petac
from tests.support.paired_exams import write_exam_files


@pytest.fixture(scope="module")
def scan():
    return demo_scan(slices=48)


def test_evaluate_finds_the_shift_and_warns_only_of_that_exam(scan, tmp_path):
    grid = replace(scan.ct.grid, origin_mm=tuple(np.add(scan.ct.grid.origin_mm, (20, 0, 25)).tolist()))
    write_exam_files(scan, tmp_path / "in" / "still", "still")
    write_exam_files(replace(scan, ct=Volume(scan.ct.array, grid, scan.ct.unit)), tmp_path / "in" / "moved", "moved")
    quick = ("--no-noise-test", "--no-insertion-test")
    status, printed = run_petac("evaluate", tmp_path / "in", "-o", tmp_path / "out", *quick)
    assert (status, printed.count("corrected PET is unreliable")) == (0, 1), printed
    assert "The reference is unreliable in 1 scan" in (tmp_path / "out" / "report.html").read_text()
    rows = json.loads((tmp_path / "out" / "report.json").read_text())["scans"]
    still, moved = sorted(rows, key=lambda row: row["ct_shift_mm"])
    assert still["mismatch"] is None
    assert [moved[f"ct_shift_{axis}_mm"] for axis in "xyz"] == pytest.approx([20, 0, 25], abs=5)
    assert moved["diaphragm_mm"] == pytest.approx(25, abs=10)


def test_a_breath_held_for_the_ct_shows_at_the_diaphragm(scan):
    hu = scan.ct.array
    inhaled = hu.copy()
    for step in range(1, 7):  # the lungs reach 30 mm further down
        inhaled[:-step] = np.where(
            (hu[step:] < -600) & (hu[step:] > -850), np.minimum(hu[step:], inhaled[:-step]), inhaled[:-step]
        )
    inner = np.s_[:, 48:80, 42:86]
    ct = hu.copy()
    ct[inner] = inhaled[inner]
    found = measure_alignment(scan.ct.with_array(ct), scan.ct)
    assert found.diaphragm_mm == pytest.approx(-30, abs=5)
    assert "at the diaphragm" in found.mismatch
    assert measure_alignment(scan.ct, scan.ct).mismatch is None
