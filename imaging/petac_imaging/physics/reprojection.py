"""Correcting a reconstructed image with an attenuation map, without the scanner's raw data."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import ndimage

from petac_imaging.body import patient_mask
from petac_imaging.physics.factors import attenuation, mean_survival, projection_grid
from petac_imaging.physics.projector import Projector, projector
from petac_imaging.physics.reconstruction import osem
from petac_imaging.physics.table import Table, table_attenuation
from petac_imaging.resample import resample, scaled, smooth
from petac_imaging.volume import Array, Unit, Volume

VOXEL_MM = 5.0
ROUNDS = 4
ITERATIONS = 3
SLICES_AT_ONCE = 48


def correct_by_physics(nac: Volume, ct: Volume, prone: bool = False) -> Volume:
    """The activity that would give this NAC through the patient in `ct` on a usual table, without time of flight.

    It starts from the NAC over the mean survival, and repeatedly multiplies by the smoothed ratio of the measured NAC
    to the one that the estimate gives. The result is a smooth factor on the measured image, on that image's grid.
    """
    grid = projection_grid(nac.grid, VOXEL_MM)
    system = projector(grid.shape[2], VOXEL_MM)
    # Support from the outline: a threshold on attenuation would leave holes in thin lung.
    body = patient_mask(resample(ct, grid))
    mu = attenuation(ct, grid).array + table_attenuation(body, VOXEL_MM, Table(), prone)
    survival = np.exp(-system.line_integrals(system.columns(mu)))
    measured = np.maximum(resample(nac, grid).array, 0)
    floor = 0.01 * measured.mean() + 1e-30
    target = smooth(measured, 12.0, grid.spacing_mm) + floor
    support = ndimage.binary_dilation(body)
    factor = support / np.maximum(mean_survival(system, mu), 1e-3)
    for _ in range(ROUNDS):
        simulated = _uncorrected(system, measured * factor, survival)
        factor *= (target / (smooth(simulated, 12.0, grid.spacing_mm) + floor)).clip(0.2, 5) ** 0.6
    return scaled(nac, Volume(factor, grid, Unit.PROPORTIONAL))


def _uncorrected(system: Projector, activity: Array, survival: Array) -> Array:
    """Slices do not depend on each other, so each core takes a few at a time, which fit its cache."""

    def part(first: int) -> Array:
        where = slice(first, first + SLICES_AT_ONCE)
        sinogram = system.project(system.columns(activity[where])) * survival[..., where]
        return system.image(osem(system, sinogram, ITERATIONS))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return np.concatenate(list(pool.map(part, range(0, len(activity), SLICES_AT_ONCE))))


def reconstruct_with(activity: Volume, true_ct: Volume, ct: Volume) -> Volume:
    """Project `activity` through `true_ct`, without noise or scatter, and reconstruct it corrected with `ct`."""
    grid = projection_grid(activity.grid, VOXEL_MM)
    system = projector(grid.shape[2], VOXEL_MM)
    true, assumed = (np.exp(-system.line_integrals(system.columns(attenuation(c, grid).array))) for c in (true_ct, ct))
    sinogram = system.project(system.columns(np.maximum(resample(activity, grid).array, 0))) * true
    image = system.image(osem(system, sinogram, ITERATIONS, survival=assumed))
    return resample(Volume(image, grid, activity.unit), activity.grid)
