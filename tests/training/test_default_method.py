import numpy as np
import pytest
import torch

from petac_training.methods.default import DefaultSettings, Training, line_integrals
from petac_training.networks.default import DefaultNetwork, _unfolded

SHAPE = (1, 1, 8, 16, 16)


def losses(mu=1.0, gain=4.0, offset=0.0, seen=1.0):
    """For water throughout, whose corrected PET is 4 where its NAC is 1."""
    full = lambda value: torch.full(SHAPE, 1.0) * value  # noqa: E731
    batch = {"nac": full(1), "ac": full(4), "sct": full(1), "seen": full(seen)}
    output = torch.cat([full(mu), full(np.log(gain)), full(offset), full(0), full(0)], dim=1)
    return {name: term.item() for name, term in Training(DefaultSettings(width=4)).losses(output, batch).items()}


def test_the_truth_costs_nothing_by_gain_or_by_offset():
    assert max(losses().values()) < 1e-6
    assert max(losses(gain=3, offset=1).values()) < 1e-6


def test_each_term_matches_its_formula():
    found, size = losses(mu=1.1, gain=4.4), 0.501  # the root of a quarter of the patch times the body, per voxel
    relative = 0.1 / 1.15**0.5
    assert found["attenuation"] == pytest.approx(0.1 / size, rel=1e-3)
    assert found["uptake"] == pytest.approx(0.5 * relative / size, rel=2e-3)
    assert found["regional_uptake"] == pytest.approx(0.25 * relative / size, rel=2e-3)
    assert found["doubt"] == pytest.approx(0.1 * (0.1**2 + (0.1 / 1.15) ** 2) / size, rel=2e-3)
    # 64 square centimetres of excess, seen at each angle by 7 lines that are 2 cm wide
    assert found["line_integrals"] == pytest.approx(0.3 * 0.0096 * 64 / (7 * 2), rel=1e-3)


def test_what_the_ct_did_not_see_costs_nothing():
    assert max(losses(mu=3, gain=9, seen=0).values()) == 0


def test_line_integrals_through_a_disc_reach_its_diameter():
    disc = torch.from_numpy(np.hypot(*(np.indices((60, 60)) - 29.5)) < 20).float()
    assert line_integrals(disc[None], 0.5).view(12, -1).amax(dim=1).numpy() == pytest.approx(20, rel=0.1)


def test_eight_channels_unfold_into_neighbouring_voxels():
    fine = torch.rand(2, 1, 4, 6, 8)
    parts = [fine[..., z::2, y::2, x::2] for z in (0, 1) for y in (0, 1) for x in (0, 1)]
    assert torch.equal(_unfolded(torch.cat(parts, dim=1)), fine)


@torch.no_grad()
def test_the_answer_does_not_depend_on_the_level_of_the_rest_of_the_scan():
    torch.manual_seed(0)
    network, nac = DefaultNetwork(8), 5 + 10 * torch.rand(1, 1, 8, 32, 32)
    dim, bright = network(nac), network(3 * nac)
    assert torch.allclose(dim[:, :2], bright[:, :2], atol=0.01)
    assert torch.allclose(3 * dim[:, 2], bright[:, 2], rtol=0.02, atol=0.5)
