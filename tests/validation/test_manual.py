"""The commands and CSV files in the manual, as they stand there, with a small model in place of the shipped one."""

import re
import shlex
from pathlib import Path

import pytest

from petac_imaging.nifti import write_nifti
from petac_models.bundles import registry
from petac_training.cohort import read_cohort
from tests.support.bundles import tiny_bundle
from tests.support.command_line import run_petac
from tests.support.paired_exams import square_mm, toy_exam, write_exam_files, write_structure_set

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    tiny_bundle(tmp_path / "bundles" / "default", name="default", correction="ratio")
    monkeypatch.setattr(registry, "SHIPPED", tmp_path / "bundles")
    monkeypatch.setenv("PETAC_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)


def follow(page):
    text = (DOCS / page).read_text()
    for name, content in re.findall(r"`(\w+\.csv)`[^`]*```csv\n(.*?)```", text, re.S):
        Path(name).write_text(content)
    for block in re.findall(r"```sh\n(.*?)```", text, re.S):
        for line in block.splitlines():
            if "--public" not in line:  # test_public.py runs it, with the network barred
                status, printed = run_petac(*shlex.split(line)[1:])
                assert status == 0, printed


def test_preparing_and_evaluating_a_cohort():
    toy = toy_exam()
    rois = {f"Lesion {number}": ("", [square_mm((68, -20, z), 10)]) for number, z in ((1, -55), (2, -85))}
    write_structure_set(write_exam_files(toy, Path("export"), "e", PatientID="0012345"), rois)
    Path("17").mkdir()
    for name in ("nac", "ac", "ct"):
        write_nifti(getattr(toy, name), Path("17", f"{name}.nii.gz"))
    follow("cohorts.md")
    assert read_cohort(Path("contoured"))[0].lesions[2] == {"site": "bone", "psma_rads": "5"}
    assert read_cohort(Path("from-nifti"))[0].facts.tracer == "FDG"
    tiny_bundle(Path("adapted"), "adapted")
    follow("evaluation.md")
    assert "adapted against default" in Path("comparison/comparison.html").read_text()
    assert "contoured" in Path("report/lesions.csv").read_text()


def test_validating_and_calibrating():
    for number in range(10):
        kinds = ("nac", "ac") if number else ("nac", "ac", "ct")
        write_exam_files(toy_exam(number, 0.9 + number / 50, 40), Path("exams", str(number)), f"e{number}", kinds)
    follow("validate.md")
    assert "In 10 scans its scale is fitted on the scanner's other patients" in Path("report/report.html").read_text()
    assert len(list(Path("data/calibrations").iterdir())) == 1
