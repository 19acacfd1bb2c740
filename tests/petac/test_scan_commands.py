"""`petac run`, `inspect` and `convert`, and their page of the manual."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest

from petac_imaging.nifti import read_nifti, write_nifti
from petac_imaging.volume import Unit
from petac_models.bundles import registry
from tests.support.bundles import tiny_bundle
from tests.support.command_line import petac
from tests.support.scans import assert_same_in_patient_space, read_one, small_series, small_volume

MANUAL = Path(__file__).parents[2] / "docs" / "command-line.md"


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles")
    tiny_bundle(folder / "default", name="default")
    tiny_bundle(folder / "needs-suv", name="needs-suv", correction="direct")
    return folder


@pytest.fixture(autouse=True)
def exam(tmp_path, monkeypatch, bundles):
    """A whole study in the working directory, and a default model that doubles the NAC."""
    monkeypatch.setattr(registry, "SHIPPED", bundles)
    monkeypatch.chdir(tmp_path)
    small_series(tmp_path / "exam" / "nac", unit=Unit.PROPORTIONAL)
    small_series(tmp_path / "exam" / "ac", "ac")
    small_series(tmp_path / "exam" / "ct", "ct")
    return tmp_path / "exam"


def test_run_picks_the_nac_and_says_what_it_passed_over(exam):
    done = petac("run", "exam", "-o", "exam/out")
    assert done.returncode == 0
    assert 'Passed over Series 1 "Phantom CT": CT' in done.stdout and "ac: 6 slices, proportional" in done.stdout
    again = petac("run", "exam", "-o", "exam/out")
    assert again.returncode == 0 and again.stdout.count("petac output") == 2
    assert len(list(exam.glob("out/*/*.dcm"))) == 12


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("exam/ac", "is already corrected"),
        ("exam/ct", "no NAC PET"),
        ("gap", "5 of 6 slices: none at z = -94.0 mm"),
        ("junk", "no DICOM image"),
        ("absent", "does not exist"),
        ("exam --model needs-suv", "SUV"),
    ],
)
def test_a_refusal_is_one_line_with_status_3_and_no_output(tmp_path, arguments, words):
    (small_series(tmp_path / "gap", exam="gap") / "0003.dcm").unlink()
    (tmp_path / "junk").mkdir()
    (tmp_path / "junk" / "notes.dcm").write_bytes(bytes(range(256)))
    done = petac("run", *arguments.split(), "-o", "out")
    assert (done.returncode, done.stderr.count("\n")) == (3, 1) and words in done.stderr
    assert not list(tmp_path.glob("out")) and not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("exam --output pet", "Unknown output"),
        ("exam --weight-kg 70000", "Give it in kg"),
        ("exam --units suv", "NIfTI file only"),
        ("exam nac.nii --weight-kg 70", "belongs to one scan"),
        ("nac.nii --format dicom", "no patient or study"),
    ],
)
def test_a_wrong_call_has_status_2(tmp_path, arguments, words):
    write_nifti(small_volume(), tmp_path / "nac.nii")
    done = petac("run", *arguments.split(), "-o", "out")
    assert done.returncode == 2 and words in done.stderr


def test_bad_series_do_not_stop_the_others(tmp_path, exam):
    small_series(exam / "second", exam="second")
    (small_series(exam / "gap", exam="gap") / "0003.dcm").unlink()
    small_series(exam / "overflow", exam="overflow", RescaleSlope="1e38")
    (exam / "cut.zip").write_bytes(b"PK\3\4")
    (exam / "cut.dcm").write_bytes((exam / "nac" / "0001.dcm").read_bytes()[:400])
    for _ in range(2):
        done = petac("run", "exam", "-o", "out")
        assert done.returncode == 3 and len(done.stderr.splitlines()) == 4
        assert f"{read_one(exam / 'gap').uid}: Series 2" in done.stderr and "cut.zip" in done.stderr
        assert len(list(tmp_path.glob("out/*"))) == len(list(tmp_path.glob("out/*/report.json"))) == 2
    assert petac("run", "exam", "--series", read_one(exam / "second").uid, "-o", "one").returncode == 0
    assert (tmp_path / "one" / "report.json").exists()


def test_run_keeps_out_of_a_folder_in_use(exam):
    before = sorted(exam.rglob("*"))
    done = petac("run", "exam", "-o", "exam")
    assert done.returncode == 3 and "already holds other files" in done.stderr
    assert sorted(exam.rglob("*")) == before


def test_nifti_in_gives_what_dicom_in_gives(tmp_path, exam):
    write_nifti(read_one(exam / "nac").volume(), tmp_path / "nac.nii.gz")
    assert petac("run", "nac.nii.gz", "-o", "a").returncode == 0
    assert petac("run", "exam", "-o", "b", "--format", "nifti").returncode == 0
    for name in ("sct.nii.gz", "ac.nii.gz"):
        assert_same_in_patient_space(*(read_nifti(tmp_path / out / name, Unit.HU) for out in "ab"))
        assert nibabel.load(tmp_path / "a" / name).header["descrip"].item().startswith(b"SYNTHETIC, NOT FOR DIAGNOSIS")


def test_inspect(exam):
    (exam / "ct" / "0003.dcm").unlink()
    ct, nac, ac = json.loads(petac("inspect", "exam", "--json").stdout)["series"]
    assert (ct["whole"], ct["problem"]["code"]) == (False, "incomplete_series")
    assert (nac["kind"], nac["whole"], nac["suv_factor"]) == ("NAC PET", True, None)
    assert [nac["models"][name]["takes_it"] for name in ("default", "needs-suv")] == [True, False]
    assert ac["suv_factor"] == pytest.approx(70_000 / (300e6 * 0.5 ** (3600 / 6586.2)))
    text = petac("inspect", "exam").stdout
    for words in ("PatientWeight (0010,1030): 70 kg", "SeriesTime (0008,0031): 11:00:00", "needs-suv does not: "):
        assert words in text
    assert "PHANTOM-" not in text


def test_convert(tmp_path, exam):
    small_series(tmp_path / "unweighed", "ac", PatientWeight=None)
    done = petac("convert", "unweighed", "-o", "suv.nii.gz")
    assert done.returncode == 3 and "--weight-kg" in done.stderr and not (tmp_path / "suv.nii.gz").exists()
    for _ in range(2):
        assert petac("convert", "unweighed", "-o", "suv.nii.gz", "--weight-kg", 35).returncode == 0
    image = nibabel.load(tmp_path / "suv.nii.gz")
    np.testing.assert_allclose(image.get_fdata().T, read_one(exam / "ac").suv().array / 2, rtol=1e-6)
    assert b"Supplied by the user: weight_kg=35" in image.header["descrip"].item()
    assert "holds something else" in petac("convert", "exam/ct", "-o", "suv.nii.gz").stderr
    assert "holds 3 series" in petac("convert", "exam", "-o", "hu.nii").stderr
    assert "PROPCNTS" in petac("convert", "exam/nac", "-o", "hu.nii").stderr
    assert petac("convert", "exam", "--series", read_one(exam / "ct").uid, "-o", "hu.nii").returncode == 0
    np.testing.assert_allclose(nibabel.load("hu.nii").get_fdata().T, small_volume(unit=Unit.HU).array, atol=0.5)


def test_the_examples_in_the_manual(tmp_path, capsys):
    write_nifti(small_volume(), tmp_path / "nac.nii.gz")
    commands = "".join(re.findall(r"```sh\n(.*?)```", MANUAL.read_text(), re.S)).splitlines()
    assert len(commands) >= 8
    for command in commands:
        assert petac(*shlex.split(command)[1:]).returncode == 0, command
    [script] = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.S)
    exec(script, {})
    assert re.search("from-python proportional\nno_nac_series", capsys.readouterr().out)


def test_importing_petac_loads_no_library():
    script = "import petac, sys; print(sorted({'numpy', 'pydicom', 'pydantic'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
