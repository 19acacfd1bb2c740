from itertools import permutations

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from petac_imaging.resample import conserving_weights, linear_weights, resample, resample_deferred, scaled
from petac_imaging.volume import AXIAL_LPS, Grid, Unit, Volume

shapes = st.tuples(*[st.integers(1, 9)] * 3)
spacings = st.tuples(*[st.floats(0.5, 6)] * 3)
origins = st.tuples(*[st.floats(-500, 500)] * 3)
signs = st.tuples(*[st.sampled_from([-1, 1])] * 3)
orders = st.sampled_from(list(permutations(range(3))))


def noise(grid, unit=Unit.PROPORTIONAL):
    return Volume(np.random.default_rng(0).random(grid.shape, np.float32), grid, unit)


def in_simpleitk(volume):
    image = sitk.GetImageFromArray(volume.array)
    image.SetOrigin(volume.grid.origin_mm)
    image.SetSpacing(volume.grid.spacing_mm[::-1])
    image.SetDirection(np.array(volume.grid.axes)[::-1].T.ravel())
    return image


@given(shapes, spacings, origins, orders, signs)
def test_standing_upright_moves_no_voxel_in_the_patient(shape, spacing, origin, order, sign):
    axes = tuple(tuple(np.multiply(AXIAL_LPS[axis], flip)) for axis, flip in zip(order, sign, strict=True))
    volume = noise(Grid(shape, spacing, origin, axes))
    upright = resample(volume, volume.grid.upright())
    assert upright.grid.axes == AXIAL_LPS
    assert np.array_equal(upright.array, sitk.GetArrayFromImage(sitk.DICOMOrient(in_simpleitk(volume), "LPS")))
    assert np.array_equal(resample(upright, volume.grid).array, volume.array)


@pytest.mark.parametrize("degrees", [0, 17])
def test_interpolation_matches_simpleitk(degrees):
    volume = noise(Grid((20, 22, 24), (3, 4, 4), (-10, 5, 100)))
    axes = Rotation.from_euler("xz", [degrees, degrees], degrees=True).apply(np.array(AXIAL_LPS))
    grid = Grid((9, 10, 11), (1.5, 2, 1), (20, 35, 115), tuple(map(tuple, axes)))
    expected = sitk.Resample(in_simpleitk(volume), in_simpleitk(noise(grid)))
    assert np.allclose(resample(volume, grid).array, sitk.GetArrayFromImage(expected), atol=1e-4)


@given(spacings, spacings, st.tuples(*[st.floats(-3, 3)] * 3))
def test_a_point_source_keeps_its_activity(old_mm, new_mm, shift_mm):
    array = np.pad(np.ones((1, 1, 1), np.float32), [(int(8 / mm) + 1,) * 2 for mm in old_mm])
    grid = Grid((1, 1, 1), old_mm).centred(array.shape, old_mm)
    point = Volume(array, grid, Unit.BQ_PER_ML)
    around = Grid((1, 1, 1), (36, 36, 36), shift_mm).with_spacing(new_mm)
    assert resample(point, around).array.sum() * around.voxel_ml == pytest.approx(grid.voxel_ml, rel=4e-3)


@pytest.mark.parametrize("step", [0.1, 0.29, 0.5, 2 / 3, 0.72, 0.914, 1, 1.07, 1.5, 1.83, 5])
def test_the_weights_conserve_exactly_and_blur_little(step):
    positions = np.arange(0.123, 99, step)
    weights = conserving_weights(positions, step, 100)
    assert weights.min() >= 0
    assert weights.sum(axis=1) == pytest.approx(1, abs=1e-6)
    assert weights.sum(axis=0)[10:-10] * step == pytest.approx(1, abs=1e-6)
    inner = (positions > 10) & (positions < 90)
    away = np.arange(100) - positions[inner, None]
    assert np.abs((weights[inner] * away).sum(axis=1)).max() < 0.09  # of an old voxel
    two_voxels = (1 + max(step, 1) ** 2) / 12  # the variance of linear interpolation, or of an old and a new voxel
    assert (weights[inner] * away**2).sum(axis=1).mean() < 1.2 * two_voxels


def test_linear_weights_interpolate_with_clamped_ends():
    values, positions = np.array([3, -1, 4, 1.5]), np.arange(-4, 12) / 2 - 0.25
    assert linear_weights(positions, 4) @ values == pytest.approx(np.interp(positions, range(4), values))


def test_outside_a_ct_is_air_and_labels_stay_whole():
    grid = Grid((4, 4, 4), (2, 2, 2))
    wider = grid.centred((9, 9, 9), (1.5, 1.5, 1.5))
    assert resample(noise(grid, Unit.HU), wider).array[0].max() == -1000
    labels = Volume(np.indices(grid.shape, np.float32)[2] * 10, grid, Unit.LABEL)
    assert set(np.unique(resample(labels, wider).array)) == {0, 10, 20, 30}


@pytest.mark.parametrize("step_mm", [0.7, 2, 5.3])
def test_slabs_leave_no_seams(monkeypatch, step_mm):
    volume = noise(Grid((90, 9, 8), (2, 3, 3)))
    grid = volume.grid.centred((round(200 / step_mm), 12, 7), (step_mm, 2, 4))
    in_slabs = resample(volume, grid).array
    monkeypatch.setattr("petac_imaging.volume.SLAB_SLICES", (999, 999))
    assert np.allclose(resample(volume, grid).array, in_slabs, atol=1e-6)


@pytest.mark.parametrize("step_mm", [0.7, 2, 5.3])
def test_bands_leave_no_seams(monkeypatch, step_mm):
    volume = noise(Grid((3, 90, 80), (3, 2, 3)))
    grid = volume.grid.centred((4, round(200 / step_mm), round(230 / step_mm)), (2, step_mm, step_mm))
    in_bands = resample(volume, grid, cubic=True).array
    monkeypatch.setattr("petac_imaging.resample.BAND", 999)
    assert np.allclose(resample(volume, grid, cubic=True).array, in_bands, atol=1e-6)


@given(spacings, orders, signs, st.data())
def test_any_part_of_a_deferred_volume_is_that_part_of_the_whole(spacing_mm, order, sign, data):
    volume = noise(Grid((9, 8, 7), (3, 2, 4)))
    axes = tuple(tuple(sign[index] * np.array(AXIAL_LPS[axis])) for index, axis in enumerate(order))
    grid = Grid((11, 12, 13), spacing_mm, tuple(volume.grid.position_mm((4, 4, 3))), axes).centred(
        (14, 9, 20), spacing_mm
    )
    ends = [sorted(data.draw(st.sets(st.integers(0, count), min_size=2, max_size=2))) for count in grid.shape]
    box, before = tuple(slice(*pair) for pair in ends), volume.array.copy()
    assert np.allclose(resample_deferred(volume, grid).part(box), resample(volume, grid).array[box], atol=1e-6)
    assert np.array_equal(volume.array, before)


def test_cubic_interpolation_follows_a_parabola():
    grid = Grid((1, 1, 12), (1, 1, 1))
    parabola = Volume(np.arange(12, dtype=np.float32).reshape(grid.shape) ** 2, grid, Unit.PROPORTIONAL)
    finer = Grid((1, 1, 20), (1, 1, 0.3), (2, 0, 0))
    assert resample(parabola, finer, cubic=True).array.ravel() == pytest.approx((2 + 0.3 * np.arange(20)) ** 2)


def test_scaling_by_a_coarser_factor_gives_no_negative_values():
    grid = Grid((30, 8, 8), (2, 2, 2))
    image, factor = noise(grid), noise(grid.with_spacing((5, 5, 5)))
    image, offset = image.with_array(image.array - 0.2), factor.with_array(0.4 - factor.array)
    expected = image.array.clip(0) * resample(factor, grid).array + resample(offset, grid).array
    assert np.allclose(scaled(image, factor, offset).array, expected.clip(0))
