from pathlib import Path

import numpy as np
import pytest

from petac_imaging.nifti import write_nifti
from petac_imaging.phantom.build import Build
from petac_imaging.phantom.canvas import Canvas, Organ, canvas_grid
from petac_imaging.phantom.scan import draw_person
from petac_imaging.phantom.trunk import lung_share
from petac_imaging.phantom.uptake import paint_uptake
from petac_imaging.volume import Grid, Unit, Volume
from petac_training.cohort import read_cohort
from petac_training.simulation.anatomy import draw_anatomy
from petac_training.simulation.exams import simulate_exam
from petac_training.simulation.lungs import TISSUE_CM2, inflate, set_density
from petac_training.simulation.posing import random_warp
from petac_training.simulation.real_cts import patient_of, place, read_cts, split_patients
from tests.support.command_line import petac


def ct_between(low_mm, high_mm):
    canvas = Canvas.blank(canvas_grid(low_mm, high_mm))
    draw_person(canvas, Build(fat_mm=22), np.random.default_rng(7))
    return Volume(canvas.hu, canvas.grid.box((300, 20, -10), canvas.grid.shape), Unit.HU)


@pytest.mark.parametrize("low_mm", [-460, -160, 180])
def test_a_ct_is_placed_at_its_own_level(low_mm):
    levels_mm = place(ct_between(low_mm, low_mm + 280), "p").levels_mm
    assert levels_mm.mean() == pytest.approx(low_mm + 140, abs=30)


CT_FOLDERS = ("ct", "ct-more", "ct-whole-body")


@pytest.fixture(scope="module")
def real_cts(shared_data):
    return read_cts([shared_data / name for name in CT_FOLDERS])


def test_every_real_ct_lands_on_the_region_that_its_name_gives(shared_data, real_cts):
    paths = [path for name in CT_FOLDERS for path in sorted((shared_data / name).iterdir())]
    assert [ct.patient for ct in real_cts if ct.arms_down] == ["sts-002", "sts-005"]
    for path, ct in zip(paths, real_cts, strict=True):
        for region, level_mm in {"chest": 60, "abdomen": -130, "pelvis": -330, "neck": 270, "head": 420}.items():
            if region in path.name:
                assert ct.levels_mm[0] < level_mm < ct.levels_mm[-1], path.name


def test_files_of_one_patient_are_held_out_together():
    names = ["p-001-a.nii.gz", "p-001_chest.nii", "p-002.nii.gz", "anna.nii", "ct-bert.nii"]
    assert [patient_of(Path(name)) for name in names] == ["p-001", "p-001", "p-002", "anna", "ct-bert"]


def test_validation_and_test_get_different_patients(real_cts):
    patients = split_patients(real_cts, None)
    assert sorted(patients["train"] + patients["validation"] + patients["test"]) == sorted(
        {ct.patient for ct in real_cts}
    )
    assert patients["validation"] and patients["test"]


def test_contrast_agent_in_the_great_vessels_is_not_left_as_bone(real_cts):
    ct = next(ct for ct in real_cts if ct.patient == "cmb-crc-01068")
    middle_mm = float(np.interp(70, ct.levels_mm, ct.positions_mm))
    canvas, _ = draw_anatomy(middle_mm - 10, middle_mm + 10, ct, np.random.default_rng(1))
    before, after = ct.hu[np.abs(ct.positions_mm - middle_mm) < 10], canvas.hu
    assert (before[:, 38:50, 67:83] > 150).mean() > 0.3 > 0.02 > (after[:, 38:50, 67:83] > 150).mean()
    assert not any(ct.enhanced for ct in real_cts if ct.patient.startswith("sts"))


def test_a_child_is_smaller_but_for_the_head():
    canvas = Canvas.blank(canvas_grid(-500, 500))
    draw_person(canvas, Build(arms_up=False), np.random.default_rng(7))
    grid, sizes = Grid((110, 64, 64), (10.0, 10.0, 10.0)), []
    for childhood in (0, 1):
        warp = random_warp(canvas, grid, 0, 1.0, np.random.default_rng(0), childhood)
        organs = warp(canvas.organs)
        sizes.append([(organs == organ).sum() ** (1 / 3) for organ in (Organ.LIVER, Organ.BRAIN)])
    assert np.divide(*sizes[::-1]) == pytest.approx([0.63, 0.9], abs=0.06)


def test_marrow_takes_up_more_than_cortex_and_muscle():
    canvas = Canvas.blank(canvas_grid(-660, -100))
    draw_person(canvas, Build(), np.random.default_rng(7))
    suv = np.mean([paint_uptake(canvas, "FDG", np.random.default_rng(seed)) for seed in range(4)], axis=0)
    spine, thigh = (canvas.z > -230) & (np.abs(canvas.x) < 15), canvas.z < -560
    marrow, cortex = spine & (canvas.hu > 150) & (canvas.hu < 250), thigh & (canvas.hu > 1000)
    muscle = thigh & (np.abs(canvas.hu - 45) < 10)
    assert suv[marrow].mean() / 2 > suv[muscle].mean() > 3 * suv[cortex].mean()


def test_the_command_holds_out_whole_patients_and_repeats_itself(tmp_path):
    (tmp_path / "ct").mkdir()
    for name in ("p1", "p2"):
        write_nifti(ct_between(-120, 120), tmp_path / "ct" / f"{name}.nii")
    call = ("simulate", "--ct", tmp_path / "ct", "--count", 5, "-o", tmp_path / "cohort", "--hold-out", "p2")
    assert petac(*call).returncode == 0
    exams = read_cohort(tmp_path / "cohort")
    assert [exam.split for exam in exams if exam.patient == "p2"] == ["validation", "test"]
    assert [exam.split for exam in exams if exam.patient != "p2"] == ["train"] * 3

    held_out = exams[2]
    nac, ac, lesions = (held_out.array(name) for name in ("nac", "ac", "lesions"))
    body = held_out.array("regions") > 0
    assert 0.08 < nac[body].sum() / ac[body].sum() < 0.45
    assert set(np.unique(lesions)) == {0, *held_out.lesions}
    assert np.median(ac[lesions > 0]) > 2 * np.median(ac[body])

    first = np.array(exams[0].array("nac"))
    (exams[0].folder / "exam.json").unlink()
    assert petac(*call).returncode == 0
    assert np.array_equal(read_cohort(tmp_path / "cohort")[0].array("nac"), first)


def test_simulated_exams_vary():
    exams = [simulate_exam([], "train", Path("exam"), np.random.default_rng(seed)) for seed in range(6)]
    assert all(np.isfinite(array).all() for _, arrays in exams for array in arrays.values())
    assert len({exam.groups["scanner type"] for exam, _ in exams}) > 1
    litres = [(arrays["ct"] > -500).sum() * exam.grid.voxel_ml / 1000 for exam, arrays in exams]
    assert max(litres) > 2 * min(litres)


def test_fuller_lungs_are_larger_and_lighter():
    found = []
    for by_mm in (-10, 6):
        canvas = Canvas.blank(canvas_grid(-40, 140))
        draw_person(canvas, Build(), np.random.default_rng(7))
        inflate(canvas, by_mm)
        set_density(canvas, np.random.default_rng(0))
        lung = lung_share(canvas)
        found.append((lung.sum(), np.median(canvas.hu[lung > 0.99]) + 1000))
    growth, thinning = np.divide(*found[::-1])
    assert growth > 1.4
    assert growth * thinning == pytest.approx(1, abs=0.1)  # the same tissue


def test_the_real_chests_hold_about_the_lung_tissue_that_is_simulated(real_cts):
    chests = [ct for ct in real_cts if ct.levels_mm[0] < 0 < ct.levels_mm[-1] - 150]
    assert len(chests) >= 4
    tissue_cm2 = []
    for ct in chests:
        lung = (ct.inside > 0.99) & (ct.hu < -350)
        tissue_cm2.append(lung.sum(axis=(1, 2)).max() * 0.4**2 * (1 + np.median(ct.hu[lung]) / 1000))
    assert np.median(tissue_cm2) == pytest.approx(TISSUE_CM2, rel=0.2)


def test_bad_folders_are_refused(tmp_path):
    call = ("simulate", "--ct", tmp_path, "--count", 3, "-o", tmp_path / "cohort")
    assert "holds no NIfTI" in petac(*call).stderr
    ct = ct_between(0, 40)
    write_nifti(ct, tmp_path / "p1.nii")
    assert "No CT of p9" in petac(*call, "--hold-out", "p9").stderr
    write_nifti(ct.with_array(ct.array + 1024), tmp_path / "p1.nii")
    assert "must be in HU" in petac(*call).stderr
