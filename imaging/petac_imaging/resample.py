"""Moving a volume to another grid. Training, serving and scoring all use this."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from petac_imaging.volume import AIR_HU, Array, Grid, Mask, Unit, Volume

FWHM_PER_SIGMA = 2.3548
SLAB_VOXELS = 2**20
SLAB_SLICES = (12, 48)  # thin slabs repeat work on the slices that they share, and a slab's cost grows with the square


def resample(volume: Volume, grid: Grid, fill: float | None = None, *, cubic: bool = False) -> Volume:
    """Interpolate linearly, after blurring finer voxels to the size of the new ones. Labels take the nearest voxel.

    A voxel whose centre lies more than half a new voxel outside the volume gets `fill`: by default air for HU,
    otherwise 0. Grids that differ only by flips and swaps of axes give exactly the same values. Between parallel grids,
    `cubic` keeps edges sharper, and may overshoot them by a few percent.
    """
    array = np.empty(grid.shape, np.float32)
    for where, slab in slabs(volume, grid, fill, cubic=cubic):
        array[where] = slab
    return Volume(array, grid, volume.unit)


def slabs(
    volume: Volume, grid: Grid, fill: float | None = None, *, cubic: bool = False
) -> Iterator[tuple[slice, Array]]:
    """What `resample` gives, a few slices at a time, which stay in the processor's cache. They may be views."""
    if fill is None:
        fill = AIR_HU if volume.unit is Unit.HU else 0.0
    source = volume.grid
    start = source.index(grid.origin_mm)
    steps = source.index(grid.position_mm(np.eye(3))) - start  # source indices for one step along each new axis
    order = np.abs(steps).argmax(axis=1)
    skew = steps.copy()
    skew[[0, 1, 2], order] = 0
    nearest = volume.unit is Unit.LABEL
    thickness = int(np.clip(SLAB_VOXELS // (grid.shape[1] * grid.shape[2]), *SLAB_SLICES))
    parts = [slice(first, first + thickness) for first in range(0, grid.shape[0], thickness)]
    if len(set(order)) < 3 or (np.abs(skew) * np.asarray(grid.shape)[:, None]).max() > 0.01:
        whole = _oblique(volume.array, steps, start, grid.shape, nearest, fill)
        yield from ((where, whole[where]) for where in parts)
        return

    array = volume.array.transpose(order)
    along, *across = (
        _Axis.of(start[old], steps[new, old], grid.shape[new], array.shape[new], nearest, cubic)
        for new, old in enumerate(order)
    )
    # The axis that shrinks most goes first. In-plane axes cost most, so they grow while the array is still small.
    growing = [axis for axis in (2, 1, 0) if grid.shape[axis] > array.shape[axis]]
    turns = sorted({0, 1, 2} - set(growing), key=lambda axis: grid.shape[axis] / array.shape[axis]) + growing
    for where in parts:
        needed, part = along.part(where)
        slab, axes = array[needed], (part, *across)
        for axis in turns:
            slab = axes[axis].apply(slab, axis)
        if any(axis.outside.any() for axis in axes):
            slab = np.array(slab, np.float32, copy=True if np.may_share_memory(slab, array) else None)
            for axis in range(3):
                np.moveaxis(slab, axis, 0)[axes[axis].outside] = fill
        yield where, slab


def scaled(image: Volume, factor: Volume, offset: Volume | None = None) -> Volume:
    """The image times a factor plus an offset, both from other grids. Negative values count as 0, before and after."""
    array = np.empty(image.grid.shape, np.float32)
    offsets = slabs(offset, image.grid) if offset else None
    for where, factors in slabs(factor, image.grid):
        slab = np.maximum(image.array[where], 0, out=array[where])
        slab *= factors
        if offsets:
            slab += next(offsets)[1]
        np.maximum(slab, 0, out=slab)
    return image.with_array(array)


def smooth(array: Array, fwhm_mm: float | tuple[float, ...], spacing_mm: tuple[float, ...]) -> Array:
    """Gaussian blur, with the edge values continued outside."""
    sigma = np.divide(fwhm_mm, spacing_mm) / FWHM_PER_SIGMA
    return ndimage.gaussian_filter(array, sigma, mode="nearest", truncate=3.0)


def _antialias_sigma(step: np.ndarray | float) -> np.ndarray:
    """The Gaussian that widens a voxel of size 1 to a full width at half maximum of `step`."""
    return np.sqrt(np.maximum(np.square(step) - 1, 0)) / FWHM_PER_SIGMA


@dataclass(frozen=True)
class _Axis:
    """How the new voxels along one axis come from the old ones."""

    mix: np.ndarray  # for each new voxel: the index of one old voxel, or a row of weights on all of them
    outside: Mask

    @classmethod
    def of(cls, start: float, step: float, new_count: int, count: int, nearest: bool, cubic: bool) -> Self:
        positions, step = start + step * np.arange(new_count), abs(step)
        margin = max(step, 1) / 2 + 1e-3
        outside = (positions < -margin) | (positions > count - 1 + margin)
        positions = positions.clip(0, count - 1)
        rounded = np.rint(positions).astype(int)
        if nearest or (step < 1.001 and np.abs(positions - rounded).max() < 1e-3):
            return cls(rounded, outside)
        taps = np.floor(positions).astype(int)[:, None] + np.arange(-1, 3)
        away = np.abs(positions[:, None] - taps)
        keys = np.where(away < 1, (1.5 * away - 2.5) * away**2 + 1, -0.5 * (away - 1) * (away - 2) ** 2)
        weights = np.zeros((new_count, count), np.float32)
        shares = keys if cubic else np.maximum(1 - away, 0)
        np.add.at(weights, (np.arange(new_count)[:, None], taps.clip(0, count - 1)), shares)
        if step > 1.001:
            weights = ndimage.gaussian_filter1d(weights, float(_antialias_sigma(step)), axis=1, mode="reflect")
        return cls(weights, outside)

    def part(self, where: slice) -> tuple[slice, "_Axis"]:
        """The old voxels that some of the new ones need, and the axis between those."""
        mix = self.mix[where]
        used = mix if mix.ndim == 1 else np.flatnonzero(mix.any(axis=0))
        needed = slice(used.min(), used.max() + 1)
        return needed, _Axis(mix - needed.start if mix.ndim == 1 else mix[:, needed], self.outside[where])

    def apply(self, array: Array, axis: int) -> Array:
        if self.mix.ndim == 1:
            return array if np.array_equal(self.mix, np.arange(array.shape[axis])) else array.take(self.mix, axis)
        if axis == 0:
            return (self.mix @ array.reshape(len(array), -1)).reshape(-1, *array.shape[1:])
        return self.mix @ array if axis == 1 else array @ self.mix.T


def _oblique(
    array: Array, steps: np.ndarray, start: np.ndarray, shape: tuple[int, int, int], nearest: bool, fill: float
) -> Array:
    if not nearest:
        array = ndimage.gaussian_filter(array, _antialias_sigma(np.linalg.norm(steps, axis=0)), mode="nearest")
    # One repeated voxel all round, so that the outer half voxel keeps its value as it does on parallel grids.
    padded = np.pad(array, 1, mode="edge")
    return ndimage.affine_transform(padded, steps.T, start + 1, shape, np.float32, order=0 if nearest else 1, cval=fill)
