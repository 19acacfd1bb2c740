import numpy as np
import pytest

from petac_imaging.facts import ScanFacts
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.volume import Grid, Unit, Volume
from petac_models.model import load_model
from petac_models.patching.channels import Extra, Hounsfield, LogRatio, Offset
from petac_models.patching.normalisation import Standardised
from petac_models.patching.tiling import Tiling
from tests.support.bundles import linear_bundle, tiny_bundle, tiny_card

POSITIONS = {
    "head first, supine": ((0, 0, 1), (0, 1, 0), (1, 0, 0)),
    "feet first, supine": ((0, 0, -1), (0, 1, 0), (-1, 0, 0)),
    "head first, prone": ((0, 0, 1), (0, -1, 0), (-1, 0, 0)),
    "feet first, prone": ((0, 0, -1), (0, -1, 0), (1, 0, 0)),
}


def phantom(axes=POSITIONS["head first, supine"], unit=Unit.PROPORTIONAL, value=3.0):
    """A block with one arm, on the patient's left, in front and towards the head."""
    shape, spacing_mm = (30, 50, 60), (3.27, 4.0, 4.0)
    origin_mm = -((np.array(shape) - 1) / 2 * spacing_mm) @ np.array(axes)
    grid = Grid(shape, spacing_mm, tuple(origin_mm), axes)
    x, y, z = np.moveaxis(grid.position_mm(np.moveaxis(np.indices(shape), 0, -1)), -1, 0)
    body = (abs(x) < 60) & (abs(y) < 40) | (x > 0) & (x < 100) & (y > -80) & (y < -20) & (z > 10)
    return Volume((body * value).astype(np.float32), grid, unit)


@pytest.fixture(scope="module")
def ratio_model(tmp_path_factory):
    tiling = Tiling((5, 5, 5), (8, 32, 32), (2, 8, 8), crop_to_body=True)
    return load_model(tiny_bundle(tmp_path_factory.mktemp("ratio"), tiling=tiling), "cpu")


@pytest.fixture(scope="module")
def direct_model(tmp_path_factory):
    return load_model(tiny_bundle(tmp_path_factory.mktemp("direct"), correction="direct"), "cpu", exact=True)


@pytest.mark.parametrize("position", POSITIONS)
def test_an_asymmetric_phantom_comes_back_in_place(ratio_model, position):
    scan = phantom(POSITIONS[position])
    prediction = ratio_model.predict(scan, ScanFacts())

    usual = ratio_model.predict(phantom(), ScanFacts())
    np.testing.assert_allclose(prediction.sct.array, usual.sct.array, atol=0.01)
    hu = resample(prediction.sct, scan.grid).array
    assert hu[scan.array > 0].mean() > -30
    assert hu[scan.array == 0].mean() < -950
    assert prediction.sct.grid.spacing_mm == (5, 5, 5)
    np.testing.assert_allclose(np.exp(prediction.log_ratio.array), 2, rtol=0.005)


def test_a_2d_model_takes_suv_on_the_scans_own_grid(direct_model):
    scan = phantom(unit=Unit.BQ_PER_ML, value=5000)
    prediction = direct_model.predict(scan, ScanFacts(suv_factor=4e-4))
    np.testing.assert_allclose(prediction.pet.array, (scan.array > 0) * 4, atol=1e-5)
    np.testing.assert_array_equal(prediction.nac.array, scan.array)
    assert (prediction.pet.unit, prediction.sct, prediction.notes) == (Unit.SUV_BW, None, ())


def test_a_result_that_reaches_the_clip_says_so(direct_model):
    prediction = direct_model.predict(phantom(unit=Unit.SUV_BW, value=70), ScanFacts())
    assert prediction.pet.array.max() == 100
    assert "ceiling of SUV 100" in prediction.notes[0]


def test_uncalibrated_input_never_comes_out_labelled_suv(direct_model):
    assert direct_model.predict(phantom(), ScanFacts(suv_factor=4e-4)).pet.unit is Unit.PROPORTIONAL
    with pytest.raises(Refusal, match="lacks a usable weight, dose or injection time"):
        direct_model.predict(phantom(unit=Unit.BQ_PER_ML), ScanFacts())


def test_a_scan_is_measured_before_it_is_padded_and_extras_pass_through(tmp_path):
    card = tiny_card(
        normalisation=Standardised(),
        channels=[Hounsfield(), LogRatio(), Extra("spread")],
        tiling=Tiling((None, None, None), (64, 64, 64), (18, 18, 18)),
    )
    model = load_model(linear_bundle(tmp_path, card, [0.5, 0, 1], [-0.8, 0, 0]), "cpu", exact=True)
    scan = phantom()
    prediction = model.predict(scan, ScanFacts())
    standardised = (scan.array - scan.array.mean()) / 3
    np.testing.assert_allclose(prediction.extras["spread"].array, standardised, atol=1e-6)
    np.testing.assert_allclose(prediction.sct.array, 1000 * standardised - 600, atol=0.01)


def test_the_offset_comes_in_the_scans_own_unit(tmp_path):
    model = load_model(linear_bundle(tmp_path, tiny_card(channels=[LogRatio(), Offset()]), [0, 0], [0, 0.25]), "cpu")
    offset = model.predict(phantom(unit=Unit.BQ_PER_ML, value=5000), ScanFacts()).offset
    assert offset.unit is Unit.BQ_PER_ML
    np.testing.assert_allclose(offset.array, 1250, rtol=1e-3)


@pytest.mark.parametrize(
    ("scan", "code"),
    [
        (phantom(value=0), "empty_image"),
        (phantom(value=np.nan), "non_finite"),
        (Volume(np.ones((9, 9, 9), np.float32), Grid((9, 9, 9), (3000, 3000, 3000)), Unit.SUV_BW), "scan_too_large"),
    ],
)
def test_what_cannot_be_computed_is_refused(ratio_model, scan, code):
    with pytest.raises(Refusal) as raised:
        ratio_model.predict(scan, ScanFacts())
    assert raised.value.code == code
