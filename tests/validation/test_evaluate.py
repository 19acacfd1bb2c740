import json
import math
import subprocess
import sys
from dataclasses import replace

import pytest

from benchmarks import recipes
from petac_imaging.nifti import write_nifti
from petac_imaging.phantom.scan import demo_scan
from petac_imaging.physics.attenuation import hu_to_mu, mu_to_hu
from petac_imaging.physics.table import Table, table_attenuation
from petac_imaging.volume import Unit, Volume
from petac_models.bundles import registry
from petac_models.bundles.scope import Entry, Scope
from petac_validation.exams.manifest import manifest_sources
from tests.support.bundles import tiny_bundle
from tests.support.command_line import run_petac
from tests.support.paired_exams import GRID, toy_exam, write_exam_files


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
    # This model doubles the NAC and answers in SUV, so it keeps twice the survival of a lesion's photons.
    assert 2 * 0.05 < scan["kept_lowest"] < scan["kept_highest"] < 2 * 0.5
    assert (scan["scale"], "FDG" in scan["overridden"], len(report["left_out"])) == ("known", True, 1)
    assert "card was overridden for 1 scan." in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize(
    ("attributes", "simulated"),
    [
        ({}, 1),
        ({"Manufacturer": "STIR", "SyntheticData": "YES"}, 1),
        ({"Manufacturer": "GE", "QualityControlSubject": "YES"}, 1),
        ({"Manufacturer": "GE", "SyntheticData": "NO"}, 0),
    ],
)
def test_synthetic_dicom_does_not_count_as_real_nor_has_it_a_known_scale(tmp_path, attributes, simulated):
    model = tiny_bundle(tmp_path / "tiny")
    write_exam_files(toy_exam(hidden_scale=40), tmp_path / "in", "e", ("nac", "ac"), **attributes)
    run_petac("prepare", tmp_path / "in", "-o", tmp_path / "cohort")
    for name in ("in", "cohort"):
        report = evaluated(tmp_path / name, tmp_path / f"{name}-report", model)
        assert (report["overall"]["simulated"], report["shape_only"]) == (simulated, True)


def test_the_table_comes_from_the_exams_own_ct_or_from_a_given_one(tmp_path):
    model = tiny_bundle(tmp_path / "tiny", correction="physics")
    scan, options = demo_scan(slices=16), ("--no-noise-test", "--no-insertion-test")
    heavy = table_attenuation(scan.ct.array > -500, 5, Table(shells_water_mm=6, foam_density=0.45))
    write_exam_files(
        replace(scan, ct=scan.ct.with_array(mu_to_hu(hu_to_mu(scan.ct.array) + heavy))), tmp_path / "in", "e"
    )
    run_petac("prepare", tmp_path / "in", "-o", tmp_path / "cohort")
    runs = {"usual": ("in",), "own": ("in", "--table", "own"), "stored": ("cohort", "--table", "own")}
    runs["given"] = ("in", "--table", tmp_path / "in" / "ct")
    reports = {
        name: evaluated(tmp_path / run[0], tmp_path / name, model, *options, *run[1:]) for name, run in runs.items()
    }
    assert [report["table"] for report in reports.values()] == ["usual", "own", "own", "given"]
    usual, *with_table = (100 + report["scans"][0]["uptake_percent"] for report in reports.values())
    # A cohort stores the table on its own coarser grid.
    assert with_table == pytest.approx([with_table[0]] * 3, rel=0.02)
    assert min(with_table) > 1.08 * usual

    write_exam_files(scan, tmp_path / "bare", "e")
    status, printed = run_petac(
        "evaluate", tmp_path / "bare", "-o", tmp_path / "no", "--model", model, "--table", "own"
    )
    assert (status, "no CT that shows its table" in printed) == (3, True)


def test_the_real_exam_without_torch(shared_data, tmp_path):
    model = tiny_bundle(tmp_path / "tiny")
    command = ["evaluate", shared_data / "acrin-042", "-o", tmp_path / "out", "--model", model, "--no-noise-test"]
    for name in ("torch", "onnx"):  # found before the installed ones
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    subprocess.run([sys.executable, "-m", "petac", *command], check=True, cwd=tmp_path)
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert report["shape_only"]
    assert max(lesion["suv_max"] for lesion in report["lesions"]) == pytest.approx(51.09, abs=0.01)
    assert report["overall"]["simulated"] == 0
    faint = min(report["hot_spots"], key=lambda spot: math.dist([spot[f"{x}_mm"] for x in "xyz"], (39, -111, -275)))
    assert (len(report["hot_spots"]), faint["suv_max"]) == (16, pytest.approx(5.9, abs=0.05))
    assert [kept["n"] for kept in report["overall"]["insertions"].values()] == [30, 10, 10, 10]
    assert {"lung (automatic)", "liver (automatic)"} <= set(report["overall"]["regions"])
    # Doubling the NAC corrects nothing, so its lungs stay far too bright.
    assert report["scans"][0]["shape_only_lung_percent"] > 50


def test_several_models_are_compared_and_an_exam_that_one_cannot_take_is_named(tmp_path):
    for name, unit in (("a", Unit.BQ_PER_ML), ("b", Unit.PROPORTIONAL)):
        toy = replace(toy_exam(), nac=Volume(toy_exam().nac.array, GRID, unit))
        write_exam_files(toy, tmp_path / "in" / name, name, ("nac", "ac"))
    ratio, direct = tiny_bundle(tmp_path / "ratio", "ratio"), tiny_bundle(tmp_path / "direct", "direct", "direct")
    status, printed = run_petac(
        "evaluate", tmp_path / "in", "-o", tmp_path / "out", "--model", ratio, "--model", direct
    )
    assert status == 0, printed
    comparison = json.loads((tmp_path / "out" / "comparison.json").read_text())
    first, second = comparison["models"]
    ((name, reason),) = second["left_out"].items()
    assert (first["measured"], second["measured"], "SUV" in reason) == (2, 1, True)
    assert second["differences"]["nmse_percent"]["mean"] == pytest.approx(0, abs=0.01)  # both double the NAC
    assert f"direct: left out: {name}." in printed and "direct less ratio" in printed
    page = (tmp_path / "out" / "comparison.html").read_text()
    assert '<th scope="row">Left out</th><td>0</td><td>1</td>' in page
    assert f"<b>{name}</b> was left out." in page and 'href="model-2/report.html"' in page
    assert json.loads((tmp_path / "out" / "model-2" / "report.json").read_text())["model"] == "direct"


def test_the_table_of_recipes_holds_every_bundle_with_its_hot_spots_and_inserted_lesions(tmp_path, monkeypatch, capsys):
    tiny_bundle(tmp_path / "shipped" / "default", "default")
    monkeypatch.setattr(registry, "SHIPPED", tmp_path / "shipped")
    tiny_bundle(tmp_path / "papers" / "paper", "paper", "direct")
    write_exam_files(toy_exam(), tmp_path / "in", "e")
    recipes.main(["--real", str(tmp_path / "in"), "--bundles", str(tmp_path / "papers")])
    headings, _, *rows = (line[2:-2].split(" | ") for line in capsys.readouterr().out.split("\n\n")[1].splitlines())
    default, paper = (dict(zip(headings, row, strict=True)) for row in rows)
    assert (default["Model"], paper["Model"]) == ("default", "paper")
    assert float(paper["Hot spots, worst %"]) == pytest.approx(float(default["Hot spots, worst %"]), abs=0.2)
    lowest, mean, highest = (float(paper[f"Inserted lesions, {name} %"]) for name in ("lowest", "mean", "highest"))
    assert lowest < mean < highest < 0


def test_a_manifest_says_which_nifti_exams_are_simulated(tmp_path):
    toy, lines = toy_exam(), ["patient,nac,ac,Simulated"]
    write_nifti(toy.ac, tmp_path / "ac.nii")
    for name, cell in (("a", "Yes"), ("b", "FALSE"), ("c", "")):
        write_nifti(toy.nac, tmp_path / f"{name}.nii")
        lines.append(f"{name},{name}.nii,ac.nii,{cell}")
    (tmp_path / "exams.csv").write_text("\n".join(lines))
    assert [source.load().reference.simulated for source in manifest_sources(tmp_path / "exams.csv")] == [1, 0, 0]
