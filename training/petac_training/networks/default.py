"""The shipped network: a residual 3D U-Net that works at twice the voxel size and sees whole slices."""

import torch
from torch import Tensor, nn
from torch.nn import functional

Triple = tuple[int, int, int]
CUBE, FLAT, POINT = (3, 3, 3), (1, 3, 3), (1, 1, 1)


class Convolution(nn.Module):
    """Its weight is kept as a matrix, which is what the Muon optimiser takes."""

    def __init__(self, inputs: int, outputs: int, kernel: Triple, strided: bool = False, gain: float = 1.0) -> None:
        super().__init__()
        self.shape = (outputs, *kernel, inputs)
        self.stride = kernel if strided else POINT
        self.padding = 0 if strided else tuple(size // 2 for size in kernel)
        fan_in = inputs * kernel[0] * kernel[1] * kernel[2]
        self.weight = nn.Parameter(torch.randn(outputs, fan_in) * gain / fan_in**0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, features: Tensor) -> Tensor:
        weight = self.weight.view(self.shape).permute(0, 4, 1, 2, 3)
        return functional.conv3d(features, weight, self.bias, self.stride, self.padding)


def _normalised(features: Tensor) -> Tensor:
    """Over each voxel's channels. Unlike a norm over space, it does not depend on how much air a patch holds."""
    return functional.layer_norm(features.permute(0, 2, 3, 4, 1), (int(features.shape[1]),)).permute(0, 4, 1, 2, 3)


class Block(nn.Module):
    def __init__(self, width: int, first: Triple = CUBE, second: Triple = FLAT) -> None:
        super().__init__()
        self.first = Convolution(width, width, first, gain=1.4)
        self.second = Convolution(width, width, second, gain=0.2)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.second(functional.silu(self.first(_normalised(features))))


class Context(nn.Module):
    """Tells every voxel about the whole patch, from which the scanner's type and scatter can be judged."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, features: Tensor) -> Tensor:
        summary = self.second(functional.silu(self.first(_normalised(features).mean(dim=(2, 3, 4)))))
        return features + summary[..., None, None, None]


class Level(nn.Module):
    """Down by `step`, through `inner`, and back up onto the features that came in."""

    def __init__(self, outer: int, width: int, step: Triple, *inner: nn.Module) -> None:
        super().__init__()
        self.step = step
        self.down = Convolution(outer, width, step, strided=True)
        self.inner = nn.Sequential(*inner)
        self.up = Convolution(width, outer, POINT, gain=0.5)

    def forward(self, features: Tensor) -> Tensor:
        return features + functional.interpolate(
            self.up(_normalised(self.inner(self.down(features)))), scale_factor=self.step
        )


class DefaultNetwork(nn.Module):
    """NAC in. Out: attenuation relative to water; then, smooth, the log gain and the offset that give the corrected
    PET, the expected errors of both results, and the log odds that the input is corrected already.

    A patch's sides must be multiples of 8, 16 and 16.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        half, quarter, eighth = 2 * width, 3 * width, 4 * width
        self.stem = Convolution(2, width, (2, 2, 2), strided=True, gain=1.5)
        deepest = Level(quarter, eighth, (1, 2, 2), Block(eighth, FLAT), Context(eighth), Block(eighth, FLAT))
        deep = Level(half, quarter, (2, 2, 2), Block(quarter), deepest, Block(quarter))
        middle = Level(width, half, (2, 2, 2), Block(half), deep, Block(half), Block(half, FLAT))
        self.trunk = nn.Sequential(Block(width), middle, Block(width), Block(width, FLAT))
        self.head = nn.Conv3d(width, 14, 1)  # eight voxels of attenuation, and six smooth channels
        nn.init.normal_(self.head.weight, std=0.01)

    def forward(self, nac: Tensor) -> Tensor:
        # The patch's own level makes the answer independent of what else the scan covers, and of how much air.
        nac = nac.clamp(min=0)
        level = (_mean(nac) / (_mean(nac.sqrt()) + 1e-4)) ** 2 + 0.02
        relative = nac / level
        features = torch.cat([(relative + 0.05).log(), relative / (1 + relative / 6) - 0.5], dim=1)
        features = self.trunk(self.stem(features.contiguous(memory_format=torch.channels_last_3d)))
        raw = self.head(_normalised(features)).float()
        log_gain, log_ratio, fill, errors, logit = raw[:, 8:].split([1, 1, 1, 2, 1], dim=1)
        # The gain acts on fine detail alone and the ratio on the rest, which is far easier to learn than a gain and an
        # offset that must nearly cancel. `fill` is for where reconstruction without attenuation has left nothing.
        log_gain = log_gain + 1.5
        offset = functional.avg_pool3d(nac, 2) * ((log_ratio + 1).exp() - log_gain.exp())
        offset = offset + 2 * level * functional.softplus(2 * fill - 1)
        coarse = torch.cat([log_gain, offset, functional.softplus(errors - 2), 2 * logit - 3], dim=1)
        smooth = functional.interpolate(coarse, scale_factor=2.0, mode="trilinear")
        return torch.cat([_unfolded(raw[:, :8]), smooth], dim=1)


def _mean(patches: Tensor) -> Tensor:
    """Axis by axis: onnxruntime loses two digits when it adds up a whole patch at once."""
    return patches.mean(4, keepdim=True).mean(3, keepdim=True).mean(2, keepdim=True)


def _unfolded(voxels: Tensor) -> Tensor:
    """Eight channels become the eight voxels of one channel at twice the resolution."""
    _, _, slices, rows, columns = voxels.shape
    planes = functional.pixel_shuffle(voxels.transpose(1, 2).reshape(-1, 8, rows, columns), 2)
    return planes.reshape(-1, 1, 2 * slices, 2 * rows, 2 * columns)
