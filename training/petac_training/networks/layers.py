"""The parts of the shipped network."""

import torch
from torch import Tensor, nn
from torch.nn import functional

Triple = tuple[int, int, int]
CUBE, FLAT, POINT = (3, 3, 3), (1, 3, 3), (1, 1, 1)


class Convolution(nn.Module):
    """A 3D convolution whose weight is kept as a matrix, which is what the Muon optimiser takes."""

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


def normalised(features: Tensor) -> Tensor:
    """Normalise each voxel over its channels. Unlike a norm over space, this ignores how much air a patch holds."""
    if torch.onnx.is_in_onnx_export():  # OpenVINO would copy the features four times for the two permutations
        centred = features - features.mean(1, keepdim=True)
        return centred / (centred.square().mean(1, keepdim=True) + 1e-5).sqrt()
    return functional.layer_norm(features.permute(0, 2, 3, 4, 1), (int(features.shape[1]),)).permute(0, 4, 1, 2, 3)


class Block(nn.Module):
    """A residual block of two convolutions."""

    def __init__(self, width: int, first: Triple = CUBE, second: Triple = FLAT) -> None:
        super().__init__()
        self.first = Convolution(width, width, first, gain=1.4)
        self.second = Convolution(width, width, second, gain=0.2)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.second(functional.silu(self.first(normalised(features))))


class Context(nn.Module):
    """Tells every voxel about the whole patch, from which the scanner's type and scatter can be judged."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, features: Tensor) -> Tensor:
        summary = self.second(functional.silu(self.first(normalised(features).mean(dim=(2, 3, 4)))))
        return features + summary[..., None, None, None]


class Level(nn.Module):
    """One level of a U-Net: down by `step`, through `inner`, and back up onto the features that came in."""

    def __init__(self, outer: int, width: int, step: Triple, *inner: nn.Module) -> None:
        super().__init__()
        self.step = step
        self.down = Convolution(outer, width, step, strided=True)
        self.inner = nn.Sequential(*inner)
        self.up = Convolution(width, outer, POINT, gain=0.5)

    def forward(self, features: Tensor) -> Tensor:
        return self.joined(features, self.below(features))

    def below(self, features: Tensor) -> Tensor:
        """Return the features of the coarser level."""
        return self.inner(self.down(features))

    def joined(self, features: Tensor, below: Tensor) -> Tensor:
        """Add the coarser level's features to the finer ones."""
        return features + functional.interpolate(self.up(normalised(below)), scale_factor=self.step)


def folded(voxels: Tensor) -> Tensor:
    """Turn each cube of eight voxels of one channel into eight channels at half the resolution."""
    _, _, slices, rows, columns = voxels.shape
    planes = functional.pixel_unshuffle(voxels.reshape(-1, 2, rows, columns), 2)
    return planes.reshape(-1, slices // 2, 8, rows // 2, columns // 2).transpose(1, 2)


def unfolded(voxels: Tensor) -> Tensor:
    """Undo `folded`."""
    _, _, slices, rows, columns = voxels.shape
    planes = functional.pixel_shuffle(voxels.transpose(1, 2).reshape(-1, 8, rows, columns), 2)
    return planes.reshape(-1, 1, 2 * slices, 2 * rows, 2 * columns)
