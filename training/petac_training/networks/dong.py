"""The self-attention U-Net and the discriminator of Dong et al. 2019. See docs/papers.md for what is left open."""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm

from petac_training.networks.layers import normalised

DENSE_LAYERS = 5  # a sixth layer reduces the number of their maps
FIRST_OUTPUT = -0.9  # most of a CT is air, which is -1

Norm = Literal["voxel", "instance"]


class InstanceNorm(nn.InstanceNorm3d):
    """Instance normalisation that trains as batch normalisation of each patch, to keep the channels-last layout."""

    def forward(self, maps: Tensor) -> Tensor:
        if not self.training:
            return super().forward(maps)
        return torch.cat([batch_norm(one, None, None, self.weight, self.bias, True) for one in maps.split(1)])


class VoxelNorm(nn.Module):
    """Normalises each voxel over its maps. Unlike instance normalisation, it keeps how bright a patch is."""

    def forward(self, maps: Tensor) -> Tensor:
        return normalised(maps)


def _activated(convolution: nn.Conv3d | nn.ConvTranspose3d, norm: Norm) -> nn.Sequential:
    normalisation = VoxelNorm() if norm == "voxel" else InstanceNorm(convolution.out_channels, affine=True)
    return nn.Sequential(convolution, normalisation, nn.ReLU())


def _layer(maps_in: int, maps_out: int, norm: Norm) -> nn.Sequential:
    return _activated(nn.Conv3d(maps_in, maps_out, 3, padding=1, bias=norm == "voxel"), norm)


def _doubling(maps_in: int, maps_out: int, norm: Norm) -> nn.Sequential:
    return _activated(nn.ConvTranspose3d(maps_in, maps_out, 2, stride=2, bias=norm == "voxel"), norm)


class DenseBlock(nn.Module):
    """Five layers that each add k maps to all the earlier ones, and one that shortens them to k."""

    def __init__(self, maps_in: int, k: int, norm: Norm) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_layer(maps_in + index * k, k, norm) for index in range(DENSE_LAYERS))
        self.shorten = nn.Conv3d(maps_in + DENSE_LAYERS * k, k, 1)
        # It starts close to passing the block's input on. From random weights, nine blocks in a row are chaotic:
        # they learn slowly, and they turn rounding errors into visible ones.
        with torch.no_grad():
            self.shorten.weight.mul_(0.1).add_(torch.eye(k, self.shorten.in_channels)[..., None, None, None])

    def forward(self, maps: Tensor) -> Tensor:
        for layer in self.layers:
            maps = torch.cat([maps, layer(maps)], 1)
        return self.shorten(maps)


class AttentionGate(nn.Module):
    """Weights a skip connection by the decoder's maps, and then joins the two."""

    def __init__(self, skip_maps: int, gate_maps: int) -> None:
        super().__init__()
        inner = max(skip_maps // 2, 1)
        self.skip = nn.Conv3d(skip_maps, inner, 1, bias=False)
        self.gate = nn.Conv3d(gate_maps, inner, 1)
        self.attention = nn.Conv3d(inner, 1, 1)

    def forward(self, skip: Tensor, gate: Tensor) -> Tensor:
        attention = self.attention((self.skip(skip) + self.gate(gate)).relu()).sigmoid()
        return torch.cat([skip * attention, gate], 1)


class Generator(nn.Module):
    """The U-Net: two pooled convolutions, the dense blocks, and three attention gates on the way up."""

    def __init__(self, width: int, k: int, blocks: int, norm: Norm) -> None:
        super().__init__()
        first, last = _layer(1, width, norm), nn.Conv3d(2 * width, 1, 3, padding=1)
        self.encode = nn.ModuleList([first, _layer(width, 2 * width, norm)])
        if norm == "voxel":
            first[1] = nn.Identity()  # the maps of one channel differ mostly in their size
            assert last.bias is not None
            nn.init.constant_(last.bias, math.atanh(FIRST_OUTPUT))
        self.pool = nn.MaxPool3d(2)
        self.dense = nn.Sequential(*(DenseBlock(k if index else 2 * width, k, norm) for index in range(blocks)))
        self.gates = nn.ModuleList(
            [AttentionGate(2 * width, k), AttentionGate(2 * width, 2 * width), AttentionGate(width, width)]
        )
        self.decode = nn.ModuleList(
            [
                _doubling(2 * width + k, 2 * width, norm),
                _doubling(4 * width, width, norm),
                nn.Sequential(last, nn.Tanh()),
            ]
        )

    def forward(self, image: Tensor) -> Tensor:
        fine = self.encode[0](image)
        middle = self.encode[1](self.pool(fine))
        coarse = self.pool(middle)
        maps = self.dense(coarse)
        for skip, gate, decode in zip((coarse, middle, fine), self.gates, self.decode, strict=True):
            maps = decode(gate(skip, maps))
        return maps


def discriminator(width: int) -> nn.Sequential:
    """Build three convolutions with pooling. They give logits: the paper's sigmoid is part of the loss."""
    return nn.Sequential(
        *(nn.Conv3d(1, width, 3, padding=1), nn.LeakyReLU(0.2), nn.MaxPool3d(2)),
        *(nn.Conv3d(width, 2 * width, 3, padding=1), nn.LeakyReLU(0.2), nn.MaxPool3d(2)),
        *(nn.Conv3d(2 * width, 1, 3, padding=1), nn.MaxPool3d(2)),
    )
