from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from petac_imaging.refusal import Refusal
from petac_imaging.volume import Grid, Unit, Volume
from petac_models.patching.channels import Extra, Hounsfield, LogRatio, RelativeAttenuation
from petac_models.patching.inference import Network, infer
from petac_models.patching.normalisation import ClippedSuv, Relative
from petac_models.patching.tiling import Tiling, fuse

UNCHANGED = ClippedSuv(1.0)  # for values from 0 to 1
NATIVE = (None, None, None)


def volume(array, spacing_mm=5):
    return Volume(array.astype(np.float32), Grid(array.shape, (spacing_mm,) * 3), Unit.PROPORTIONAL)


def counting(function):
    seen = []

    def run(batch):
        seen.extend(batch)
        return function(batch)

    return Network(run), seen


@st.composite
def tilings(draw):
    patch = draw(st.tuples(st.integers(1, 7), st.integers(2, 9), st.integers(2, 9)))
    overlap = tuple(draw(st.integers(0, size - 1)) for size in patch)
    return Tiling(NATIVE, patch, overlap, mirror=draw(st.booleans()))


@given(st.tuples(*[st.integers(1, 16)] * 3), tilings(), st.integers(1, 5), st.integers(1, 3))
def test_an_identity_network_comes_back_to_the_last_bit(shape, tiling, batch_size, streams):
    scan = volume(np.random.default_rng(0).random(shape))

    def identity(batch):
        assert batch.shape[1:] == (1, *tiling.network_patch)
        assert len(batch) <= batch_size
        return batch

    result = infer(Network(identity, batch_size, streams), scan, tiling, UNCHANGED, [Extra("same")])
    np.testing.assert_array_equal(result["same"], scan.array)


@given(st.integers(1, 200), st.integers(1, 64), st.data())
def test_patches_cover_the_window_with_the_overlap_and_no_spare_patch(extra, size, data):
    overlap = data.draw(st.integers(0, size - 1))
    starts = Tiling(NATIVE, (size,) * 3, (overlap,) * 3).starts((size + extra,) * 3)[0]
    assert (starts[0], starts[-1]) == (0, extra)
    assert np.diff(starts).max() <= size - overlap
    assert (len(starts) - 2) * (size - overlap) < extra


def test_fusion_is_the_weighted_mean_written_out():
    starts, size = [[0, 2, 3], [0, 4], [0, 1, 5]], (4, 6, 5)
    patches = np.random.default_rng(1).random((18, 2, *size), np.float32)
    z, y, x = (np.sin(np.pi * (np.arange(n) + 0.5) / n) ** 2 for n in size)
    weight = np.einsum("i,j,k->ijk", z, y, x)
    total, weights = np.zeros((2, 7, 10, 10)), np.zeros((7, 10, 10))
    for patch, (k, j, i) in zip(patches, product(*starts), strict=True):
        total[:, k : k + 4, j : j + 6, i : i + 5] += patch * weight
        weights[k : k + 4, j : j + 6, i : i + 5] += weight
    np.testing.assert_allclose(fuse(iter(patches), starts), total / weights, atol=1e-6)


def test_patches_that_disagree_leave_no_seam():
    fused = fuse(iter([np.zeros((1, 1, 1, 64), np.float32), np.ones((1, 1, 1, 64), np.float32)]), [[0], [0], [0, 46]])
    assert np.abs(np.diff(fused.ravel())).max() < 0.12


def test_the_mirrored_pass_cancels_a_left_right_bias():
    scan = volume(np.full((4, 6, 8), 0.5))
    biased = Network(lambda batch: batch + np.linspace(-1, 1, 8, dtype=np.float32))
    for mirror, largest in ((False, 1.5), (True, 0.5)):
        result = infer(biased, scan, Tiling(NATIVE, (4, 6, 8), mirror=mirror), UNCHANGED, [Extra("out")])
        assert result["out"].max() == pytest.approx(largest)


@pytest.mark.parametrize(("width", "patches"), [(12, 1), (22, 1), (25, 2)])
def test_a_body_off_centre_takes_one_patch_if_it_fits(width, patches):
    array = np.zeros((8, 60, 70))
    array[:, 41:51, 4 : 4 + width] = 3
    array[4, 2, 66] = 3  # a stray count in the air
    network, seen = counting(lambda x: np.concatenate([x, x * 0 + np.arange(16).reshape(-1, 1) + 1, x * 0], axis=1))
    tiling = Tiling(NATIVE, (8, 16, 24), (0, 4, 4), crop_to_body=True)
    channels = [RelativeAttenuation(), LogRatio(), Extra("spread", outside=7)]

    result = infer(network, volume(array), tiling, Relative(), channels)

    assert len(seen) == patches
    array[4, 2, 66] = 0
    np.testing.assert_allclose(result["sct"], np.where(array > 0, 0, -1000), atol=0.01)
    assert (result["log_ratio"][:, :38] == 1).all()
    assert (result["log_ratio"][:, 54:] == 16).all()
    assert (result["spread"][0, 0, 0], result["spread"][0, 45, 10]) == (7, 0)


def test_faint_tissue_is_not_cut_off_by_the_crop():
    array = np.zeros((8, 60, 70))
    array[:, 41:51, 20:40] = 1
    array[:, 20:41, 22:30] = 0.2
    tiling = Tiling(NATIVE, (8, 16, 24), (0, 4, 4), crop_to_body=True)
    assert tiling.window(volume(array))[0][1] > 30

    result = infer(Network(lambda x: np.float32(x > 0.1)), volume(array), tiling, Relative(), [RelativeAttenuation()])

    np.testing.assert_array_equal(result["sct"] > -500, array > 0)


def test_tissue_that_is_invented_in_empty_air_does_not_widen_the_crop():
    array = np.zeros((8, 60, 70))
    array[:, 25:35, 25:45] = 1
    network, seen = counting(np.ones_like)
    tiling = Tiling(NATIVE, (8, 16, 32), (0, 4, 4), crop_to_body=True)
    infer(network, volume(array), tiling, Relative(), [RelativeAttenuation()])
    assert len(seen) == 1


def body_in_air(noise):
    array = np.random.default_rng(2).random((8, 48, 48)) * noise
    array[:, 18:30, 18:30] = 1
    return volume(array, spacing_mm=20)


def ignores_faint_noise(batch):
    return np.maximum(ndimage.uniform_filter(batch, (1, 1, 3, 3, 3)) - 0.1, 0) - 1


def amplifies_noise(batch):
    return batch / (batch.std() + 1e-5) / 10 - 1  # as instance normalisation does


@pytest.mark.parametrize(
    ("noise", "function", "most"),
    [(0, amplifies_noise, 5), (0.05, ignores_faint_noise, 7), (0.05, amplifies_noise, 37)],
)
def test_skipping_air_saves_work_only_where_it_keeps_the_answer(noise, function, most):
    scan, tiling = body_in_air(noise), Tiling(NATIVE, (8, 8, 8))
    every, all_seen = counting(function)
    some, seen = counting(function)
    steps = []

    expected = infer(every, scan, tiling, Relative(), [Hounsfield()], skip_air=False)
    result = infer(some, scan, tiling, Relative(), [Hounsfield()], lambda *step: steps.append(step))

    np.testing.assert_array_equal(result["sct"], expected["sct"])
    assert len(all_seen) == 36
    assert len(seen) <= most
    assert steps == [("network", done, 36) for done in range(37)]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_output_that_is_not_finite_is_not_clipped_into_a_plausible_one(value):
    with pytest.raises(Refusal, match="not finite"):
        infer(Network(lambda x: x + value), body_in_air(0), Tiling(NATIVE, (8, 8, 8)), Relative(), [Hounsfield()])
