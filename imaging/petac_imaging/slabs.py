"""Working through a volume a few slices at a time, which stay in the processor's cache."""

from collections.abc import Callable

import numpy as np

from petac_imaging.cores import spread
from petac_imaging.volume import Array, Box, Grid, Unit, Volume

SLAB_VOXELS = 2**20
SLAB_SLICES = (12, 48)  # thin slabs repeat work on the slices that they share, and thick ones leave cores idle


def slabs(grid: Grid) -> list[Box]:
    count, rows, columns = grid.shape
    thickness = int(np.clip(SLAB_VOXELS // (rows * columns), *SLAB_SLICES))
    return [
        (slice(first, min(first + thickness, count)), slice(0, rows), slice(0, columns))
        for first in range(0, count, thickness)
    ]


class Deferred(Volume):
    """A volume whose parts are computed when they are asked for. Only `array` makes it take up memory.

    A total-body image is nearly a gigabyte, which a writer or a picture never needs at once.
    """

    _compute: Callable[[Box], Array]

    def __init__(self, compute: Callable[[Box], Array], grid: Grid, unit: Unit) -> None:
        vars(self).update(_compute=compute, grid=grid, unit=unit)  # a Volume is frozen

    def part(self, box: Box) -> Array:
        return self._compute(box)

    @property
    def array(self) -> Array:
        if "array" not in vars(self):
            array = np.empty(self.grid.shape, np.float32)
            spread(lambda box: np.copyto(array[box], self.part(box)), slabs(self.grid))
            vars(self).update(array=array, _compute=array.__getitem__)
        return vars(self)["array"]


def mapped(volume: Volume, function: Callable[[Array], Array], unit: Unit | None = None) -> Volume:
    """A function of each voxel alone, deferred."""
    return Deferred(lambda box: function(volume.part(box)), volume.grid, unit or volume.unit)
