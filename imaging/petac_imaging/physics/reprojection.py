"""Correcting a reconstructed image with an attenuation map, without the scanner's raw data."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from petac_imaging.body import TISSUE_ABOVE_HU, patient_mask
from petac_imaging.physics.attenuation import attenuation, projection_grid
from petac_imaging.physics.projector import by_slices, osem, projector
from petac_imaging.physics.table import Table, table_attenuation
from petac_imaging.resample import resample, scaled, smooth
from petac_imaging.volume import Array, Unit, Volume

VOXEL_MM = 5.0
ROUNDS = 4
ITERATIONS = 3
HALO_MM = 25.0


def correct_by_physics(nac: Volume, ct: Volume, prone: bool = False) -> Volume:
    """The activity that would give this NAC through the patient in `ct` on a usual table, without time of flight.

    It starts from the NAC over the mean survival, and repeatedly multiplies by the smoothed ratio of the measured NAC
    to the one that the estimate gives. The result is a smooth factor on the measured image, on that image's grid.
    """
    whole = projection_grid(nac.grid, VOXEL_MM)
    everywhere, hu = projector(whole.shape[2], VOXEL_MM), resample(ct, whole)
    rows, columns = _around_tissue(hu)
    system = everywhere.within(rows, columns)
    grid = whole.box((0, rows.start, columns.start), (whole.shape[0], len(system.field), len(system.field.T)))
    # Support from the outline: a threshold on attenuation would leave holes in thin lung.
    body = np.zeros(whole.shape, bool)
    body[:, rows, columns] = patient_mask(Volume(hu.array[:, rows, columns], grid, hu.unit))
    mu = attenuation(ct, whole).array + table_attenuation(body, VOXEL_MM, Table(), prone)
    survival = by_slices(lambda where: np.exp(-everywhere.line_integrals(everywhere.columns(mu[where]))), len(mu))
    measured = np.maximum(resample(nac, whole).array, 0)
    floor = 0.01 * measured.mean() + 1e-30
    measured = measured[:, rows, columns]
    target = smooth(measured, 12.0, grid.spacing_mm) + floor
    support = ndimage.binary_dilation(body[:, rows, columns])
    factor = support / np.maximum(system.image(system.mean_over_lines(survival)), 1e-3)

    def uncorrected(where: slice) -> Array:
        sinogram = system.project(system.columns(measured[where] * factor[where])) * survival[..., where]
        return osem(system, sinogram, ITERATIONS)

    for _ in range(ROUNDS):
        simulated = system.image(by_slices(uncorrected, len(mu)))
        factor *= (target / (smooth(simulated, 12.0, grid.spacing_mm) + floor)).clip(0.2, 5) ** 0.6
    return scaled(nac, Volume(factor, grid, Unit.PROPORTIONAL))


def _around_tissue(ct: Volume) -> list[slice]:
    """The rows and the columns of the body, and of the halo that reconstruction puts around it."""
    footprint, margin = ct.array.max(axis=0) > TISSUE_ABOVE_HU, round(HALO_MM / VOXEL_MM)
    lines = footprint.any(axis=1), footprint.any(axis=0)
    return [slice(max(line.argmax() - margin, 0), len(line) - line[::-1].argmax() + margin) for line in lines]


def reconstruction(activity: Volume, true_ct: Volume) -> Callable[[Volume], Volume]:
    """Project `activity` through `true_ct`, without noise or scatter. Return what reconstructs it with a given CT."""
    grid = projection_grid(activity.grid, VOXEL_MM)
    system = projector(grid.shape[2], VOXEL_MM)

    def survival(ct: Volume) -> Array:
        return np.exp(-system.line_integrals(system.columns(attenuation(ct, grid).array)))

    true = survival(true_ct)
    sinogram = system.project(system.columns(np.maximum(resample(activity, grid).array, 0))) * true

    def corrected_with(ct: Volume) -> Volume:
        image = system.image(osem(system, sinogram, ITERATIONS, survival=true if ct is true_ct else survival(ct)))
        return resample(Volume(image, grid, activity.unit), activity.grid)

    return corrected_with
