"""From planar contours in patient space to a mask."""

from collections.abc import Sequence

import numpy as np
from matplotlib.path import Path as Polygon

from petac_imaging.refusal import Refusal
from petac_imaging.volume import Grid, Mask

SAME_PLANE_MM = 0.05


def rasterise(contours_mm: Sequence[np.ndarray], grid: Grid) -> Mask:
    """The voxels whose centres lie inside. A contour within another is a hole.

    The contours may be drawn on the slices of a CT, so each slice of the grid takes the nearest plane of contours.
    """
    contours = [grid.index(points) for points in contours_mm]
    if max(np.ptp(points[:, 0]) for points in contours) > 0.5:
        raise Refusal(
            "oblique_contours", "Its contours do not lie in the PET's slices. Draw them on transverse slices."
        )
    levels = np.array([points[:, 0].mean() for points in contours])
    same = SAME_PLANE_MM / grid.spacing_mm[0]
    steps = np.diff(np.sort(levels))
    # A gap of over 7 mm lies between two parts, not between two slices.
    steps = steps[(steps > same) & (steps < 7 / grid.spacing_mm[0])]
    reach = (steps.min() if steps.size else 1.0) / 2 + same
    mask = np.zeros(grid.shape, bool)
    for index in range(grid.shape[0]):
        nearest = levels[np.abs(levels - index).argmin()]
        if abs(nearest - index) <= reach:
            for in_plane in np.flatnonzero(np.abs(levels - nearest) <= same):
                _toggle(mask[index], contours[in_plane][:, 1:])
    centre = np.rint(np.concatenate(contours).mean(axis=0)).astype(int)
    if not mask.any() and ((centre >= 0) & (centre < grid.shape)).all():
        mask[tuple(centre)] = True  # smaller than a voxel
    return mask


def _toggle(plane: Mask, points: np.ndarray) -> None:
    start = np.ceil(points.min(axis=0)).clip(0, plane.shape).astype(int)
    stop = (np.floor(points.max(axis=0)) + 1).clip(start, plane.shape).astype(int)
    centres = np.argwhere(np.ones(stop - start, bool)) + start
    inside = centres[Polygon(points).contains_points(centres)]
    plane[tuple(inside.T)] ^= True
