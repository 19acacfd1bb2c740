"""Moving a volume to another grid. Training, serving and scoring all use this."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy import ndimage

from petac_imaging.volume import AIR_HU, Array, Box, Deferred, Grid, Mask, Unit, Volume

FWHM_PER_SIGMA = 2.3548
BAND = 32  # new voxels in one matrix product; a narrow band skips most of the weights that are zero


def resample(volume: Volume, grid: Grid, fill: float | None = None, *, cubic: bool = False) -> Volume:
    """Return the volume's values on another grid.

    Between parallel grids, activity is conserved and a uniform image stays uniform (see `conserving_weights`), and
    grids that differ only by flips and swaps of axes give exactly the same values. `cubic` keeps edges sharper, but
    may overshoot them by a few percent and does not conserve. Between oblique grids, the volume is blurred to the new
    voxel size and interpolated linearly, which conserves only what is a few voxels wide. Labels take the nearest voxel.

    A voxel whose centre lies more than half a new voxel outside the volume gets `fill`: by default air for HU,
    otherwise 0. Up to there, the outermost values continue.
    """
    return Volume(resample_deferred(volume, grid, fill, cubic=cubic).array, grid, volume.unit)


def resample_deferred(volume: Volume, grid: Grid, fill: float | None = None, *, cubic: bool = False) -> Volume:
    """Return what `resample` does, but deferred. Each part takes of the source only what it needs."""
    if fill is None:
        fill = AIR_HU if volume.unit is Unit.HU else 0.0
    source = volume.grid
    start = source.index(grid.origin_mm)
    steps = source.index(grid.position_mm(np.eye(3))) - start  # source indices for one step along each new axis
    order = np.abs(steps).argmax(axis=1)
    skew = steps.copy()
    skew[[0, 1, 2], order] = 0
    nearest = volume.unit is Unit.LABEL
    if len(set(order)) < 3 or (np.abs(skew) * np.asarray(grid.shape)[:, None]).max() > 0.01:
        return Volume(_oblique(volume.array, steps, start, grid.shape, nearest, fill), grid, volume.unit)
    whole_axes = [
        _Axis.of(start[old], steps[new, old], grid.shape[new], source.shape[old], nearest, cubic)
        for new, old in enumerate(order)
    ]

    def part(box: Box) -> Array:
        needed, axes = zip(*(axis.part(where) for axis, where in zip(whole_axes, box, strict=True)), strict=True)
        values = old = volume.part(tuple(needed[new] for new in np.argsort(order))).transpose(order)
        # The axis that shrinks most goes first. In-plane axes cost most, so they grow while the array is still small.
        growth = [len(axis.outside) / count for axis, count in zip(axes, old.shape, strict=True)]
        growing = [axis for axis in (2, 1, 0) if growth[axis] > 1]
        for axis in sorted({0, 1, 2} - set(growing), key=growth.__getitem__) + growing:
            values = axes[axis].apply(values, axis)
        if any(axis.outside.any() for axis in axes):
            values = np.array(values, np.float32, copy=True if values is old else None)
            for axis in range(3):
                np.moveaxis(values, axis, 0)[axes[axis].outside] = fill
        return values

    return Deferred(part, grid, volume.unit)


def scaled(image: Volume, factor: Volume, offset: Volume | None = None) -> Volume:
    """Multiply an image by a factor and add an offset, both from other grids, deferred.

    Negative values count as 0, before and after.
    """
    factors, offsets = resample_deferred(factor, image.grid), offset and resample_deferred(offset, image.grid)

    def part(box: Box) -> Array:
        values = np.maximum(image.part(box), 0)
        values *= factors.part(box)
        if offsets:
            values += offsets.part(box)
        return np.maximum(values, 0, out=values)

    return Deferred(part, image.grid, image.unit)


def smooth(array: Array, fwhm_mm: float | tuple[float, ...], spacing_mm: tuple[float, ...]) -> Array:
    """Blur with a Gaussian, continuing the edge values outside."""
    sigma = np.divide(fwhm_mm, spacing_mm) / FWHM_PER_SIGMA
    return ndimage.gaussian_filter(array, sigma, mode="nearest", truncate=3.0)


def linear_weights(positions: np.ndarray, count: int) -> Array:
    """Return the matrix that interpolates `count` voxels linearly at fractional indices, clamped at both ends."""
    return _window_shares(positions, 1.0, count).astype(np.float32)


def conserving_weights(positions: np.ndarray, step: float, count: int) -> Array:
    """Return the matrix that takes `count` voxels to new ones at fractional indices `step` apart, keeping their total.

    A new voxel is the mean of the old ones within a window. Windows that are a whole number of new voxels wide cover
    every old voxel equally often, which conserves activity. A coarser voxel is its own window. A finer one blends the
    two widths that are nearest to one old voxel, which is linear interpolation where `1 / step` is whole, and
    close to it otherwise.
    """
    whole, fraction = divmod(1 / step, 1)
    windows = [(whole * step, 1 - fraction), ((whole + 1) * step, fraction)]
    weights = [share * width * _window_shares(positions, width, count) for width, share in windows if width]
    return np.sum(weights, axis=0).astype(np.float32)


def _window_shares(positions: np.ndarray, width: float, count: int) -> np.ndarray:
    """Return the share that each voxel has of a window around each position. The end voxels continue outwards."""
    borders = np.concatenate([[-np.inf], np.arange(count - 1) + 0.5, [np.inf]])
    return np.diff(((borders - positions[:, None]) / width).clip(-0.5, 0.5), axis=1)


def _cubic_weights(positions: np.ndarray, step: float, count: int) -> Array:
    """Return the matrix of Keys' cubic convolution, after a blur to the new voxel size where that is larger."""
    taps = np.floor(positions).astype(int)[:, None] + np.arange(-1, 3)
    away = np.abs(positions[:, None] - taps)
    shares = np.where(away < 1, (1.5 * away - 2.5) * away**2 + 1, -0.5 * (away - 1) * (away - 2) ** 2)
    weights = np.zeros((len(positions), count), np.float32)
    np.add.at(weights, (np.arange(len(positions))[:, None], taps.clip(0, count - 1)), shares)
    if step > 1.001:
        return ndimage.gaussian_filter1d(weights, float(_antialias_sigma(step)), axis=1, mode="reflect")
    return weights


def _antialias_sigma(step: np.ndarray | float) -> np.ndarray:
    """Return the Gaussian that widens a voxel of size 1 to a full width at half maximum of `step`."""
    return np.sqrt(np.maximum(np.square(step) - 1, 0)) / FWHM_PER_SIGMA


@dataclass(frozen=True)
class _Axis:
    """How the new voxels along one axis come from the old ones."""

    mix: np.ndarray  # for each new voxel: the index of one old voxel, or a row of weights on all of them
    outside: Mask
    _parts: dict[tuple[int, int], tuple[slice, "_Axis"]] = field(default_factory=dict)  # every slab asks again

    @classmethod
    def of(cls, start: float, step: float, new_count: int, count: int, nearest: bool, cubic: bool) -> Self:
        positions, step = start + step * np.arange(new_count), abs(step)
        margin = max(step, 1) / 2 + 1e-3
        outside = (positions < -margin) | (positions > count - 1 + margin)
        clamped = positions.clip(0, count - 1)
        rounded = np.rint(clamped).astype(int)
        if nearest or (abs(step - 1) < 1e-3 and np.abs(clamped - rounded).max() < 1e-3):
            return cls(rounded, outside)
        weights = _cubic_weights(clamped, step, count) if cubic else conserving_weights(positions, step, count)
        return cls(weights, outside)

    def part(self, where: slice) -> tuple[slice, "_Axis"]:
        """Return the old voxels that the new ones in `where` need, and an axis that maps only those."""
        if (key := (where.start, where.stop)) not in self._parts:
            mix = self.mix[where]
            used = mix if mix.ndim == 1 else np.flatnonzero(mix.any(axis=0))
            needed = slice(used.min(), used.max() + 1)
            self._parts[key] = (
                needed,
                _Axis(mix - needed.start if mix.ndim == 1 else mix[:, needed], self.outside[where]),
            )
        return self._parts[key]

    def apply(self, array: Array, axis: int) -> Array:
        if self.mix.ndim == 1:
            return array if np.array_equal(self.mix, np.arange(array.shape[axis])) else array.take(self.mix, axis)
        result = np.empty((*array.shape[:axis], len(self.mix), *array.shape[axis + 1 :]), np.float32)
        old, new = (one.reshape(len(one), -1) if axis == 0 else one for one in (array, result))
        for first in range(0, len(self.mix), BAND):
            needed, part = self.part(band := slice(first, first + BAND))
            if axis == 2:
                np.matmul(old[..., needed], np.ascontiguousarray(part.mix.T), out=new[..., band])
            else:
                np.matmul(part.mix, old[..., needed, :], out=new[..., band, :])
        return result


def _oblique(
    array: Array, steps: np.ndarray, start: np.ndarray, shape: tuple[int, int, int], nearest: bool, fill: float
) -> Array:
    if not nearest:
        array = ndimage.gaussian_filter(array, _antialias_sigma(np.linalg.norm(steps, axis=0)), mode="nearest")
    # One repeated voxel all round, so that the outer half voxel keeps its value as it does on parallel grids.
    padded = np.pad(array, 1, mode="edge")
    return ndimage.affine_transform(padded, steps.T, start + 1, shape, np.float32, order=0 if nearest else 1, cval=fill)
