"""Which voxels a network sees: its grid, the window around the body, and the patches in that window."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from petac_imaging.cores import in_order
from petac_imaging.volume import Array, Box, Grid, Mask, Volume, slabs, triple
from petac_models.patching.normalisation import robust_level

Shape = tuple[int, int, int]

OUTLINE_SHARE_OF_LEVEL = 0.6  # above the halo that surrounds a body in an uncorrected image
OUTLINE_SMOOTHING_MM = 25.0
OUTLINE_MARGIN_MM = 30.0  # with less, the window often has to be widened, and every patch computed again
WIDENING_MM = 50.0
CUT_TISSUE_MM2 = 400.0  # less tissue than this on a window's side is a speck


@dataclass(frozen=True)
class Tiling:
    """All triples are in array order: z, y, x. A patch one slice deep means a 2D network."""

    spacing_mm: tuple[float | None, float | None, float | None]  # None keeps the scan's own
    patch: Shape
    overlap: Shape = (0, 0, 0)  # the least by which neighbouring patches overlap
    crop_to_body: bool = False  # in-plane; the network is not asked about what lies beyond
    mirror: bool = False  # average with a pass over the scan's left-right mirror image

    def __post_init__(self) -> None:
        if any(spacing is not None and spacing <= 0 for spacing in self.spacing_mm):
            raise ValueError("spacing_mm must be positive")
        if not all(0 <= overlap < size for overlap, size in zip(self.overlap, self.patch, strict=True)):
            raise ValueError("overlap must be smaller than the patch, and not negative")

    @property
    def network_patch(self) -> tuple[int, ...]:
        """A patch's shape as the network takes it, without the batch and channel axes."""
        return self.patch[1:] if self.patch[0] == 1 else self.patch

    def grid_for(self, source: Grid) -> Grid:
        """The upright grid on which the model works on a scan."""
        upright = source.upright()
        spacing_mm = [wanted or own for wanted, own in zip(self.spacing_mm, upright.spacing_mm, strict=True)]
        return upright.with_spacing(triple(spacing_mm))

    def window(self, volume: Volume) -> tuple[Shape, Shape]:
        """The first index and the shape of the box that the patches cover. It may reach outside the volume."""
        start, size = np.zeros(3, int), np.array(volume.grid.shape)
        if self.crop_to_body:
            start[1:], size[1:] = _body_box(volume)
            margin = np.ceil(OUTLINE_MARGIN_MM / np.array(volume.grid.spacing_mm)).astype(int) * (0, 1, 1)
            margin[size <= self.patch] = 0  # a margin is not worth a second patch
            start, size = start - margin, size + 2 * margin
        shape = np.maximum(size, self.patch)
        return tuple((start - (shape - size) // 2).tolist()), tuple(shape.tolist())

    def starts(self, shape: Shape) -> list[list[int]]:
        """Along each axis of a window, where the fewest evenly spread patches begin."""
        return [
            np.linspace(0, length - size, 1 - (size - length) // (size - overlap)).round().astype(int).tolist()
            for length, size, overlap in zip(shape, self.patch, self.overlap, strict=True)
        ]


def widened(start: Shape, shape: Shape, tissue: Mask, grid: Grid) -> tuple[Shape, Shape]:
    """The window, with each in-plane side moved out where it cuts through tissue and the scan goes on."""
    first, last = np.array(start), np.add(start, shape)
    for axis in (1, 2):
        spacing_mm, count = grid.spacing_mm[axis], grid.shape[axis]
        step, face_mm2 = int(np.ceil(WIDENING_MM / spacing_mm)), 1000 * grid.voxel_ml / spacing_mm
        if first[axis] > 0 and tissue.take(first[axis], axis).sum() * face_mm2 >= CUT_TISSUE_MM2:
            first[axis] -= step
        if last[axis] < count and tissue.take(last[axis] - 1, axis).sum() * face_mm2 >= CUT_TISSUE_MM2:
            last[axis] += step
    return tuple(first.tolist()), tuple((last - first).tolist())


def cut(array: Array, start: Shape, shape: Shape, fill: float | None = 0.0) -> Array:
    """A box of an array. Where it reaches outside it holds `fill`, or the nearest voxel for None."""
    first = np.clip(start, 0, np.subtract(array.shape, 1))
    last = np.clip(np.add(start, shape), first + 1, array.shape)
    inside = array[first[0] : last[0], first[1] : last[1], first[2] : last[2]]
    padding = np.transpose([first - start, np.add(start, shape) - last])
    if (padding < 0).any():
        raise ValueError(f"A box of shape {shape} at {start} misses an array of shape {array.shape}.")
    if not padding.any():
        return inside
    return np.pad(inside, padding, mode="edge") if fill is None else np.pad(inside, padding, constant_values=fill)


def _body_box(volume: Volume) -> tuple[list[int], list[int]]:
    """The first row and column that hold tissue in any slice, and how many of each do."""
    size = [2 * int(OUTLINE_SMOOTHING_MM / 2 / spacing) + 1 for spacing in volume.grid.spacing_mm]

    def brightest_of(box: Box) -> Array:
        first = max(box[0].start - size[0] // 2, 0)
        smoothed = ndimage.uniform_filter(volume.array[first : box[0].stop + size[0] // 2], size, mode="nearest")
        return smoothed[box[0].start - first : box[0].stop - first].max(axis=0)

    brightest = np.max(list(in_order(brightest_of, slabs(volume.grid))), axis=0)
    footprint = brightest >= min(OUTLINE_SHARE_OF_LEVEL * robust_level(volume), brightest.max())
    rows, columns = np.flatnonzero(footprint.any(axis=1)), np.flatnonzero(footprint.any(axis=0))
    return [rows[0], columns[0]], [rows[-1] - rows[0] + 1, columns[-1] - columns[0] + 1]
