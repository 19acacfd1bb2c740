"""Attenuation at 511 keV: from HU and back (Carney et al. 2006), and what it does to the lines through a body."""

import numpy as np
from numpy.typing import ArrayLike

from petac_imaging.physics.projector import Projector
from petac_imaging.resample import resample
from petac_imaging.volume import Array, Grid, Unit, Volume, mapped

WATER_MU_PER_CM = 0.096
_SOFT_SLOPE = WATER_MU_PER_CM / 1000
# kVp: slope and intercept of the bone segment
_BONE = {
    80: (3.64e-5, 6.26e-2),
    100: (4.43e-5, 5.44e-2),
    110: (4.92e-5, 4.88e-2),
    120: (5.10e-5, 4.71e-2),
    130: (5.51e-5, 4.24e-2),
    140: (5.64e-5, 4.08e-2),
}


def _bone_segment(kvp: float) -> tuple[float, float]:
    return _BONE[min(_BONE, key=lambda listed: abs(listed - kvp))]


def hu_to_mu(hu: ArrayLike, kvp: float = 120) -> Array:
    """Return attenuation in 1/cm. The two segments cross at the paper's break, so the lower one applies everywhere."""
    slope, intercept = _bone_segment(kvp)
    above_air = np.maximum(np.asarray(hu, dtype=np.float32) + 1000, 0)
    return np.minimum(_SOFT_SLOPE * above_air, slope * above_air + intercept)


def mu_to_hu(mu_per_cm: ArrayLike, kvp: float = 120) -> Array:
    """Return the HU at this tube voltage for attenuation in 1/cm."""
    slope, intercept = _bone_segment(kvp)
    mu = np.maximum(np.asarray(mu_per_cm, dtype=np.float32), 0)
    return np.maximum(mu / _SOFT_SLOPE, (mu - intercept) / slope) - 1000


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
