"""Cutting a scan into patches and fusing them again: the model's grid, the window around the body, the patches."""

from collections.abc import Iterator, Sequence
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
    """How a scan is cut into patches. Triples are in the order z, y, x. A patch one slice deep means a 2D network."""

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
        """Return the upright grid on which the model works on a scan."""
        upright = source.upright()
        spacing_mm = [wanted or own for wanted, own in zip(self.spacing_mm, upright.spacing_mm, strict=True)]
        return upright.with_spacing(triple(spacing_mm))

    def window(self, volume: Volume) -> tuple[Shape, Shape]:
        """Return the first index and the shape of the box that the patches cover. It may reach outside the volume."""
        start, size = np.zeros(3, int), np.array(volume.grid.shape)
        if self.crop_to_body:
            start[1:], size[1:] = _body_box(volume)
            margin = np.ceil(OUTLINE_MARGIN_MM / np.array(volume.grid.spacing_mm)).astype(int) * (0, 1, 1)
            margin[size <= self.patch] = 0  # a margin is not worth a second patch
            start, size = start - margin, size + 2 * margin
        shape = np.maximum(size, self.patch)
        return tuple((start - (shape - size) // 2).tolist()), tuple(shape.tolist())

    def starts(self, shape: Shape) -> list[list[int]]:
        """Return where patches begin along each axis of a window: as few as the overlap allows, evenly spread."""
        return [
            np.linspace(0, length - size, 1 - (size - length) // (size - overlap)).round().astype(int).tolist()
            for length, size, overlap in zip(shape, self.patch, self.overlap, strict=True)
        ]


def widened(start: Shape, shape: Shape, tissue: Mask, grid: Grid) -> tuple[Shape, Shape]:
    """Return the window with each in-plane side moved out where it cuts through tissue and the scan goes on."""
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
    """Cut a box from an array. Where it reaches outside it holds `fill`, or the nearest voxel for None."""
    first = np.clip(start, 0, np.subtract(array.shape, 1))
    last = np.clip(np.add(start, shape), first + 1, array.shape)
    inside = array[first[0] : last[0], first[1] : last[1], first[2] : last[2]]
    padding = np.transpose([first - start, np.add(start, shape) - last])
    if (padding < 0).any():
        raise ValueError(f"A box of shape {shape} at {start} misses an array of shape {array.shape}.")
    if not padding.any():
        return inside
    return np.pad(inside, padding, mode="edge") if fill is None else np.pad(inside, padding, constant_values=fill)


def fuse(patches: Iterator[Array], starts: Sequence[Sequence[int]]) -> Array:
    """Return the weighted mean of patches of shape (channel, z, y, x), given in the order of `product(*starts)`.

    A patch counts most at its centre, where the network saw most context. The weights are separable, so patches are
    joined into rows, rows into slabs and slabs into the volume, and no volume of weights is needed. Each join is a
    running mean, which leaves a value untouched, to the last bit, where the patches agree on it.
    """
    if not starts:
        return next(patches)
    piece = fuse(patches, starts[1:])
    if len(starts[0]) == 1:
        return piece
    axis = piece.ndim - len(starts)
    size = piece.shape[axis]
    window = np.sin(np.pi * (np.arange(size) + 0.5) / size) ** 2
    weight = np.zeros(starts[0][-1] + size)
    fused = np.empty((*piece.shape[:axis], len(weight), *piece.shape[axis + 1 :]), np.float32)
    filled = 0
    for start in starts[0]:
        new = np.moveaxis(fuse(patches, starts[1:]) if filled else piece, axis, -1)
        old = np.moveaxis(fused, axis, -1)[..., start : start + size]
        weight[start : start + size] += window
        shared = filled - start
        share = (window / weight[start : start + size])[:shared].astype(np.float32)
        old[..., :shared] += share * (new[..., :shared] - old[..., :shared])
        old[..., shared:] = new[..., shared:]
        filled = start + size
    return fused


def _body_box(volume: Volume) -> tuple[list[int], list[int]]:
    """Return the first row and column that hold tissue in any slice, and how many of each do."""
    size = [2 * int(OUTLINE_SMOOTHING_MM / 2 / spacing) + 1 for spacing in volume.grid.spacing_mm]

    def brightest_of(box: Box) -> Array:
        first = max(box[0].start - size[0] // 2, 0)
        smoothed = ndimage.uniform_filter(volume.array[first : box[0].stop + size[0] // 2], size, mode="nearest")
        return smoothed[box[0].start - first : box[0].stop - first].max(axis=0)

    brightest = np.max(list(in_order(brightest_of, slabs(volume.grid))), axis=0)
    footprint = brightest >= min(OUTLINE_SHARE_OF_LEVEL * robust_level(volume), brightest.max())
    rows, columns = np.flatnonzero(footprint.any(axis=1)), np.flatnonzero(footprint.any(axis=0))
    return [rows[0], columns[0]], [rows[-1] - rows[0] + 1, columns[-1] - columns[0] + 1]
