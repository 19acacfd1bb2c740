import json
import subprocess
import sys
from dataclasses import replace

import pytest

from petac_imaging.volume import Unit
from petac_models.bundles.scope import Entry, Scope
from tests.support.bundles import tiny_bundle
from tests.support.command_line import run_petac
from tests.support.paired_exams import toy_exam, write_exam_files


def evaluated(inputs, folder, model, *options):
    status, printed = run_petac("evaluate", inputs, "-o", folder, "--model", model, *options)
    assert status == 0, printed
    return json.loads((folder / "report.json").read_text())


def test_a_dicom_folder_and_its_cohort_give_the_same_figures(tmp_path):
    model = tiny_bundle(tmp_path / "tiny")
    write_exam_files(toy_exam(), tmp_path / "in", "Zebedee")
    run_petac("prepare", tmp_path / "in", "-o", tmp_path / "cohort")
    report = evaluated(tmp_path / "in", tmp_path / "a", model)
    assert report == evaluated(tmp_path / "cohort", tmp_path / "b", model)
    (scan,) = report["scans"]
    assert scan["noise_0_mae_hu"] == scan["mae_hu"] != scan["noise_30_mae_hu"]
    assert "by reprojection" in (tmp_path / "a" / "report.html").read_text()
    assert not any("Zebedee" in path.read_text() for path in (tmp_path / "a").iterdir())
    status, printed = run_petac(
        "evaluate", tmp_path / "cohort", "-o", tmp_path / "c", "--model", model, "--split", "train"
    )
    assert (status, "has no train exams" in printed) == (3, True)


def test_a_model_in_suv_is_judged_unscaled_and_an_override_is_labelled(tmp_path):
    toy = toy_exam()
    toy = replace(toy, nac=toy.nac.with_array(toy.nac.array, Unit.BQ_PER_ML))
    write_exam_files(toy, tmp_path / "in" / "whole", "whole")
    write_exam_files(toy, tmp_path / "in" / "alone", "alone", ("nac",))
    scope = Scope(tracers=(Entry(name="PSMA", evidence="simulated"),))
    model = tiny_bundle(tmp_path / "tiny", correction="direct", scope=scope)
    assert run_petac("evaluate", tmp_path / "in", "-o", tmp_path / "out", "--model", model)[0] == 3

    report = evaluated(tmp_path / "in", tmp_path / "out", model, "--override")
    (scan,) = report["scans"]
    assert scan["uptake_percent"] == pytest.approx(100 * (2 * toy.nac.array.sum() / toy.ac.array.sum() - 1), abs=0.05)
    assert (scan["scale"], "FDG" in scan["overridden"], len(report["left_out"])) == ("known", True, 1)
    assert "card was overridden for 1 scan." in (tmp_path / "out" / "report.html").read_text()


def test_the_real_exam_without_torch(shared_data, tmp_path):
    model = tiny_bundle(tmp_path / "tiny")
    command = ["evaluate", shared_data / "acrin-042", "-o", tmp_path / "out", "--model", model, "--no-noise-test"]
    for name in ("torch", "onnx"):  # found before the installed ones
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    subprocess.run([sys.executable, "-m", "petac", *command], check=True, cwd=tmp_path)
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert report["shape_only"]
    assert max(lesion["suv_max"] for lesion in report["lesions"]) == pytest.approx(51.09, abs=0.01)
    assert {"lung (automatic)", "liver (automatic)"} <= set(report["overall"]["regions"])
    # Doubling the NAC corrects nothing, so its lungs stay far too bright.
    assert report["scans"][0]["shape_only_lung_percent"] > 50
