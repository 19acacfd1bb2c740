"""The Pix2Pix networks of Ma et al. 2024, with what that paper leaves open taken from Isola et al. 2017."""

from itertools import pairwise

import torch
from torch import Tensor, nn

DROPOUT_LEVELS = 3
# Scaled by a clip of SUV 100, tissue lies near 0.01, where Pix2Pix's first weights and learning rate expect a contrast
# near 1. So the networks work on values this much larger, or the signal would drown in batch normalisation's epsilon.
GAIN = 100.0


def _widths(width: int, levels: int) -> list[int]:
    return [width * min(2**level, 8) for level in range(levels)]


def _initialise(module: nn.Module) -> None:
    if isinstance(module, nn.Conv2d | nn.ConvTranspose2d | nn.BatchNorm2d):
        nn.init.normal_(module.weight, float(isinstance(module, nn.BatchNorm2d)), 0.02)
        if module.bias is not None:
            nn.init.zeros_(module.bias)


def _down(maps_in: int, maps_out: int, stride: int = 2, normalised: bool = True) -> nn.Sequential:
    convolution = nn.Conv2d(maps_in, maps_out, 4, stride, padding=1, bias=not normalised)
    return nn.Sequential(nn.LeakyReLU(0.2), convolution, *([nn.BatchNorm2d(maps_out)] if normalised else []))


def _up(maps_in: int, maps_out: int, *after: nn.Module, bias: bool = False) -> nn.Sequential:
    return nn.Sequential(nn.ReLU(), nn.ConvTranspose2d(maps_in, maps_out, 4, 2, padding=1, bias=bias), *after)


class Generator(nn.Module):
    """A 2D U-Net. Eight levels take a slice of 256 x 256 down to one pixel."""

    def __init__(self, width: int, levels: int) -> None:
        super().__init__()
        widths = _widths(width, levels)
        self.encode = nn.ModuleList([nn.Conv2d(1, width, 4, 2, padding=1)])
        for level, (fine, coarse) in enumerate(pairwise(widths), 2):
            self.encode.append(_down(fine, coarse, normalised=level < levels))
        self.decode = nn.ModuleList()
        for index, (coarse, fine) in enumerate(pairwise(reversed(widths))):
            dropout = [nn.Dropout(0.5)] if index < DROPOUT_LEVELS else []
            self.decode.append(_up(coarse * (2 if index else 1), fine, nn.BatchNorm2d(fine), *dropout))
        self.last = _up(2 * width, 1, bias=True)
        self.apply(_initialise)

    def forward(self, slices: Tensor) -> Tensor:
        maps, skips = slices * GAIN, []
        for encode in self.encode:
            maps = encode(maps)
            skips.append(maps)
        for decode, skip in zip(self.decode, reversed(skips[:-1]), strict=True):
            maps = torch.cat([skip, decode(maps)], 1)
        return (self.last(maps).float() / GAIN).tanh()


class PatchGAN(nn.Module):
    """Three strided layers and two plain ones: 30 x 30 logits for a pair of 256 x 256 slices."""

    def __init__(self, width: int) -> None:
        super().__init__()
        a, b, c, d = _widths(width, 4)
        self.layers = nn.Sequential(
            nn.Conv2d(2, a, 4, 2, padding=1), _down(a, b), _down(b, c), _down(c, d, 1), _down(d, 1, 1, normalised=False)
        )
        self.apply(_initialise)

    def forward(self, nac: Tensor, corrected: Tensor) -> Tensor:
        return self.layers(torch.cat([nac, corrected], 1) * GAIN)
