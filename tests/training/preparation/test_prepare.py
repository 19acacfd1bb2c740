import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from petac_imaging.dicom import Kind, find_series
from petac_imaging.dicom.writing.phantom import write_phantom_series
from petac_imaging.resample import resample
from petac_imaging.volume import Unit
from petac_training.cohort import read_cohort
from petac_validation.pairing import references_for
from tests.support.command_line import run_petac
from tests.support.paired_exams import GRID, X, Y, Z, square_mm, toy_exam, write_exam_files, write_structure_set
from tests.support.scans import edit_series, read_one

TOY = toy_exam()


def test_patients_are_split_whole_and_the_cohort_names_nobody(tmp_path):
    for number in range(7):
        patient = f"Zebedee{min(number, 4)}"
        write_exam_files(
            toy_exam(number), tmp_path / "in" / f"{patient}-{number}", f"e{number}", ("nac", "ac"), patient
        )
    status, printed = run_petac("prepare", tmp_path / "in", "-o", tmp_path / "out")
    exams = read_cohort(tmp_path / "out")
    assert (status, len(exams)) == (0, 7)
    assert printed.count("No CT: The study has no CT.") == 7
    splits = Counter(split for _, split in {(exam.patient, exam.split) for exam in exams})
    assert splits == {"train": 3, "validation": 1, "test": 1}
    secrets = [
        b"Zebedee",
        *(one.encode() for s in find_series([tmp_path / "in"]).series for one in (s.uid, s.patient_key)),
    ]
    stored = b"".join(bytes(path.relative_to(tmp_path)) + path.read_bytes() for path in tmp_path.glob("out/*/*"))
    assert not any(secret in stored for secret in secrets)
    assert run_petac("prepare", tmp_path / "in", "-o", tmp_path / "out")[0] == 3


def test_each_exam_left_out_has_its_reason(tmp_path):
    export = tmp_path / "in"
    write_exam_files(TOY, export / "good", "good")
    write_exam_files(TOY, export / "no-nac", "no-nac", ("ac",))
    write_exam_files(TOY, export / "alone", "alone", ("nac",))
    sorted((write_exam_files(TOY, export / "gap", "gap", ("nac", "ac")) / "nac").iterdir())[5].unlink()
    edit_series(write_exam_files(TOY, export / "moved", "moved", ("nac", "ac")) / "ac", FrameOfReferenceUID="1.2.3")
    edit_series(write_exam_files(TOY, export / "later", "later", ("nac", "ac")) / "ac", AcquisitionTime="130000")
    write_exam_files(replace(TOY, nac=TOY.ac), export / "twice", "twice", ("nac", "ac"))
    (export / "Thumbs.db").write_bytes(b"not an image")
    status, printed = run_petac("prepare", export, "-o", tmp_path / "out")
    reasons = {
        "no-nac": "already corrected",
        "alone": "The study has no corrected PET",
        "gap": "23 of 24 slices",
        "moved": "another frame of reference",
        "later": "acquired at another time",
        "twice": "no brighter in the depth",
    }
    for folder, reason in reasons.items():
        assert reason in printed.split(f"{export / folder}")[1].splitlines()[1]
    (exam,) = read_cohort(tmp_path / "out")
    assert (status, exam.split, exam.units["ac"]) == (0, "test", Unit.BQ_PER_ML)
    np.testing.assert_allclose(exam.array("ac"), TOY.ac.array, atol=1)
    np.testing.assert_allclose(exam.array("ct")[TOY.body], TOY.ct.array[TOY.body], atol=0.51)
    status, printed = run_petac("prepare", export / "alone", "-o", tmp_path / "none")
    assert (status, "No exam can be used" in printed, (tmp_path / "none").exists()) == (3, True, False)


def test_of_several_cts_the_longest_and_widest_is_taken(tmp_path):
    write_exam_files(TOY, tmp_path, "e", ("nac",))
    for name, shape in {"short": (10, 40, 60), "wanted": (24, 40, 48), "narrow": (24, 40, 40)}.items():
        ct = resample(TOY.ct, GRID.centred(shape, GRID.spacing_mm))
        write_phantom_series(ct, tmp_path / name, "ct", exam="e", attributes={"SeriesDescription": name})
    assert references_for(read_one(tmp_path / "nac"), find_series([tmp_path]).series)[1].description == "wanted"


def test_of_two_corrected_pets_the_one_by_the_nacs_maker_is_taken(tmp_path):
    write_exam_files(TOY, tmp_path / "scanner", "e", ("nac", "ac"))
    other = replace(TOY, ac=TOY.ac.with_array(2 * TOY.ac.array))
    write_exam_files(other, tmp_path / "other", "e", ("ac",), Manufacturer="Other", SeriesNumber=1)
    series = find_series([tmp_path]).series
    ac, _ = references_for(next(one for one in series if one.kind is Kind.NAC), series)
    assert ac.header.text("Manufacturer") == "Simulated"


def test_contours_become_lesions_and_organs_with_the_tables_features(tmp_path):
    folder = write_exam_files(TOY, tmp_path / "in", "e", PatientID="00123")
    liver = [square_mm((-52, 4, z), 20) for z in (-45, -35)]
    rois = {
        "Zebedee node": ("", [square_mm((68, -20, -55), 10)]),
        "liver met": ("GTV", [square_mm((-52, 4, -45), 5)]),
        "Liver": ("ORGAN", liver),
        "Kidney_L": ("", [square_mm((60, 60, -95), 10)]),
        "BODY": ("EXTERNAL", liver),
        "PTV_60": ("", liver),
    }
    write_structure_set(folder, rois)
    table = tmp_path / "lesions.csv"
    table.write_text("Patient ID;ROI;Site;PSMA-RADS\n123;zebedee node;Lymph node;PSMA-RADS-4\n123;gone;bone;5\n")
    status, printed = run_petac("prepare", folder, "--lesions", table, "-o", tmp_path / "out")
    (exam,) = read_cohort(tmp_path / "out")
    assert (status, exam.regions) == (0, {1: "liver", 2: "left kidney"})
    assert exam.lesions == {1: {"site": "lymph node", "psma_rads": "4"}, 2: {}}
    assert np.array_equal(exam.array("lesions") == 1, (abs(X - 68) < 10) & (abs(Y + 20) < 10) & (Z == -55))
    assert (exam.array("regions") == 1).sum() == 2 * 5 * 5
    assert "match no contour of an exam: 3." in printed

    contours = folder / "contours.dcm"
    contours.write_bytes(contours.read_bytes()[:-700])
    assert "structure set is damaged" in run_petac("prepare", folder, "-o", tmp_path / "damaged")[1]


def test_the_real_exam_shuffled_into_one_folder_gives_the_same_cohort(shared_data, tmp_path):
    files = sorted((shared_data / "acrin-042").glob("*/*.dcm"))
    (tmp_path / "flat").mkdir()
    for number, path in zip(np.random.default_rng(0).permutation(len(files)), files, strict=True):
        shutil.copy(path, tmp_path / "flat" / f"IM{number}")
    assert run_petac("prepare", shared_data / "acrin-042", "-o", tmp_path / "a")[0] == 0
    assert run_petac("prepare", tmp_path / "flat", "-o", tmp_path / "b")[0] == 0
    first, second = ({path.name: path.read_bytes() for path in tmp_path.glob(f"{name}/*/*")} for name in "ab")
    assert first == second
    (exam,) = read_cohort(tmp_path / "a")
    assert exam.array("ac").max() * exam.facts.suv_factor == pytest.approx(51.09, abs=0.01)
    # The CT saw a circle of 500 mm in the PET's square of 600.
    assert exam.array("ct_seen").mean() == pytest.approx(np.pi * 250**2 / 600**2, abs=0.02)


@pytest.mark.parametrize("arguments", [[], [".", "--public"], [".", "--limit", "3"], [".", "--split", "80,20"]])
def test_a_wrong_call_is_status_2(tmp_path, arguments):
    assert run_petac("prepare", *arguments, "-o", tmp_path / "out")[0] == 2
