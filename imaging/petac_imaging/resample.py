"""Moving a volume to another grid. Training, serving and scoring all use this."""

import numpy as np
from scipy import ndimage, sparse

from petac_imaging.volume import AIR_HU, Array, Grid, Unit, Volume

FWHM_PER_SIGMA = 2.3548


def resample(volume: Volume, grid: Grid, fill: float | None = None) -> Volume:
    """Interpolate linearly, after blurring finer voxels to the size of the new ones. Labels take the nearest voxel.

    A voxel whose centre lies more than half a new voxel outside the volume gets `fill`: by default air for HU,
    otherwise 0. Grids that differ only by flips and swaps of axes give exactly the same values.
    """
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

    array = volume.array.transpose(order)
    outside = []
    # The in-plane axes cost most, so they are done while the array is smallest.
    growing = [axis for axis in (2, 1, 0) if grid.shape[axis] > array.shape[axis]]
    for axis in [axis for axis in (0, 1, 2) if axis not in growing] + growing:
        step, count = steps[axis, order[axis]], array.shape[axis]
        positions = start[order[axis]] + step * np.arange(grid.shape[axis])
        margin = max(abs(step), 1) / 2 + 1e-3
        outside.append((axis, (positions < -margin) | (positions > count - 1 + margin)))
        array = _along(array, axis, positions.clip(0, count - 1), abs(step), nearest)
    array = np.array(
        array, dtype=np.float32, order="C", copy=True if np.may_share_memory(array, volume.array) else None
    )
    for axis, where in outside:
        np.moveaxis(array, axis, 0)[where] = fill
    return Volume(array, grid, volume.unit)


def smooth(array: Array, fwhm_mm: float | tuple[float, ...], spacing_mm: tuple[float, ...]) -> Array:
    """Gaussian blur, with the edge values continued outside."""
    sigma = np.divide(fwhm_mm, spacing_mm) / FWHM_PER_SIGMA
    return ndimage.gaussian_filter(array, sigma, mode="nearest", truncate=3.0)


def _antialias_sigma(step: np.ndarray | float) -> np.ndarray:
    """The Gaussian that widens a voxel of size 1 to a full width at half maximum of `step`."""
    return np.sqrt(np.maximum(np.square(step) - 1, 0)) / FWHM_PER_SIGMA


def _along(array: Array, axis: int, positions: np.ndarray, step: float, nearest: bool) -> Array:
    count = array.shape[axis]
    rounded = np.rint(positions).astype(int)
    if nearest or (step < 1.001 and np.abs(positions - rounded).max() < 1e-3):
        return array if np.array_equal(rounded, np.arange(count)) else array.take(rounded, axis)
    weights = np.maximum(1 - np.abs(positions[:, None] - np.arange(count)), 0)
    if step > 1.001:
        weights = ndimage.gaussian_filter1d(weights, float(_antialias_sigma(step)), axis=1, mode="reflect")
    weights = weights.astype(np.float32)
    if axis == 0:  # the long axis: a dense product would take time quadratic in the number of slices
        return (sparse.csr_array(weights) @ array.reshape(count, -1)).reshape(-1, *array.shape[1:])
    return weights @ array if axis == 1 else array @ weights.T


def _oblique(
    array: Array, steps: np.ndarray, start: np.ndarray, shape: tuple[int, int, int], nearest: bool, fill: float
) -> Array:
    if not nearest:
        array = ndimage.gaussian_filter(array, _antialias_sigma(np.linalg.norm(steps, axis=0)), mode="nearest")
    # One repeated voxel all round, so that the outer half voxel keeps its value as it does on parallel grids.
    padded = np.pad(array, 1, mode="edge")
    return ndimage.affine_transform(padded, steps.T, start + 1, shape, np.float32, order=0 if nearest else 1, cval=fill)
