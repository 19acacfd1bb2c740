"""The shipped network: a residual 3D U-Net that works at twice the voxel size and sees whole slices.

Half way up it draws a rough attenuation map and projects it. The rest of the way it knows what that map implies.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from petac_imaging.resample import linear_weights
from petac_training.networks.layers import FLAT, POINT, Block, Context, Convolution, Level, normalised, unfolded
from petac_training.networks.physics import FEATURES, physics_features

LIGHT_BELOW = 0.5  # attenuation over water's: air, lung and gas


class Estimates(NamedTuple):
    """The heads' outputs, at half the resolution. The first three have a channel for each of eight voxels."""

    mu: Tensor  # over water's
    dense_logit: Tensor  # of the share of a voxel that is tissue or bone
    light_logit: Tensor  # of the attenuation of the rest, over `LIGHT_BELOW`
    gain_and_offset: Tensor
    errors: Tensor
    corrected_logit: Tensor
    rough_mu: Tensor  # at a quarter of the resolution


class DefaultNetwork(nn.Module):
    """Takes the NAC and three hints, and gives six channels.

    The first is attenuation relative to water. The others are smooth: the log gain and the offset that estimate the
    corrected PET, the expected errors of both results, and the log odds that the input is corrected already.

    A patch's sides must be multiples of 8, 16 and 16.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        half, quarter, eighth = 2 * width, 3 * width, 4 * width
        self.stem = nn.Conv3d(2, width, 2, 2)
        nn.init.normal_(self.stem.weight, std=0.4)
        deepest = Level(quarter, eighth, (1, 2, 2), Block(eighth, FLAT), Context(eighth), Block(eighth, FLAT))
        deep = Level(half, quarter, (2, 2, 2), Block(quarter), deepest, Block(quarter))
        self.first = Block(width)
        self.middle = Level(width, half, (2, 2, 2), Block(half), deep, Block(half, FLAT))
        self.rough_head = nn.Conv3d(half, 1, 1)
        self.physics = nn.Conv3d(FEATURES, half, 1)
        self.informed = nn.Sequential(Block(half, FLAT), Context(half), Block(half))
        self.last = nn.Sequential(Block(width), Block(width, FLAT))
        self.widen = Convolution(width, half, POINT, gain=1.4)
        self.head = nn.Conv3d(half, 30, 1)
        self.told = nn.Conv3d(1, width + 2 * half, 1, bias=False)
        self.told_of_protocol = nn.Conv3d(2, width + 2 * half, 1, bias=False)
        nn.init.zeros_(self.told.weight)
        nn.init.zeros_(self.told_of_protocol.weight)
        for head in (self.rough_head, self.head):
            nn.init.normal_(head.weight, std=0.01)
            assert head.bias is not None
            nn.init.zeros_(head.bias)

    def forward(self, patches: Tensor) -> Tensor:
        found = self.estimates(patches[:, :1], patches[:, 1:])
        coarse = torch.cat([found.gain_and_offset, found.errors, found.corrected_logit], dim=1)
        return torch.cat([unfolded(found.mu), doubled(coarse)], dim=1)

    def estimates(self, nac: Tensor, hints: Tensor) -> Estimates:
        """Run the network up to its heads. The hints are septa, time of flight and scatter correction."""
        # Scatter can hardly be told from the halo that randoms and attenuation leave, so each stage gets the hints.
        width, hints = self.stem.out_channels, 8 * hints[..., :1, :1, :1]
        told = self.told(hints[:, :1]) + self.told_of_protocol(hints[:, 1:] / 2)
        told_first, told_middle, told_last = told.split([width, 2 * width, 2 * width], 1)
        # The patch's own level makes the answer independent of what else the scan covers, and of how much air.
        nac = nac.clamp(min=0)
        level = (_mean(nac) / (_mean(nac.sqrt()) + 1e-4)) ** 2 + 0.02
        relative = nac / level
        features = torch.cat([(relative + 0.05).log(), relative / (1 + relative / 6) - 0.5], dim=1)
        fine = self.first(self.stem(features.contiguous(memory_format=torch.channels_last_3d)) + told_first)
        middle = self.middle.below(fine)
        rough_mu = 0.3 + self.rough_head(normalised(middle)).float()
        implied = physics_features(rough_mu.detach().relu(), functional.avg_pool3d(relative, 4))
        middle = middle + self.physics(implied.contiguous(memory_format=torch.channels_last_3d))
        middle = self.informed(middle + told_middle)
        fine = self.last(self.middle.joined(fine, middle))
        raw = self.head(functional.silu(self.widen(normalised(fine)) + told_last / 4)).float()
        dense, light, tissue, log_gain, log_ratio, fill, errors, logit = raw.split([8, 8, 8, 1, 1, 1, 2, 1], dim=1)

        # Edges come from a steep function of a smooth one, which is easier to learn than a step.
        dense, light = 4 * dense - 1, 2 * light - 2
        rest = LIGHT_BELOW * light.sigmoid() - 0.01
        mu = rest + dense.sigmoid() * (1 + 0.3 * tissue - rest)
        # The gain acts on fine detail alone and the ratio on the rest, which is far easier to learn than a gain and an
        # offset that must nearly cancel. `fill` is for where reconstruction without attenuation has left nothing.
        by_physics = doubled(implied[:, :1])
        log_gain = 0.5 * log_gain + by_physics
        offset = functional.avg_pool3d(nac, 2) * ((log_ratio + by_physics - 0.3).exp() - log_gain.exp())
        offset = offset + 2 * level * functional.softplus(2 * fill - 1)
        gain_and_offset = torch.cat([log_gain, offset], dim=1)
        return Estimates(mu, dense, light, gain_and_offset, functional.softplus(errors - 2), 2 * logit - 3, rough_mu)


def doubled(coarse: Tensor) -> Tensor:
    """Interpolate linearly to twice the resolution. Three matrix products are several times faster than torch."""
    slices, rows, columns = (int(size) for size in coarse.shape[2:])
    with torch.autocast(coarse.device.type, enabled=False):
        planes = _doubling(rows).to(coarse.device) @ (coarse @ _doubling(columns).to(coarse.device).T)
        stack = _doubling(slices).to(coarse.device) @ planes.flatten(3)
    return stack.reshape(-1, int(coarse.shape[1]), 2 * slices, 2 * rows, 2 * columns)


def _doubling(size: int) -> Tensor:
    return torch.from_numpy(linear_weights(np.arange(2 * size) / 2 - 0.25, size))


def _mean(patches: Tensor) -> Tensor:
    """Average axis by axis, since onnxruntime loses two digits when it adds up a whole patch at once."""
    return patches.mean(4, keepdim=True).mean(3, keepdim=True).mean(2, keepdim=True)
