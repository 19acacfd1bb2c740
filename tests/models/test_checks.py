"""The shipped model and its checks, on simulated people that it has not seen."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.wrong_results import checks_of, front_missing, noise, one_side_dark, shuffled, spoilt
from petac_imaging.body import body_mask
from petac_imaging.facts import ScanFacts
from petac_imaging.phantom.scan import demo_scan
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Unit
from petac_models.bundles.card import CHECK_NAMES
from petac_models.checks.check import Definition, run_checks
from petac_models.checks.result import RESULT_CHECKS
from petac_models.checks.scan import SCAN_CHECKS
from petac_models.correction import Stopped, correct
from petac_models.model import load_model
from tests.support.bundles import tiny_card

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
    assert {"slice_disorder", "corrected_already", "dark_skin"} < {check.name for check in result.checks}
    assert np.abs(result.sct.array - scan.ct.array)[body].mean() < 90
    assert result.ac.unit is Unit.BQ_PER_ML
    assert result.ac.array[body].mean() == pytest.approx(scan.ac.array[body].mean(), rel=0.15)


def test_proportional_units_stay_so_until_a_site_gives_their_scale(scan):
    model = load_model(exact=True)  # in bfloat16, two inputs that differ in their last bit are rounded differently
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
        (lambda scan: one_side_dark(scan.nac), "counts_missing"),
        (lambda scan: front_missing(scan.nac), "counts_missing"),
    ],
)
def test_bad_input_is_stopped_even_with_override(model, scan, spoil, code):
    with pytest.raises(Refusal) as refusal:
        correct(model, spoil(scan), ADULT, override=True)
    assert refusal.value.code == code


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"age_years": 3}, "5 to 18 years"), ({"tracer": "FMISO"}, "FMISO"), ({"nuclide": "Rb-82"}, "Rb-82")],
)
def test_a_scan_outside_the_card_needs_an_override(model, scan, change, cause):
    with pytest.raises(Refusal, match=cause):
        correct(model, scan.nac, replace(ADULT, **change))


def test_the_map_that_the_next_test_spoils_passes_every_check(model, whole_body):
    assert all(one.passed for one in checks_of(model.card, whole_body, ADULT))


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("lungs filled", "lung_litres"),
        ("attenuation 20 % low", "tissue_density"),
        ("attenuation 20 % high", "tissue_density"),
        ("tissue between limbs", "silent_tissue"),
        ("tissue in the halo", "dark_skin"),
        ("lungs filled", "overcorrected_cm2"),
    ],
)
def test_a_wrong_map_is_caught(model, whole_body, fault, check):
    checks = checks_of(model.card, spoilt(whole_body, fault), ADULT)
    assert check in [one.name for one in checks if not one.passed]


@pytest.mark.parametrize(("weight_kg", "failed"), [(35, "mass_to_weight"), (190, "trunk_to_weight")])
def test_a_body_that_does_not_fit_the_weight_is_stopped_with_its_images(model, whole_body, weight_kg, failed):
    with pytest.raises(Stopped, match="PatientWeight") as stopped:
        correct(model, whole_body.nac, replace(ADULT, weight_kg=weight_kg))
    correction = stopped.value.correction
    assert [check.name for check in correction.checks if not check.passed] == [failed]
    assert correction.sct.grid == correction.ac.grid == whole_body.nac.grid


def test_a_value_that_is_not_a_number_fails():
    rule = Definition(float, "code", "Cause", "Remedy.")
    assert not run_checks([rule], "nan", {"float": (None, 1)})[0].passed


def test_told_of_septa_the_model_takes_less_scatter_away(model, scan):
    """The demo's scanner has as little scatter as one with septa."""
    body = body_mask(scan.ct)
    untold, told = (
        correct(model, scan.nac, replace(ADULT, septa=septa), ["ac"]).ac.array[body].mean() for septa in (False, True)
    )
    assert told > 1.02 * untold
    assert told == pytest.approx(scan.ac.array[body].mean(), rel=0.1)


def test_a_card_can_name_every_check_and_no_other():
    assert sorted(CHECK_NAMES) == sorted(one.name for one in (*SCAN_CHECKS, *RESULT_CHECKS))


def test_a_stored_card_gets_the_checks_that_replace_gain_agreement():
    card = tiny_card(checks={"gain_agreement": (0.6, 1.55), "body_area_cm2": (80, None)})
    assert set(card.checks) == {"body_area_cm2", "sudden_change", "cut_edge", "dark_skin", "overcorrected_cm2"}
