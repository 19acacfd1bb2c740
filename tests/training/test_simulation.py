from pathlib import Path

import numpy as np
import pytest

from petac_imaging.nifti import write_nifti
from petac_imaging.phantom.build import Build
from petac_imaging.phantom.canvas import Canvas, canvas_grid
from petac_imaging.phantom.person import draw_person
from petac_imaging.phantom.trunk import lung_share
from petac_imaging.volume import Unit, Volume
from petac_training.cohort import read_cohort
from petac_training.simulation.exams import simulate_exam
from petac_training.simulation.lungs import TISSUE_CM2, inflate, set_density
from petac_training.simulation.pieces import patient_of, place, read_pieces
from tests.support.command_line import petac


def ct_between(low_mm, high_mm):
    canvas = Canvas.blank(canvas_grid(low_mm, high_mm))
    draw_person(canvas, Build(fat_mm=22), np.random.default_rng(7))
    return Volume(canvas.hu, canvas.grid.box((300, 20, -10), canvas.grid.shape), Unit.HU)


@pytest.mark.parametrize("low_mm", [-460, -160, 180])
def test_a_ct_is_placed_at_its_own_level(low_mm):
    levels_mm = place(ct_between(low_mm, low_mm + 280), "p").levels_mm
    assert levels_mm.mean() == pytest.approx(low_mm + 140, abs=30)


def test_every_real_ct_lands_on_the_region_that_its_name_gives(shared_data):
    paths = sorted((shared_data / "ct").iterdir())
    for path, piece in zip(paths, read_pieces(shared_data / "ct"), strict=True):
        for region, level_mm in {"chest": 60, "abdomen": -130, "pelvis": -330}.items():
            if region in path.name:
                assert piece.levels_mm[0] < level_mm < piece.levels_mm[-1], path.name


def test_files_of_one_patient_are_held_out_together():
    names = ["p-001-a.nii.gz", "p-001_chest.nii", "p-002.nii.gz", "anna.nii", "ct-bert.nii"]
    assert [patient_of(Path(name)) for name in names] == ["p-001", "p-001", "p-002", "anna", "ct-bert"]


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


def test_the_real_chests_hold_about_the_lung_tissue_that_is_simulated(shared_data):
    chests = [piece for piece in read_pieces(shared_data / "ct") if piece.levels_mm[0] < 0 < piece.levels_mm[-1] - 150]
    assert len(chests) >= 4
    tissue_cm2 = []
    for piece in chests:
        lung = (piece.inside > 0.99) & (piece.hu < -350)
        tissue_cm2.append(lung.sum(axis=(1, 2)).max() * 0.4**2 * (1 + np.median(piece.hu[lung]) / 1000))
    assert np.median(tissue_cm2) == pytest.approx(TISSUE_CM2, rel=0.2)


def test_bad_folders_are_refused(tmp_path):
    call = ("simulate", "--ct", tmp_path, "--count", 3, "-o", tmp_path / "cohort")
    assert "holds no NIfTI" in petac(*call).stderr
    ct = ct_between(0, 40)
    write_nifti(ct, tmp_path / "p1.nii")
    assert "No CT of p9" in petac(*call, "--hold-out", "p9").stderr
    write_nifti(ct.with_array(ct.array + 1024), tmp_path / "p1.nii")
    assert "must be in HU" in petac(*call).stderr
