"""Where the patient is in a CT."""

import numpy as np
from scipy import ndimage

from petac_imaging.volume import AIR_HU, Grid, Mask, Volume

TISSUE_ABOVE_HU = -400.0
LUNG_BELOW_HU = -500.0


def in_plane(grid: Grid) -> Mask:
    """The four neighbours of a voxel in its transverse slice."""
    axial = int(np.abs(np.asarray(grid.axes)[:, 2]).argmax())
    return np.expand_dims(ndimage.generate_binary_structure(2, 1), axial)


def filled(mask: Mask, neighbours: Mask) -> Mask:
    """With the holes of each slice closed. Labelling the outside is many times faster than `binary_fill_holes`."""
    margin = [(size // 2, size // 2) for size in neighbours.shape]
    structure = np.pad(neighbours, [(1 - before, 1 - after) for before, after in margin])
    labels, _ = ndimage.label(np.pad(~mask, margin, constant_values=True), structure)
    corners = labels[tuple(slice(0, 1) if before else slice(None) for before, _ in margin)]
    return (labels != corners)[tuple(slice(before, -after or None) for before, after in margin)]


def body_mask(ct: Volume) -> Mask:
    """Above -400 HU, opened by two voxels and filled, slice by slice. Meant for a CT on a PET's grid."""
    neighbours = in_plane(ct.grid)
    return filled(ndimage.binary_opening(ct.array > TISSUE_ABOVE_HU, neighbours, iterations=2), neighbours)


def patient_mask(ct: Volume) -> Mask:
    """Like `body_mask`, but it keeps a thin chest wall, and with it the lung behind."""
    neighbours, tissue = in_plane(ct.grid), ct.array > TISSUE_ABOVE_HU
    steps = max(round(9 / ct.grid.upright().spacing_mm[2]), 1)
    thick = ndimage.binary_opening(tissue, neighbours, iterations=steps)
    thin = ndimage.binary_opening(tissue, neighbours, iterations=(steps + 1) // 2)
    return filled(
        ndimage.binary_dilation(ndimage.binary_propagation(thick, neighbours, thin), neighbours, 3, tissue), neighbours
    )


def without_table(ct: Volume) -> Volume:
    """Air everywhere but in the body and the partly filled voxels along its skin."""
    keep = ndimage.binary_dilation(patient_mask(ct), in_plane(ct.grid))
    return ct.with_array(np.where(keep, ct.array, AIR_HU))
