"""Volumes to and from SimpleITK, which has the same patient coordinates (LPS) and lists its axes in reverse."""

import numpy as np
import SimpleITK as sitk

from petac_imaging.limits import check_extent, check_shape
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Grid, Unit, Volume, triple

_LABEL = "The SimpleITK image"


def to_sitk(volume: Volume) -> sitk.Image:
    """Return a copy of a volume as an image of 32-bit floats, in the same place."""
    image, grid = sitk.GetImageFromArray(np.asarray(volume.array, np.float32)), volume.grid
    image.SetSpacing(grid.spacing_mm[::-1])
    image.SetOrigin(grid.origin_mm)
    image.SetDirection(np.transpose(grid.axes[::-1]).ravel().tolist())
    return image


def from_sitk(image: sitk.Image, unit: Unit) -> Volume:
    """Return a copy of an image as a volume, whose values are taken to be in `unit`."""
    values = sitk.GetArrayViewFromImage(image)
    if image.GetDimension() != 3 or values.ndim != 3 or values.dtype.kind not in "iuf":
        raise Refusal("not_a_volume", f"{_LABEL} is no 3D volume of real numbers. Give one static scan.")
    axes = np.reshape(image.GetDirection(), (3, 3)).T[::-1]
    if not np.abs(axes @ axes.T - np.eye(3)).max() < 1e-3:
        raise Refusal("sheared_series", f"{_LABEL} has axes that are not at right angles. Resample it.")
    first, second, third = map(triple, axes + 0.0)
    grid = Grid(values.shape, triple(image.GetSpacing()[::-1]), triple(image.GetOrigin()), (first, second, third))
    check_shape(grid.shape, _LABEL)
    check_extent(grid, _LABEL)
    return Volume(np.array(values, np.float32), grid, unit)
