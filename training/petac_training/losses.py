"""The papers' loss terms, in float32 whatever the networks compute in."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits


def cross_entropy(logits: Tensor, real: bool) -> Tensor:
    """Return Dong's SCE or Ma's BCE: the mean over a discriminator's responses."""
    return binary_cross_entropy_with_logits(logits.float(), torch.full_like(logits, real, dtype=torch.float32))


def absolute_error(image: Tensor, target: Tensor, seen: Tensor) -> Tensor:
    """Return the mean absolute error over the voxels where `seen` is 1."""
    return ((image.float() - target).abs() * seen).sum() / seen.sum().clamp(min=1)


def gradient_magnitude_distance(image: Tensor, target: Tensor, seen: Tensor) -> Tensor:
    """Return Dong's equation 3, summed over the pairs of neighbours that were both seen, per seen voxel."""
    image, total = image.float(), image.new_zeros((), dtype=torch.float32)
    for axis in (2, 3, 4):
        pairs = seen.shape[axis] - 1
        both = seen.narrow(axis, 0, pairs) * seen.narrow(axis, 1, pairs)
        total = total + ((image.diff(dim=axis).abs() - target.diff(dim=axis).abs()).square() * both).sum()
    return total / seen.sum().clamp(min=1)
