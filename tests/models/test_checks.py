"""The shipped model and its checks, on simulated people that it has not seen."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.wrong_results import noise, shuffled, spoilt
from petac_imaging.body import body_mask
from petac_imaging.facts import ScanFacts
from petac_imaging.phantom.scan import demo_scan
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Unit
from petac_models.checks.check import Rule, apply_rules
from petac_models.correction import check_result, correct
from petac_models.model import load_model

ADULT = ScanFacts(tracer="FDG", nuclide="F-18", age_years=50, weight_kg=70)


@pytest.fixture(scope="module")
def model():
    return load_model("default", "cpu")


@pytest.fixture(scope="module")
def scan():
    return demo_scan(seed=3, slices=64)


@pytest.fixture(scope="module")
def whole_body(model):
    return model.predict(demo_scan(seed=4, slices=290).nac, ADULT)


def test_a_good_scan_passes_and_comes_out_right(model, scan):
    result = correct(model, scan.nac, ADULT)
    body = body_mask(scan.ct)
    assert {"slice_disorder", "corrected_already", "gain_agreement"} < {check.name for check in result.checks}
    assert np.abs(result.sct.array - scan.ct.array)[body].mean() < 90
    assert result.ac.unit is Unit.BQ_PER_ML
    assert result.ac.array[body].mean() == pytest.approx(scan.ac.array[body].mean(), rel=0.15)


def test_proportional_units_stay_so_until_a_site_gives_their_scale(model, scan):
    nac = scan.nac.with_array(scan.nac.array * 1e-8, Unit.PROPORTIONAL)
    in_bq, plain, scaled = (
        correct(model, volume, ADULT, ["ac"], scale=scale).ac
        for volume, scale in ((scan.nac, 5.0), (nac, None), (nac, 1e8))
    )
    assert (plain.unit, scaled.unit) == (Unit.PROPORTIONAL, Unit.BQ_PER_ML)
    assert np.allclose(scaled.array, in_bq.array, rtol=0.01, atol=1e-3 * in_bq.array.mean())


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (lambda scan: scan.ac, "already_corrected"),
        (lambda scan: noise(scan.nac), "no_body"),
        (lambda scan: scan.nac.with_array(0 * scan.nac.array), "no_body"),
        (lambda scan: shuffled(scan.nac), "slices_out_of_order"),
    ],
)
def test_bad_input_is_stopped_even_with_override(model, scan, spoil, code):
    with pytest.raises(Refusal) as refusal:
        correct(model, spoil(scan), ADULT, override=True)
    assert refusal.value.code == code


@pytest.mark.parametrize("change", [{"age_years": 9}, {"tracer": "FMISO"}, {"nuclide": "Rb-82"}])
def test_a_scan_outside_the_card_needs_an_override(model, scan, change):
    with pytest.raises(Refusal, match=str(*change.values())):
        correct(model, scan.nac, replace(ADULT, **change))


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("lungs filled", "lung_litres"),
        ("attenuation 20 % high", "gain_agreement"),
        ("attenuation 20 % low", "gain_agreement"),
        ("tissue between limbs", "silent_tissue"),
    ],
)
def test_a_wrong_map_is_caught(model, whole_body, fault, check):
    assert all(one.passed for one in check_result(model.card, whole_body, ADULT, enforce=False))
    checks = check_result(model.card, spoilt(whole_body, fault), ADULT, enforce=False)
    assert check in [one.name for one in checks if not one.passed]


@pytest.mark.parametrize("weight_kg", [35, 190])
def test_a_body_that_does_not_fit_the_weight_is_stopped(model, whole_body, weight_kg):
    with pytest.raises(Refusal, match="PatientWeight"):
        check_result(model.card, whole_body, replace(ADULT, weight_kg=weight_kg), enforce=True)


def test_a_value_that_is_not_a_number_fails():
    rule = Rule("score", float, "code", "Cause", "Remedy.")
    assert not apply_rules([rule], "nan", {"score": (None, 1)}, enforce=False)[0].passed


def test_a_lesion_comes_from_the_measured_image_alone(model, scan):
    """One voxel of extra activity shows in that voxel, by about the local correction, and nowhere else."""
    at = (20, 62, 48)
    marked = scan.nac.array.copy()
    marked[at] += 5 * marked[at[0]].max()
    before, after = (correct(model, nac, ADULT, ["ac"]).ac.array for nac in (scan.nac, scan.nac.with_array(marked)))
    change = after - before
    assert 2 < change[at] / (marked - scan.nac.array)[at] < 15
    change[at] = 0
    assert np.abs(change).max() < 0.08 * (after - before)[at]
