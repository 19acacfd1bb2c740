"""The formula that keeps a lesion. Training and serving both call it.

    corrected PET = NAC x gain + blur(estimate - NAC x gain)

A small source is dimmed by the mean survival of its photon pairs, so `gain` is one over that, through the synthetic CT
and the table. `estimate` is the model's own corrected PET. A model may take a bright spot for gas or lung and cancel
it, and so only the blur of its departure from the physics is used.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from petac_imaging.physics.attenuation import WATER_MU_PER_CM, mean_survival
from petac_imaging.physics.projector import projector
from petac_imaging.physics.table import MeasuredTable, Table, table_attenuation
from petac_imaging.resample import FWHM_PER_SIGMA
from petac_imaging.volume import Array, Triple

VOXEL_MM = 10.0  # of the gain and of the blurred part
# An estimate that leaves out a lesion of 13 mm FWHM takes 13 % off its height. A wider blur leaks more into the lungs.
# One that stops at the synthetic CT's edges leaks less, but took up to 68 % off simulated lesions beside those edges.
BLUR_FWHM_MM = 22.0
ANGLES = 32
MAX_GAIN = 1000.0  # the middle of a body 70 cm thick


def physical_gain(mu_per_cm: Array, table: Table | MeasuredTable, prone: bool = False) -> Array:
    """Return one over the mean survival through a patient and a table, for upright slices with pixels of `VOXEL_MM`."""
    _, rows, columns = mu_per_cm.shape
    size = int(np.hypot(rows, columns)) + 4  # the projector's circle holds the corners
    top, left = (size - rows) // 2, (size - columns) // 2
    mu = np.pad(mu_per_cm, [(0, 0), (top, size - rows - top), (left, size - columns - left)])
    mu += table_attenuation(mu > WATER_MU_PER_CM / 2, VOXEL_MM, table, prone)
    survival = mean_survival(projector(size, VOXEL_MM, ANGLES, 1), mu)
    return np.reciprocal(survival[:, top : top + rows, left : left + columns].clip(min=1 / MAX_GAIN))


def smooth_part(
    estimate: Any, nac: Any, gain: Any, spacing_mm: Triple, convert: Callable[[Array], Any] = np.asarray
) -> Any:
    """Return what is added to the NAC times the gain, at `VOXEL_MM`. The arguments are as for `blurred`."""
    return blurred(estimate.clip(min=0) - nac.clip(min=0) * gain, spacing_mm, convert)


def blurred(values: Any, spacing_mm: Triple, convert: Callable[[Array], Any] = np.asarray) -> Any:
    """Blur the last three axes onto voxels of `VOXEL_MM` with the same centre, as `Grid.with_spacing` lays them.

    `values` is a numpy array or a torch tensor, and `convert` turns a numpy matrix into the same kind.
    """
    z, y, x = (convert(_blur_matrix(int(count), mm)) for count, mm in zip(values.shape[-3:], spacing_mm, strict=True))
    planes = y @ (values @ x.T)
    return (z @ planes.reshape(*planes.shape[:-2], -1)).reshape(*planes.shape[:-3], len(z), len(y), len(x))


@lru_cache(maxsize=32)
def _blur_matrix(count: int, voxel_mm: float) -> Array:
    coarse = max(int(np.ceil(count * voxel_mm / VOXEL_MM - 1e-3)), 1)
    new_mm = (np.arange(coarse) - (coarse - 1) / 2) * VOXEL_MM
    old_mm = (np.arange(count) - (count - 1) / 2) * voxel_mm
    apart_mm = new_mm[:, None] - old_mm
    weights = np.exp(-0.5 * (apart_mm * FWHM_PER_SIGMA / BLUR_FWHM_MM) ** 2)
    weights[weights < 1e-6] = 0  # denormal numbers would slow the product down
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
