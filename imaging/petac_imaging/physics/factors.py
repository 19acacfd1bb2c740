"""What an attenuation map means for the lines through it."""

import numpy as np

from petac_imaging.physics.attenuation import hu_to_mu
from petac_imaging.physics.projector import Projector
from petac_imaging.resample import resample
from petac_imaging.volume import Array, Grid, Unit, Volume, mapped


def projection_grid(grid: Grid, voxel_mm: float) -> Grid:
    """Return upright square slices whose inscribed circle holds a scanner's field of view on this grid."""
    upright = grid.upright().with_spacing((voxel_mm, voxel_mm, voxel_mm))
    slices, rows, columns = upright.shape
    size = int(np.ceil(max(max(rows, columns) + 2, 0.8 * np.hypot(rows, columns))))
    return upright.centred((slices, size, size), upright.spacing_mm)


def attenuation(ct: Volume, grid: Grid) -> Volume:
    """Return a CT's attenuation in 1/cm on another grid."""
    return resample(mapped(ct, hu_to_mu, Unit.MU_PER_CM), grid)


def mean_survival(system: Projector, mu_per_cm: Array) -> Array:
    """Return, for each voxel, the share of its photon pairs that leave the body."""
    return system.image(system.mean_over_lines(np.exp(-system.line_integrals(system.columns(mu_per_cm)))))
