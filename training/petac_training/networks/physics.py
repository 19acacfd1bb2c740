"""Projection inside a network. Attenuation acts along whole lines, which convolutions learn slowly."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import toeplitz
from torch import Tensor

from petac_imaging.physics.attenuation import WATER_MU_PER_CM
from petac_imaging.physics.projector import projector
from petac_imaging.volume import Array

PIXEL_CM = 2.0
ANGLES = 16
FEATURES = 6


class Lines(NamedTuple):
    """Dense matrices between a slice's pixels and the lines through them."""

    project: Array  # pixels to line integrals over centimetres
    mean: Array  # lines to each pixel's mean over its lines
    invert: Array  # lines to pixels, by filtered back-projection


@cache
def _lines(rows: int, columns: int) -> Lines:
    size = 2 * int(np.hypot(rows, columns) / 2) + 2
    system = projector(size, 10 * PIXEL_CM, ANGLES, 1)
    inside = np.pad(np.ones((rows, columns), bool), [((size - rows) // 2,) * 2, ((size - columns) // 2,) * 2])
    project = system.subsets[0].toarray()[:, inside[system.field]]
    offsets = np.arange(-1, system.subset_shape[1] + 1)
    ramp = np.where(offsets == 0, 0.25, -(offsets % 2) / (np.pi * np.maximum(np.abs(offsets), 1)) ** 2)
    ramp = toeplitz(np.convolve(ramp, [0.25, 0.5, 0.25], "valid")) * np.pi / PIXEL_CM
    mean = project / project.sum(axis=0)
    invert = (ramp @ mean.reshape(ANGLES, len(ramp), -1)).reshape(mean.shape)
    used = project.any(axis=1)
    return Lines(*(np.ascontiguousarray(one, np.float32) for one in (project[used].T, mean[used], invert[used])))


def _times(values: Tensor, like: Tensor, name: str) -> Tensor:
    matrix = getattr(_lines(int(like.shape[-2]), int(like.shape[-1])), name)
    return values @ torch.from_numpy(matrix).to(values.device)


def paths(relative_mu: Tensor) -> Tensor:
    """Return the line integrals of attenuation in each slice, for pixels of `PIXEL_CM`."""
    return _times(relative_mu.flatten(-2), relative_mu, "project") * WATER_MU_PER_CM


def physics_features(relative_mu: Tensor, nac: Tensor) -> Tensor:
    """Return what this attenuation means for this NAC, as channels. The first is the log gain of a point source.

    The others are the spread of the paths, the gain of the counts on a pixel's lines, those counts (which set how much
    an error in attenuation changes the image), and the image that reprojection would give, twice.
    """
    with torch.autocast(nac.device.type, enabled=False):
        path = paths(relative_mu).clamp(max=8)
        counts = _times(nac.flatten(-2), nac, "project") / 20
        corrected = counts * path.exp()
        means = _times(torch.cat([(-path).exp(), path, corrected, counts], dim=1), nac, "mean")
        survival, mean_path, mean_corrected, mean_counts = means.split(1, dim=1)
        log_gain, log_counts = -survival.log(), (mean_counts + 0.02).log()
        image = 20 * _times(corrected, nac, "invert")
        features = [log_gain, 3 * (mean_path - log_gain), (mean_corrected + 0.02).log() - log_counts - log_gain]
        features += [log_counts, _softened(image * survival), _softened(image / 4)]
        return torch.cat(features, dim=1).reshape(-1, FEATURES, *nac.shape[2:])


def _softened(values: Tensor) -> Tensor:
    return values / (1 + values.abs() / 4)
