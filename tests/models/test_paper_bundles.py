"""The trained baselines in models/papers. docs/papers.md has their figures."""

import tomllib
from pathlib import Path

import pytest

import petac
from petac_imaging.body import body_mask
from petac_imaging.facts import ScanFacts
from petac_imaging.phantom.scan import DEMO_SUV_FACTOR, demo_scan
from petac_models.bundles.bundle import read_bundle
from petac_models.correction import correct
from petac_training.recipe import load_recipe
from petac_validation.scores import mae_hu, nmse_percent

ROOT = Path(__file__).parents[2]
PAPERS = ROOT / "models" / "papers"
NAMES = ["dong2019", "ma2024-suv", "ma2024-nyul"]


@pytest.fixture(scope="module")
def scan():
    return demo_scan(slices=64)


@pytest.mark.parametrize("name", NAMES)
def test_a_bundle_is_a_small_and_credited_baseline_from_its_recipe(name):
    card, recipe = read_bundle(PAPERS / name).card, load_recipe(PAPERS / f"{name}.toml")
    assert sum(path.stat().st_size for path in (PAPERS / name).iterdir()) < 10e6
    assert list(card.limits) == recipe.card["limits"]
    assert "baseline for research, trained on simulated" in card.limits[0]
    assert card.trained_on.startswith(f"{recipe.training.steps:,} steps")
    assert card.tiling.patch == recipe.tiling.patch
    assert list(card.credits) == tomllib.loads((ROOT / "training" / "credits.toml").read_text())["card"]["credits"]
    assert ("cut_edge" in card.checks, "lung_litres" in card.checks) == (True, "sct" in card.outputs)


@pytest.mark.parametrize("name", NAMES)
def test_a_bundle_corrects_the_phantom(scan, name):
    model, body = petac.load_model(PAPERS / name, "cpu"), body_mask(scan.ct)
    result = correct(model, scan.nac, ScanFacts(suv_factor=DEMO_SUV_FACTOR), model.card.outputs)
    ours, uncorrected, truth = (one.array[body] / one.array[body].mean() for one in (result.ac, scan.nac, scan.ac))
    assert nmse_percent(ours, truth) < nmse_percent(uncorrected, truth) / 3
    assert result.sct is None or mae_hu(result.sct, scan.ct, body) < 150
