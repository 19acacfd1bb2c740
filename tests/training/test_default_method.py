import numpy as np
import pytest
import torch
from torch.nn import functional

from petac_imaging.phantom.scan import demo_scan
from petac_imaging.physics.attenuation import hu_to_mu, mean_survival
from petac_imaging.physics.projector import projector
from petac_imaging.physics.table import Table, table_attenuation
from petac_models import detail
from petac_models.model import Prediction
from petac_models.uptake import Uptake
from petac_training.methods.default import corrected_pet, losses, with_lesions, with_other_halo
from petac_training.networks.default import DefaultNetwork, Estimates, doubled
from petac_training.networks.layers import folded, unfolded
from petac_training.networks.physics import paths, physics_features

SHAPE = (8, 16, 16)
SIZE = 0.52  # the root of a quarter of the patch times the body, and a fiftieth of the patch, per voxel


def full(value, channels=1, shrink=1):
    return torch.ones(1, channels, *(side // shrink for side in SHAPE)) * value


def estimates(mu, gain, offset=0.0, dense_logit=30.0):
    smooth = torch.cat([full(np.log(gain), shrink=2), full(offset, shrink=2)], dim=1)
    logits = full(dense_logit, 8, 2), full(0, 8, 2)
    return Estimates(full(mu, 8, 2), *logits, smooth, full(0, 2, 2), full(0, 1, 2), full(mu, 1, 4))


def terms(mu=0.9, gain=4.0, offset=0.0, seen=1.0, true_mu=0.9, nac=1.0, dense_logit=30.0):
    """For a uniform body of fat, whose corrected PET is 4 times its NAC."""
    batch = {"nac": full(nac), "ac": full(4 * nac), "sct": full(true_mu), "seen": full(seen)}
    return {name: term.item() for name, term in losses(estimates(mu, gain, offset, dense_logit), batch).items()}


@pytest.fixture
def even_gain(monkeypatch):
    """The physical gain of a patch this small falls steeply towards its edges, which would hide the terms' formulas."""
    monkeypatch.setattr(detail, "physical_gain", lambda mu, table: np.full_like(mu, 4))


def test_the_truth_costs_nothing_by_gain_or_by_offset(even_gain):
    for found in (terms(), terms(gain=3, offset=1)):
        assert found.pop("bone") < 0.01
        assert max(found.values()) < 1e-5


def test_each_term_matches_its_formula(even_gain):
    found, relative = terms(mu=1.0, gain=4.4, dense_logit=0), 0.1 / 1.15**0.5
    expected = {
        "attenuation": 0.1 / SIZE,
        "rough_attenuation": 0.1 / SIZE,
        "tissue_classes": np.log(2) / SIZE,
        "uptake": relative / SIZE,
        "estimate": relative / SIZE,
        "regional_uptake": relative / SIZE,
        "doubt": (0.1**2 + (0.1 / 1.15) ** 2) / SIZE,
        "lung_uptake": 0,
        "peak_uptake": 0,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=2e-3)
    # 64 square centimetres of excess, seen at each angle by 6 lines that are 2 cm wide
    assert found["line_integrals"] == pytest.approx(0.0096 * 64 / (6 * 2), rel=1e-3)


def test_bone_costs_its_error_in_hu_and_its_dice():
    found, missed = (terms(mu=float(hu_to_mu(hu)) / 0.096, true_mu=float(hu_to_mu(700)) / 0.096) for hu in (500, -50))
    assert found["attenuation"] == pytest.approx(0.2 / SIZE, rel=0.01)
    assert (found["bone"], missed["bone"]) == pytest.approx((0, 0.95), abs=0.01)


def test_lung_costs_its_relative_error_in_uptake(even_gain):
    chest = full(1)
    chest[..., 2:-2, 2:-2] = 0.25
    assert terms(true_mu=chest, gain=4.4)["lung_uptake"] == pytest.approx(0.15, rel=0.02)
    assert terms(true_mu=chest, gain=3.6)["lung_uptake"] == pytest.approx(0.05, rel=0.02)
    assert terms(true_mu=0.25, gain=4.4)["lung_uptake"] == 0  # as the skin is, with no tissue around it


def test_a_peak_costs_its_relative_error_for_each_of_its_blocks(even_gain):
    nac = full(1)
    nac[..., 4:6, 8:10, 8:10] = 50
    # An offset is smooth, so the formula passes all of it.
    assert terms(nac=nac, offset=20)["peak_uptake"] == pytest.approx(0.1 * 50 / 51 / (1 + 30), rel=0.01)


def test_training_scores_the_image_that_serving_writes():
    scan = demo_scan(slices=16)
    nac, mu = (torch.from_numpy(one)[None, None] for one in (scan.nac.array, hu_to_mu(scan.ct.array) / 0.096))
    smooth = torch.rand(1, 2, 8, 64, 64) * torch.tensor([2, 3000]).view(2, 1, 1, 1)
    found = Estimates(folded(mu), None, None, smooth, None, None, None)
    trained = corrected_pet(found, {"nac": nac, "seen": torch.ones_like(nac)})[0].relu()[0, 0].numpy()
    log_ratio, offset = (scan.nac.with_array(channel.numpy()) for channel in doubled(smooth)[0])
    served = Uptake("ratio", Prediction(scan.nac, scan.ct, log_ratio, offset, None, {}, ()), False).corrected(scan.nac)
    np.testing.assert_allclose(trained, served.array, rtol=2e-3, atol=1)


def test_an_inserted_lesion_is_dimmed_as_the_body_dims_it():
    torch.manual_seed(0)
    scan = demo_scan(slices=16)
    arrays = {"nac": scan.nac.array, "ac": scan.ac.array, "sct": hu_to_mu(scan.ct.array) / 0.096}
    batch = {name: torch.from_numpy(array).expand(2, 1, -1, -1, -1) for name, array in arrays.items()}
    changed = with_lesions(batch | {"seen": torch.ones_like(batch["ac"])}, torch.tensor([1, 0]).view(2, 1, 1, 1, 1))
    in_nac, in_ac = ((changed[name] - batch[name]).numpy()[:, 0] for name in ("nac", "ac"))
    assert not in_ac[1].any()
    spots = in_ac[0] > 0.3 * in_ac.max()
    mu = hu_to_mu(scan.ct.array) + table_attenuation(scan.ct.array > -500, 5.0, Table())
    assert in_nac[0][spots] / in_ac[0][spots] == pytest.approx(mean_survival(projector(128, 5.0), mu)[spots], rel=0.2)


def test_another_halo_leaves_the_body_and_its_lungs_alone():
    torch.manual_seed(0)
    scan = demo_scan(slices=16)
    arrays = {"nac": scan.nac.array + 1, "sct": hu_to_mu(scan.ct.array) / 0.096}
    batch = {name: torch.from_numpy(array).expand(6, 1, -1, -1, -1) for name, array in arrays.items()}
    factor = (with_other_halo(batch, torch.arange(6).view(6, 1, 1, 1, 1) > 0)["nac"] / batch["nac"]).numpy()[:, 0]
    assert (factor[0] == 1).all()
    assert (factor[:, scan.ct.array > -950] == 1).all()
    assert np.ptp(factor[1:, 8, 20, 64]) > 0.5


def test_uptake_in_a_patch_of_air_counts_against_the_level_of_the_scan(even_gain):
    batch = {"nac": full(0.01), "ac": full(0), "sct": full(0), "seen": full(1)}
    faint = losses(estimates(0, 4.0, dense_logit=-30), batch)["uptake"]
    assert faint == pytest.approx(0.3 * 0.04 / 0.15**0.5 / 0.02, rel=0.01)


def test_what_the_ct_did_not_see_costs_nothing():
    assert max(terms(mu=3, gain=9, seen=0).values()) == 0


def test_physics_gives_the_gain_and_the_activity_of_a_water_cylinder():
    """Its radius is 12 cm. A uniform image within it is no NAC, but without attenuation it must come back."""
    fine = np.hypot(*(np.indices((200, 280)) - np.array([99.5, 139.5])[:, None, None])) < 60
    disc = functional.avg_pool2d(torch.from_numpy(fine).float()[None, None], 10)[:, :, None]
    assert paths(disc).max() == pytest.approx(24 * 0.096, rel=0.06)
    assert physics_features(disc, disc)[0, 0, 0, 10, 14] == pytest.approx(24 * 0.096, rel=0.03)
    in_air = physics_features(0 * disc, disc)[0, :, 0, 10, 14]
    assert in_air[[0, 1, 2, 4]].tolist() == pytest.approx([0, 0, 0, 1 / (1 + 1 / 4)], abs=0.02)


def test_eight_channels_fold_neighbouring_voxels():
    fine = torch.rand(2, 1, 4, 6, 8)
    parts = torch.cat([fine[..., z::2, y::2, x::2] for z in (0, 1) for y in (0, 1) for x in (0, 1)], dim=1)
    assert torch.equal(unfolded(parts), fine)
    assert torch.equal(folded(fine), parts)


def test_doubling_is_trilinear_interpolation():
    coarse = torch.rand(2, 3, 4, 6, 8)
    assert torch.allclose(doubled(coarse), functional.interpolate(coarse, scale_factor=2, mode="trilinear"), atol=1e-6)


@torch.no_grad()
def test_the_answer_does_not_depend_on_the_level_of_the_rest_of_the_scan():
    torch.manual_seed(0)
    network, nac = DefaultNetwork(8), 5 + 10 * torch.rand(1, 1, 8, 32, 32)
    dim, bright = (network(torch.cat([level * nac, *[0 * nac] * 3], dim=1)) for level in (1, 3))
    assert torch.allclose(dim[:, :2], bright[:, :2], atol=0.01)
    assert torch.allclose(3 * dim[:, 2], bright[:, 2], rtol=0.02, atol=0.5)
