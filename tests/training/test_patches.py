from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage

from petac_imaging.physics.reprojection import correct_by_physics
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.volume import Grid, Unit, Volume
from petac_models.patching.channels import Hounsfield, Suv
from petac_models.patching.inference import Network, infer
from petac_models.patching.normalisation import Standardised, robust_level
from petac_models.patching.tiling import Tiling
from petac_training.patches.batches import Batches
from petac_training.patches.preparation import fitted_tiling, measure, scanner_factors, usable
from petac_training.patches.source import on_model_grid
from petac_training.recipe import Sampling
from tests.support.small_training import GRID, SUV_FACTOR, UNITS, small_arrays, small_cohort, small_exam

WHOLE = Tiling(GRID.spacing_mm, GRID.shape)
PROPORTIONAL = UNITS | {"nac": Unit.PROPORTIONAL}


def needing(*parts):
    return SimpleNamespace(needs=parts, hints=(), channels=(Hounsfield(), Suv()))


def batches(exams, parts, tiling=WHOLE, sampling=None, size=1, kind="relative"):
    scales = scanner_factors(exams)
    sources = [measure(exam, tiling, {"kind": kind}, needing(*parts), scales) for exam in exams]
    return Batches(sources, tiling, sampling or Sampling("tiles"), size, seed=0)


def first_patch(*arguments, **options):
    return {name: tensor[0, 0].numpy() for name, tensor in batches(*arguments, **options)[0].items()}


@pytest.mark.parametrize("ac_unit", [Unit.BQ_PER_ML, Unit.SUV_BW])
def test_each_part_is_on_its_scale(tmp_path, ac_unit):
    arrays = small_arrays(0)
    stored = arrays | {"ac": arrays["ac"] * (SUV_FACTOR if ac_unit is Unit.SUV_BW else 1)}
    exam = small_exam(tmp_path, stored, units=UNITS | {"ac": ac_unit})
    patch, level = first_patch([exam], ("nac", "ac", "ct", "sct", "pet")), robust_level(exam.volume("nac"))
    expected = {
        "input": arrays["nac"] / level,
        "nac": arrays["nac"] / level,
        "ac": arrays["ac"] / level,
        "ct": arrays["ct"],
        "sct": (arrays["ct"] - 1000) / 2000,
        "pet": arrays["ac"] * SUV_FACTOR / 100,
    }
    for name, values in expected.items():
        np.testing.assert_allclose(patch[name], values, rtol=1e-5, err_msg=name)


def test_training_sees_the_patches_that_serving_sees(tmp_path):
    exam, tiling = small_exam(tmp_path, small_arrays(0)), Tiling(GRID.spacing_mm, (20, 12, 16), (0, 2, 4))
    served = []
    network = Network(lambda batch: served.append(batch) or batch)
    infer(network, exam.volume("nac"), tiling, Standardised(), [Hounsfield()], skip_air=False)
    trained = [batch["input"] for batch in batches([exam], (), tiling, size=5, kind="standardised").validation(0)]
    np.testing.assert_array_equal(np.concatenate(trained), np.concatenate(served))


def test_beyond_the_ends_is_unseen_and_beside_the_image_is_air(tmp_path):
    patch = first_patch([small_exam(tmp_path, small_arrays(0))], ("ct",), replace(WHOLE, patch=(20, 40, 40)))
    assert patch["seen"].mean(axis=(1, 2)).tolist() == [0] * 2 + [1] * 16 + [0] * 2
    assert (patch["ct"][:, :4] == -1000).all() and (patch["input"][:, :4] == 0).all()


def test_the_cts_view_limits_only_methods_that_use_the_ct(tmp_path):
    view = np.indices(GRID.shape)[2] < 20
    exam = small_exam(tmp_path, small_arrays(0) | {"ct_seen": view}, units=UNITS | {"ct_seen": Unit.LABEL})
    np.testing.assert_array_equal(first_patch([exam], ("sct",))["seen"], view)
    assert first_patch([exam], ("pet",))["seen"].all()


def test_an_epoch_takes_each_slice_once_and_one_exam_at_a_time(tmp_path):
    exams = small_cohort(tmp_path)
    stream = batches(exams, ("pet",), Tiling(GRID.spacing_mm, (1, 32, 32)), size=4)
    encoded = [Suv().encode(exam.array("ac") * SUV_FACTOR) for exam in exams]
    places = {image.tobytes(): (n, z) for n, volume in enumerate(encoded) for z, image in enumerate(volume)}
    taken = [[places[image.numpy().tobytes()] for image in stream[number]["pet"]] for number in range(24)]
    assert stream.per_epoch == 12 and taken[:12] != taken[12:]
    for epoch in (taken[:12], taken[12:]):
        assert Counter(place for batch in epoch for place in batch) == Counter(places.values())
    assert all(len({exam for exam, _ in batch}) == 1 for batch in taken)


def test_random_patches_stay_near_the_body_and_are_mirrored_as_a_whole(tmp_path):
    arrays = {name: np.pad(array, ((0, 0), (0, 40), (40, 0)), "edge") for name, array in small_arrays(0).items()}
    exam = small_exam(tmp_path, arrays, grid=replace(GRID, shape=(16, 72, 72)))
    tiling = Tiling(GRID.spacing_mm, (4, 40, 40), crop_to_body=True)
    batch = batches([exam], ("ct", "ac"), tiling, Sampling("random", (0, 3, 3), mirror=True), size=40)[0]
    ct = batch["ct"].numpy()[:, 0, 0]
    assert ((ct > -1000).sum(axis=(1, 2)) == (arrays["ct"][0] > -1000).sum()).all()
    assert len({np.nonzero(image > -1000)[0].min() for image in ct}) == 7
    assert 10 < sum(np.nonzero(image == -750)[1].mean() < 20 for image in ct) < 30
    np.testing.assert_array_equal(batch["ct"] > 0, batch["ac"] > batch["ac"].max() / 2)


def test_a_gain_scales_both_pets_alike_and_leaves_the_ct(tmp_path):
    exams, parts = [small_exam(tmp_path, small_arrays(0))], ("ct", "sct", "nac", "ac", "pet")
    plain, varied = (batches(exams, parts, sampling=Sampling(gain=gain), size=30)[0] for gain in (1, 3))
    gains = (varied["nac"].sum((1, 2, 3, 4)) / plain["nac"].sum((1, 2, 3, 4))).view(-1, 1, 1, 1, 1)
    assert 1 / 3 <= gains.min() < 0.5 < 2 < gains.max() <= 3
    for part in ("input", *parts):
        np.testing.assert_allclose(varied[part], plain[part] * (1 if "ct" in part else gains), rtol=1e-4)


def test_only_an_exam_on_another_grid_is_copied_and_only_once(tmp_path):
    exam, coarse = small_exam(tmp_path / "exam", small_arrays(0)), replace(WHOLE, spacing_mm=(5.0, 8.0, 8.0))
    assert on_model_grid(exam, WHOLE, tmp_path / "cache") is exam
    copy = on_model_grid(exam, coarse, tmp_path / "cache")
    np.testing.assert_array_equal(copy.array("ct"), resample(exam.volume("ct"), coarse.grid_for(GRID)).array)
    written = (copy.folder / "ct.npy").stat().st_mtime_ns
    assert (on_model_grid(exam, coarse, tmp_path / "cache").folder / "ct.npy").stat().st_mtime_ns == written


def test_an_open_voxel_size_becomes_the_cohorts():
    exams = [SimpleNamespace(grid=Grid((4, 4, 4), (3.27, mm, mm))) for mm in (2.73, 5.47, 2.73)]
    assert fitted_tiling(Tiling((None, None, None), (8, 8, 8)), exams).spacing_mm == (3.27, 2.73, 2.73)
    assert fitted_tiling(Tiling((None, None, 4.0), (1, 8, 8)), exams).spacing_mm == (None, 2.73, 4.0)


def test_proportional_units_are_undone_by_one_factor_for_each_scanner(tmp_path):
    """The corrected PETs are the physics route's own, times 0.8, 1 and 1.25. These differences must survive."""
    exams, arrays = [], small_arrays(0)
    ac = correct_by_physics(
        Volume(arrays["nac"].astype("f"), GRID, UNITS["nac"]), Volume(arrays["ct"] * 1.0, GRID, Unit.HU)
    )
    for gain in (0.8, 1.0, 1.25):
        stored = arrays | {"nac": arrays["nac"] / 37, "ac": ac.array * gain}
        exams.append(small_exam(tmp_path / str(gain), stored, units=PROPORTIONAL, simulated=False))
    stream = batches(exams, ("nac", "ac"))
    ratios = [(batch["ac"].sum() / batch["nac"].sum()).item() for n in range(3) for batch in stream.validation(n)]
    assert ratios == pytest.approx(np.array([0.8, 1, 1.25]) * ac.array.sum() / arrays["nac"].sum(), rel=1e-3)


def test_test_exams_and_those_that_lack_a_target_are_left_out(tmp_path, caplog):
    whole, held_out = small_cohort(tmp_path, ("train", "test"))
    no_ct = small_exam(tmp_path / "no-ct", small_arrays(0), units={"nac": Unit.BQ_PER_ML, "ac": Unit.BQ_PER_ML})
    no_dose = replace(whole, facts=replace(whole.facts, suv_factor=None))
    assert usable([whole, held_out, no_ct], needing("sct"), in_suv=False) == [whole]
    assert "no-ct is left out: it lacks a CT" in caplog.text
    with pytest.raises(Refusal, match="000 lacks an SUV factor"):
        usable([no_dose], needing("pet"), in_suv=True)
    with pytest.raises(Refusal, match="none is in the train split"):
        usable([held_out], needing("sct"), in_suv=False)


def test_a_share_of_the_patches_strays_far_in_the_plane(tmp_path):
    exam = small_exam(tmp_path, small_arrays(0))

    def shifts(far_share):
        drawn = batches([exam], ("nac",), sampling=Sampling(jitter=(1, 1, 1), far_share=far_share))
        centres = np.array([ndimage.center_of_mass(drawn[n]["input"][0, 0].numpy()) for n in range(60)])
        return np.ptp(centres, axis=0)

    near, far = shifts(0), shifts(0.5)
    assert (far[1:] > 2 * near[1:]).all()
    assert far[0] < 1.5 * near[0]
