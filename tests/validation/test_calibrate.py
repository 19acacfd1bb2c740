import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from scipy import ndimage

from petac_imaging.body import body_mask
from petac_imaging.phantom.scan import demo_scan
from petac_imaging.volume import Unit
from tests.support.bundles import tiny_bundle
from tests.support.command_line import run_petac
from tests.support.paired_exams import toy_exam, write_exam_files

HIDDEN_SCALE = 317.0


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_bundle(tmp_path_factory.mktemp("model") / "tiny")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for number, size in enumerate(np.linspace(0.85, 1.15, 10)):
        write_exam_files(toy_exam(number, size, HIDDEN_SCALE), folder / str(number), f"e{number}", ("nac", "ac"))
    return folder


def corrected_by_run(toy, folder, model, **attributes):
    write_exam_files(toy, folder, "new", ("nac",), **attributes)
    assert run_petac("run", folder / "nac", "-o", folder / "out", "--model", model, "--output", "ac")[0] == 0
    slices = [pydicom.dcmread(path) for path in (folder / "out" / "ac").iterdir()]
    return slices[0].Units, sum(one.pixel_array.sum() * float(one.RescaleSlope) for one in slices)


def test_a_hidden_scale_is_found_and_applied_only_once_accepted(site, model, tmp_path, monkeypatch):
    monkeypatch.setenv("PETAC_DATA_DIR", str(tmp_path / "data"))
    new = toy_exam(20, 1.0, HIDDEN_SCALE)
    status, printed = run_petac("calibrate", site, "--model", model)
    assert (status, "Not accepted" in printed) == (0, True)
    assert float(re.search(r"Trend with body size: (\S+)", printed)[1]) < -0.3  # this model undercorrects the large
    assert corrected_by_run(new, tmp_path / "before", model)[0] == "PROPCNTS"

    assert run_petac("calibrate", site, "--model", model, typed="y\n")[0] == 0
    (stored,) = (tmp_path / "data" / "calibrations").iterdir()
    assert "PHANTOM" not in stored.read_text()
    assert json.loads(stored.read_text())["exams"] == 10
    assert corrected_by_run(new, tmp_path / "after", model) == ("BQML", pytest.approx(new.ac.array.sum(), rel=0.01))
    assert corrected_by_run(new, tmp_path / "upgraded", model, SoftwareVersions="2")[0] == "PROPCNTS"
    assert corrected_by_run(toy_exam(21, 0.65, HIDDEN_SCALE), tmp_path / "thin", model)[0] == "PROPCNTS"
    for name, said in {"upgraded": "the software version is", "thin": "No calibration fits this body size"}.items():
        assert said in json.loads((tmp_path / name / "out" / "report.json").read_text())["notes"][-1]
    shutil.copytree(model, tmp_path / "data" / "models" / "tiny")
    assert 'the software version is "2" here and "1" there' in run_petac("inspect", tmp_path / "upgraded" / "nac")[1]
    assert "With tiny: A calibration fits for trunks of" in run_petac("inspect", tmp_path / "after" / "nac")[1]

    for number in range(3):
        toy = toy_exam(number, 1 + number / 20, HIDDEN_SCALE)
        write_exam_files(toy, tmp_path / "three" / str(number), f"u{number}", ("nac", "ac"), SoftwareVersions="2")
    assert "Carried over" in run_petac("calibrate", tmp_path / "three", "--model", model, "--accept")[1]
    assert corrected_by_run(new, tmp_path / "bridged", model, SoftwareVersions="2")[0] == "BQML"


def test_the_shipped_model_is_calibrated_on_the_exams_that_pass_its_checks(tmp_path, monkeypatch):
    monkeypatch.setenv("PETAC_DATA_DIR", str(tmp_path / "data"))
    scan = demo_scan(slices=48)

    def exam(nac, drift=1.0):
        return replace(scan, nac=nac.with_array(nac.array * (drift / HIDDEN_SCALE), Unit.PROPORTIONAL))

    for number, drift in enumerate(np.geomspace(1 / 1.05, 1.05, 10)):
        write_exam_files(exam(scan.nac, drift), tmp_path / "site" / str(number), f"e{number}", ("nac", "ac"))
    # This NAC is corrected already. Its reference is brighter still in depth, so only the model's checks can tell.
    brighter = scan.ac.with_array(scan.ac.array * (1 + ndimage.distance_transform_edt(body_mask(scan.ct)) / 20))
    write_exam_files(replace(exam(scan.ac), ac=brighter), tmp_path / "site" / "spoiled", "spoiled", ("nac", "ac"))
    status, printed = run_petac("calibrate", tmp_path / "site", "--accept")
    assert (status, printed.count("Left out."), "no brighter" in printed) == (0, 1, False), printed

    (stored,) = (tmp_path / "data" / "calibrations").iterdir()
    calibration = json.loads(stored.read_text())
    assert (calibration["exams"], calibration["scale"]) == (10, pytest.approx(HIDDEN_SCALE, rel=0.25))
    total = pytest.approx(scan.ac.array.sum(), rel=0.05)
    assert corrected_by_run(exam(scan.nac), tmp_path / "new", "default") == ("BQML", total)


def test_wide_limits_are_refused_and_store_nothing(site, model, tmp_path):
    write_exam_files(toy_exam(11, 1.0, 2 * HIDDEN_SCALE), tmp_path / "odd", "odd", ("nac", "ac"))
    status, printed = run_petac(
        "calibrate", site, tmp_path / "odd", "--model", model, "--accept", "--data-dir", tmp_path
    )
    assert (status, "reach beyond 20 %" in printed, (tmp_path / "calibrations").exists()) == (3, True, False)


def test_nine_patients_are_too_few_whatever_else_is_there(site, model, tmp_path):
    toy, pair = toy_exam(12, 1.0, HIDDEN_SCALE), ("nac", "ac")
    write_exam_files(toy, tmp_path / "in" / "again", "again", pair, patient="e1")
    write_exam_files(toy, tmp_path / "in" / "other", "other", pair, DeviceSerialNumber="2")
    write_exam_files(toy, tmp_path / "in" / "unnamed", "unnamed", pair, DeviceSerialNumber=None)
    counts = replace(toy, ac=toy.ac.with_array(toy.ac.array, Unit.PROPORTIONAL))
    write_exam_files(counts, tmp_path / "in" / "counts", "counts", pair)
    nine = [site / str(number) for number in range(9)]
    status, printed = run_petac(
        "calibrate", *nine, tmp_path / "in", "--model", model, "--accept", "--data-dir", tmp_path
    )
    assert (status, (tmp_path / "calibrations").exists()) == (3, False)
    for cause in ("this one has 9.", "this one has 1.", "does not say which scanner", "cannot be turned into Bq/mL"):
        assert cause in printed
