import numpy as np
import pytest
import torch
from torch.nn import functional

from petac_training.methods.default import losses
from petac_training.networks.default import DefaultNetwork, Estimates, doubled
from petac_training.networks.layers import folded, unfolded
from petac_training.networks.physics import paths, physics_features

SHAPE = (8, 16, 16)
SIZE = 0.501  # the root of a quarter of the patch times the body, per voxel


def full(value, channels=1, shrink=1):
    return torch.ones(1, channels, *(side // shrink for side in SHAPE)) * value


def terms(mu=1.0, gain=4.0, offset=0.0, seen=1.0, true_mu=1.0, nac=1.0, dense_logit=30.0):
    """For a uniform body, whose corrected PET is 4 times its NAC."""
    batch = {"nac": full(nac), "ac": full(4 * nac), "sct": full(true_mu), "seen": full(seen)}
    smooth = torch.cat([full(np.log(gain), shrink=2), full(offset, shrink=2)], dim=1)
    logits = full(dense_logit, 8, 2), full(0, 8, 2)
    found = Estimates(full(mu, 8, 2), *logits, smooth, full(0, 2, 2), full(0, 1, 2), full(mu, 1, 4))
    return {name: term.item() for name, term in losses(found, batch).items()}


def test_the_truth_costs_nothing_by_gain_or_by_offset():
    assert max(terms().values()) < 1e-6
    assert max(terms(gain=3, offset=1).values()) < 1e-6


def test_each_term_matches_its_formula():
    found, relative = terms(mu=1.1, gain=4.4, dense_logit=0), 0.1 / 1.15**0.5
    expected = {
        "attenuation": 0.1 / SIZE,
        "rough_attenuation": 0.1 / SIZE,
        "tissue_classes": np.log(2) / SIZE,
        "uptake": relative / SIZE,
        "regional_uptake": relative / SIZE,
        "doubt": (0.1**2 + (0.1 / 1.15) ** 2) / SIZE,
        "lung_uptake": 0,
        "peak_uptake": 0,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=2e-3)
    # 64 square centimetres of excess, seen at each angle by 6 lines that are 2 cm wide
    assert found["line_integrals"] == pytest.approx(0.0096 * 64 / (6 * 2), rel=1e-3)


def test_lung_costs_its_relative_error_in_uptake():
    chest = full(1)
    chest[..., 2:-2, 2:-2] = 0.25
    assert terms(true_mu=chest, gain=4.4)["lung_uptake"] == pytest.approx(0.15, rel=0.02)
    assert terms(true_mu=chest, gain=3.6)["lung_uptake"] == pytest.approx(0.05, rel=0.02)
    assert terms(true_mu=0.25, gain=4.4)["lung_uptake"] == 0  # as the skin is, with no tissue around it


def test_a_peak_costs_its_relative_error_for_each_of_its_blocks():
    nac = full(1)
    nac[..., 4:6, 8:10, 8:10] = 50
    assert terms(nac=nac, gain=4.4)["peak_uptake"] == pytest.approx(0.1 * 50 / 51 / (1 + 30), rel=0.01)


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
    dim, bright = (network(torch.cat([level * nac, 0 * nac], dim=1)) for level in (1, 3))
    assert torch.allclose(dim[:, :2], bright[:, :2], atol=0.01)
    assert torch.allclose(3 * dim[:, 2], bright[:, 2], rtol=0.02, atol=0.5)
