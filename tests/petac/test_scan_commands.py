"""`petac run`, `inspect` and `convert`, and their page of the manual."""

import json
import re
import shlex
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest

from petac_imaging.dicom.writing.phantom import write_phantom_series
from petac_imaging.nifti import read_nifti, write_nifti
from petac_imaging.volume import Unit
from petac_models.bundles import registry
from tests.support.bundles import tiny_bundle
from tests.support.command_line import petac
from tests.support.repackaging import zipped
from tests.support.scans import assert_same_in_patient_space, ct_with_table, read_one, small_series, small_volume

MANUAL = Path(__file__).parents[2] / "docs" / "command-line.md"


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles")
    tiny_bundle(folder / "default", name="default")
    tiny_bundle(folder / "needs-suv", name="needs-suv", correction="direct")
    tiny_bundle(folder / "strict", name="strict", checks={"body_area_cm2": (1000, None)})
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
        ("exam --output ac,suv", "proportional units, not SUV. For SUV, run `petac calibrate`"),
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
        ("exam --position prone", "Choose from HFS, FFS, HFP"),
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
        assert len(list(tmp_path.glob("out/*/"))) == len(list(tmp_path.glob("out/*/report.json"))) == 2
    assert petac("run", "exam", "--series", read_one(exam / "second").uid, "-o", "one").returncode == 0
    assert (tmp_path / "one" / "report.json").exists()


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_stopped_scan_says_where_to_look_and_its_folder_takes_any_later_run(tmp_path, exam):
    small_series(tmp_path / "second", exam="second")
    one, two = ["exam"], ["exam", "second"]
    for number, (first, then) in enumerate([(one, one), (one, ["second"]), (one, two), (two, one), (two, two)]):
        out = tmp_path / f"out{number}"
        done = petac("run", *first, "-o", out, "--model", "strict")
        pictures = re.findall(r"No series was written. (\S+) shows why", done.stderr)
        assert done.returncode == 3 and len(pictures) == len(done.stderr.splitlines()) == len(first)
        assert all(names_in(Path(picture).parent) == ["preview.png", "report.json"] for picture in pictures)
        assert petac("run", *then, "-o", out).returncode == 0
        results = [out] if len(then) == 1 else list(out.glob("*/"))
        assert len(results) == len(then)
        for folder in results:
            assert "stopped" not in json.loads((folder / "report.json").read_text())
            assert len(list(folder.glob("ac/*.dcm"))) == 6


def test_the_table_comes_from_a_ct_however_it_is_saved_and_nothing_else_of_that_ct_does(tmp_path):
    write_phantom_series(ct_with_table(), tmp_path / "study" / "ct", "ct", exam="someone-else")
    small_series(tmp_path / "study" / "pet", exam="someone-else")
    write_nifti(ct_with_table(), tmp_path / "ct.nii.gz")
    write_nifti(ct_with_table(board_hu=-700), tmp_path / "lighter.nii.gz")
    zipped(tmp_path / "study" / "ct", tmp_path / "ct.zip")

    def run(name, *table):
        assert petac("run", "exam", "-o", name, *table).returncode == 0
        report = json.loads((tmp_path / name / "report.json").read_text())
        return report["options"]["table"], report["outputs"]["ac"]["series_uid"]

    same = {run(f"out{n}", "--table", ct) for n, ct in enumerate(("study", "study/ct", "ct.zip", "ct.nii.gz"))}
    [(fingerprint, uid)] = same
    others = [run("usual"), run("lighter", "--table", "lighter.nii.gz")]
    assert others[0][0] is None and len({uid, others[0][1], others[1][1]}) == 3
    assert fingerprint in pydicom.dcmread(tmp_path / "out0" / "ac" / "0001.dcm").DerivationDescription
    ct = pydicom.dcmread(tmp_path / "study" / "ct" / "0001.dcm")
    written = b"".join(path.read_bytes() for path in (tmp_path / "out0").rglob("*") if path.is_file())
    for keyword in ("PatientID", "StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "FrameOfReferenceUID"):
        assert ct[keyword].value.encode() not in written


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("exam/ac", "The CT for the table: It holds no CT series"),
        ("two", "The CT for the table: It holds 2 CT series"),
        ("absent", "The CT for the table: absent does not exist"),
        ("no-table.nii", "the whole table in view"),
    ],
)
def test_a_ct_without_one_table_is_refused(tmp_path, table, words):
    for name in "ab":
        small_series(tmp_path / "two" / name, "ct", exam=name)
    write_nifti(ct_with_table(board_hu=-1000), tmp_path / "no-table.nii")
    done = petac("run", "exam", "-o", "out", "--table", table)
    assert done.returncode == 3 and words in done.stderr and not (tmp_path / "out").exists()


def test_a_nifti_scan_is_told_how_it_was_acquired(tmp_path):
    write_nifti(small_volume(), tmp_path / "nac.nii")
    assert petac("run", "nac.nii", "-o", "out", "--time-of-flight", "--no-scatter-corrected").returncode == 0
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert report["supplied"] == {"time_of_flight": True, "scatter_corrected": False}
    assert report["supplied"].items() <= report["source"].items()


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
    assert "time of flight: not stated; corrected for scatter: no\n" in text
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


def test_the_remedies_for_a_cropped_series_with_zeroed_times(tmp_path):
    small_series(tmp_path / "in", NumberOfSlices=9, SeriesTime="000000", AcquisitionTime="000000")
    assert "--slices 6" in petac("run", "in", "-o", "out").stderr
    assert "--uptake-min" in petac("convert", "in", "-o", "suv.nii", "--slices", 6).stderr
    assert petac("run", "in", "-o", "out", "--slices", 6, "--uptake-min", 60).returncode == 0
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert report["supplied"] == {"uptake_min": 60, "slices": 6}
    assert report["outputs"]["ac"]["suv_factor"] == pytest.approx(70_000 / 300e6 * 2 ** (3600 / 6586.2))


def test_the_examples_in_the_manual(tmp_path):
    small_series(tmp_path / "calibrated")
    (tmp_path / "scans").mkdir()
    for name in ("nac.nii.gz", "scans/a.nii", "scans/b.nii"):
        write_nifti(small_volume(), tmp_path / name)
    write_phantom_series(ct_with_table(), tmp_path / "any-ct", "ct", exam="someone-else")
    commands = "".join(re.findall(r"```sh\n(.*?)```", MANUAL.read_text(), re.S)).splitlines()
    assert len(commands) >= 8
    for command in commands:
        assert petac(*shlex.split(command)[1:]).returncode == 0, command
