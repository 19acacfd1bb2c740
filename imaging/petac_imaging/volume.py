"""A 3D array with its place in the patient and its unit."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float32]
Mask = NDArray[np.bool_]
Triple = tuple[float, float, float]
Box = tuple[slice, slice, slice]

AIR_HU = -1000.0
AXIAL_LPS: tuple[Triple, Triple, Triple] = ((0.0, 0.0, 1.0), (0.0, 1.0, 0.0), (1.0, 0.0, 0.0))


class Unit(StrEnum):
    HU = "HU"
    MU_PER_CM = "1/cm"
    BQ_PER_ML = "Bq/mL"
    SUV_BW = "SUVbw"
    PROPORTIONAL = "proportional"
    LABEL = "label"


def triple(values: ArrayLike) -> Triple:
    a, b, c = np.asarray(values, dtype=float).tolist()
    return a, b, c


@dataclass(frozen=True)
class Grid:
    """Voxel centres in DICOM patient space (LPS, mm).

    `shape`, `spacing_mm` and `axes` are in array order: slice, row, column. `origin_mm` is the (x, y, z) of voxel
    [0, 0, 0], and `axes[i]` the unit (x, y, z) vector along which index i grows. The axes are orthogonal, of either
    handedness.
    """

    shape: tuple[int, int, int]
    spacing_mm: Triple
    origin_mm: Triple = (0.0, 0.0, 0.0)
    axes: tuple[Triple, Triple, Triple] = AXIAL_LPS

    @property
    def voxel_ml(self) -> float:
        return float(np.prod(self.spacing_mm)) / 1000

    @property
    def extent_mm(self) -> Triple:
        return triple(np.multiply(self.shape, self.spacing_mm))

    def position_mm(self, index: ArrayLike) -> NDArray[np.float64]:
        """Patient coordinates of (fractional) array indices, given along the last dimension."""
        return np.asarray(self.origin_mm) + (np.asarray(index) * np.asarray(self.spacing_mm)) @ np.asarray(self.axes)

    def index(self, position_mm: ArrayLike) -> NDArray[np.float64]:
        """The inverse of `position_mm`."""
        offset_mm = np.asarray(position_mm) - np.asarray(self.origin_mm)
        return offset_mm @ np.linalg.inv(np.asarray(self.axes)) / np.asarray(self.spacing_mm)

    def upright(self) -> Self:
        """The same voxels, indexed towards the head, the back and the patient's left, as nearly as the axes allow."""
        cosines = np.asarray(AXIAL_LPS) @ np.asarray(self.axes).T
        first = int(np.abs(cosines[0]).argmax())
        second, third = sorted({0, 1, 2} - {first}, key=lambda axis: -abs(cosines[1, axis]))
        order = [first, second, third]
        signs = np.where(cosines[[0, 1, 2], order] < 0, -1.0, 1.0)
        corner = np.zeros(3)
        corner[order] = np.where(signs < 0, np.asarray(self.shape)[order] - 1, 0)
        a, b, c = (triple(axis) for axis in np.asarray(self.axes)[order] * signs[:, None] + 0.0)
        return replace(
            self,
            shape=(self.shape[first], self.shape[second], self.shape[third]),
            spacing_mm=triple(np.asarray(self.spacing_mm)[order]),
            origin_mm=triple(self.position_mm(corner)),
            axes=(a, b, c),
        )

    def with_spacing(self, spacing_mm: Triple) -> Self:
        """A grid with the same centre and axes that covers this one at another voxel size."""
        counts = np.maximum(np.ceil(np.divide(self.extent_mm, spacing_mm) - 1e-3), 1).astype(int)
        slices, rows, columns = counts.tolist()
        return self.centred((slices, rows, columns), spacing_mm)

    def centred(self, shape: tuple[int, int, int], spacing_mm: Triple) -> Self:
        """A grid of the given shape and voxel size, with the same centre and axes."""
        centre_mm = self.position_mm((np.asarray(self.shape) - 1) / 2)
        half_mm = ((np.asarray(shape) - 1) / 2 * np.asarray(spacing_mm)) @ np.asarray(self.axes)
        return replace(self, shape=shape, spacing_mm=triple(spacing_mm), origin_mm=triple(centre_mm - half_mm))

    def box(self, start: ArrayLike, shape: tuple[int, int, int]) -> Self:
        """The part of this grid that begins at an index. It may reach outside."""
        return replace(self, shape=shape, origin_mm=triple(self.position_mm(start)))


@dataclass(frozen=True, eq=False)
class Volume:
    """Values on a grid, in a unit, so that one quantity cannot be mistaken for another."""

    array: Array
    grid: Grid
    unit: Unit

    def __post_init__(self) -> None:
        if self.array.shape != self.grid.shape:
            raise ValueError(f"An array of shape {self.array.shape} does not fit a grid of shape {self.grid.shape}.")

    def part(self, box: Box) -> Array:
        """It may be a view."""
        return self.array[box]

    def with_array(self, array: ArrayLike, unit: Unit | None = None) -> "Volume":
        return Volume(np.asarray(array, dtype=np.float32), self.grid, unit or self.unit)
