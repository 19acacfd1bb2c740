"""What an attenuation map means for the lines through it."""

import numpy as np

from petac_imaging.body import body_mask, without_table
from petac_imaging.physics.attenuation import hu_to_mu
from petac_imaging.physics.projector import Projector, projector
from petac_imaging.resample import resample
from petac_imaging.volume import Array, Grid, Unit, Volume, mapped


def projection_grid(grid: Grid, voxel_mm: float) -> Grid:
    """Upright square slices whose inscribed circle holds what a scanner's field of view on this grid can."""
    upright = grid.upright().with_spacing((voxel_mm, voxel_mm, voxel_mm))
    slices, rows, columns = upright.shape
    size = int(np.ceil(max(max(rows, columns) + 2, 0.8 * np.hypot(rows, columns))))
    return upright.centred((slices, size, size), upright.spacing_mm)


def attenuation(ct: Volume, grid: Grid) -> Volume:
    return resample(mapped(ct, hu_to_mu, Unit.MU_PER_CM), grid)


def mean_survival(system: Projector, mu_per_cm: Array) -> Array:
    """For each voxel, the share of its photon pairs that leave the body."""
    return system.image(system.mean_over_lines(np.exp(-system.line_integrals(system.columns(mu_per_cm)))))


def correction_factor_error(ct: Volume, true_ct: Volume) -> float:
    """The relative error of the attenuation correction factors, which shows as about the same error in SUV.

    exp(line integral of `ct`'s attenuation less the true patient's, without the table), averaged over in-plane lines
    weighted by their length in the body, less one.
    """
    grid = projection_grid(true_ct.grid, 5.0)
    system = projector(grid.shape[2], 5.0)
    difference = attenuation(ct, grid).array - attenuation(without_table(true_ct), grid).array
    body = resample(true_ct.with_array(body_mask(true_ct), Unit.PROPORTIONAL), grid)
    length = system.line_integrals(system.columns(body.array))
    return float(np.average(np.exp(system.line_integrals(system.columns(difference))), weights=length) - 1)
