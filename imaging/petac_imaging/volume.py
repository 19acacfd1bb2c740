"""A 3D array with its place in the patient and its unit, held in memory or computed slab by slab."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petac_imaging.cores import in_order

Array = NDArray[np.float32]
Mask = NDArray[np.bool_]
Triple = tuple[float, float, float]
Box = tuple[slice, slice, slice]

AIR_HU = -1000.0
AXIAL_LPS: tuple[Triple, Triple, Triple] = ((0.0, 0.0, 1.0), (0.0, 1.0, 0.0), (1.0, 0.0, 0.0))
SLAB_VOXELS = 2**20
SLAB_SLICES = (12, 48)  # thin slabs repeat work on the slices that they share, and thick ones leave cores idle


class Unit(StrEnum):
    HU = "HU"
    MU_PER_CM = "1/cm"
    BQ_PER_ML = "Bq/mL"
    SUV_BW = "SUVbw"
    PROPORTIONAL = "proportional"
    LABEL = "label"


def triple(values: ArrayLike) -> Triple:
    """Return three numbers as a tuple of Python floats."""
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
        """Return the patient coordinates of fractional array indices, given along the last dimension."""
        return np.asarray(self.origin_mm) + (np.asarray(index) * np.asarray(self.spacing_mm)) @ np.asarray(self.axes)

    def index(self, position_mm: ArrayLike) -> NDArray[np.float64]:
        """Return the fractional array indices of patient coordinates: the inverse of `position_mm`."""
        offset_mm = np.asarray(position_mm) - np.asarray(self.origin_mm)
        return offset_mm @ np.linalg.inv(np.asarray(self.axes)) / np.asarray(self.spacing_mm)

    def upright(self) -> Self:
        """Return the same voxels, indexed as nearly as possible towards the head, the back and the patient's left."""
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
        """Return a grid with the same centre and axes that covers this one at another voxel size."""
        counts = np.maximum(np.ceil(np.divide(self.extent_mm, spacing_mm) - 1e-3), 1).astype(int)
        slices, rows, columns = counts.tolist()
        return self.centred((slices, rows, columns), spacing_mm)

    def centred(self, shape: tuple[int, int, int], spacing_mm: Triple) -> Self:
        """Return a grid of the given shape and voxel size, with the same centre and axes."""
        centre_mm = self.position_mm((np.asarray(self.shape) - 1) / 2)
        half_mm = ((np.asarray(shape) - 1) / 2 * np.asarray(spacing_mm)) @ np.asarray(self.axes)
        return replace(self, shape=shape, spacing_mm=triple(spacing_mm), origin_mm=triple(centre_mm - half_mm))

    def box(self, start: ArrayLike, shape: tuple[int, int, int]) -> Self:
        """Return the part of this grid that begins at an index. It may reach outside."""
        return replace(self, shape=shape, origin_mm=triple(self.position_mm(start)))


class Volume:
    """Values on a grid, in a unit, so that one quantity cannot be mistaken for another."""

    def __init__(self, array: Array, grid: Grid, unit: Unit) -> None:
        if array.shape != grid.shape:
            raise ValueError(f"An array of shape {array.shape} does not fit a grid of shape {grid.shape}.")
        self._array = array
        self.grid = grid
        self.unit = unit

    @property
    def array(self) -> Array:
        """All values, indexed by slice, row and column."""
        return self._array

    def part(self, box: Box) -> Array:
        """Return the values inside a box. The caller must not change them, since they may be a view."""
        return self.array[box]

    def with_array(self, array: ArrayLike, unit: Unit | None = None) -> "Volume":
        """Return a volume of other values on the same grid, by default in the same unit."""
        return Volume(np.asarray(array, dtype=np.float32), self.grid, unit or self.unit)


class Deferred(Volume):
    """A volume whose parts are computed when they are asked for. Only `array` makes it take up memory.

    A total-body image is nearly a gigabyte, which a writer or a picture never needs at once.
    """

    def __init__(self, compute: Callable[[Box], Array], grid: Grid, unit: Unit) -> None:
        self._compute = compute
        self._whole: Array | None = None
        self.grid = grid
        self.unit = unit

    @property
    def array(self) -> Array:
        """All values, which are computed at the first call and then kept."""
        if self._whole is None:
            whole = np.empty(self.grid.shape, np.float32)
            list(in_order(lambda box: np.copyto(whole[box], self.part(box)), slabs(self.grid)))
            self._whole, self._compute = whole, whole.__getitem__  # this also frees what `compute` held
        return self._whole

    def part(self, box: Box) -> Array:
        """Compute the values inside a box."""
        return self._compute(box)


def mapped(volume: Volume, function: Callable[[Array], Array], unit: Unit | None = None) -> Deferred:
    """Apply a function of single voxels to a volume, deferred."""
    return Deferred(lambda box: function(volume.part(box)), volume.grid, unit or volume.unit)


def slabs(grid: Grid) -> list[Box]:
    """Divide a grid into boxes of a few whole slices, each of which stays in the processor's cache."""
    count, rows, columns = grid.shape
    thickness = int(np.clip(SLAB_VOXELS // (rows * columns), *SLAB_SLICES))
    return [
        (slice(first, min(first + thickness, count)), slice(0, rows), slice(0, columns))
        for first in range(0, count, thickness)
    ]
