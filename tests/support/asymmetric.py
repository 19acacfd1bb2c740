"""A phantom that no flip or swap of axes maps onto itself, as a scanner would store it in each patient position."""

import numpy as np

from petac_imaging.dicom.writing.phantom import write_phantom_series
from petac_imaging.resample import resample
from petac_imaging.volume import Grid, Unit, Volume

MIDDLE_MM = np.array([12.0, -150.0, -700.0])
# From the middle: towards the patient's left, front and head.
CAVITY_MM = np.array([60.0, -30.0, 20.0])
# The directions of a row and of a column, with the table at the bottom of the image, and that of the slices.
STORED = {
    "HFS": ((1, 0, 0), (0, 1, 0), (0, 0, 1)),
    "FFS": ((-1, 0, 0), (0, 1, 0), (0, 0, -1)),
    "HFP": ((-1, 0, 0), (0, -1, 0), (0, 0, 1)),
    "FFP": ((1, 0, 0), (0, -1, 0), (0, 0, -1)),
}
# Where one who stands at the foot of the table sees the cavity: to the right, down, and out of the gantry.
SEEN_MM = {"HFS": (60, -30, -20), "FFS": (-60, -30, 20), "HFP": (-60, 30, -20), "FFP": (60, 30, 20)}


def grid_around(middle_mm, shape, spacing_mm, position="HFS"):
    return Grid((1, 1, 1), spacing_mm, tuple(middle_mm), STORED[position][::-1]).centred(shape, spacing_mm)


def asymmetric_nac(position="HFS"):
    """A block of 240 x 160 mm that runs through the whole scan, with a cubic cavity of 40 mm."""
    grid = grid_around(MIDDLE_MM, (10, 36, 48), (10.0, 10.0, 10.0))
    from_middle = grid.position_mm(np.moveaxis(np.indices(grid.shape), 0, -1)) - MIDDLE_MM
    solid = (np.abs(from_middle) < (120, 80, 100)).all(-1) & ~(np.abs(from_middle - CAVITY_MM) < 20).all(-1)
    nac = Volume(1000 * solid.astype(np.float32), grid, Unit.PROPORTIONAL)
    return resample(nac, grid_around(MIDDLE_MM, grid.shape, grid.spacing_mm, position))


def write_asymmetric_nac(folder, position="HFS", **attributes):
    write_phantom_series(asymmetric_nac(position), folder, attributes={"PatientPosition": position} | attributes)
    return folder


def cavity_and_table(mu, points_mm):
    """The middle of the cavity, and that of all that lies clear of the block. Points are from the block's middle."""
    cavity = (np.abs(points_mm) < (100, 65, 48)).all(-1) * (0.09 - mu).clip(0)
    table = (np.abs(points_mm[..., 1]) > 95) * (mu > 1e-4) * mu
    return [np.average(points_mm.reshape(-1, 3), 0, w.ravel()) if w.any() else None for w in (cavity, table)]
