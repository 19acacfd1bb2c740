"""From the canvas into the scanner: size, posture and an elastic warp, then lesions."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from petac_imaging.phantom.canvas import VOXEL_MM, Canvas, smooth_noise
from petac_imaging.phantom.uptake import log_uniform
from petac_imaging.volume import Array, Grid


@dataclass(frozen=True, eq=False)
class Warp:
    """For each voxel in the scanner, its index on the canvas."""

    indices: Array

    def __call__(self, array: np.ndarray, outside: float = 0.0) -> np.ndarray:
        order = 0 if array.dtype == np.uint8 else 1
        return ndimage.map_coordinates(array, self.indices, order=order, cval=outside)

    def sharply(self, array: Array, outside: float) -> Array:
        """Less the blur of the interpolation, a sixth of a voxel squared. Nothing comes out below `outside`."""
        return np.maximum(self(array - ndimage.laplace(array, mode="nearest") / 12, outside), outside)


def random_warp(canvas: Canvas, grid: Grid, level_mm: float, stretch: float, rng: np.random.Generator) -> Warp:
    """`level_mm` of the canvas comes to the middle of the scan, and 1 mm of the scan covers `stretch` mm of it."""
    voxel_mm = grid.spacing_mm[0]
    z, y, x = ((axis - axis.mean()).astype(np.float32) * voxel_mm for axis in np.indices(grid.shape, sparse=True))
    # Heads differ less in size and shape than trunks do.
    freedom = np.interp(level_mm + stretch * z, [200, 330], [1, 0.5]).astype(np.float32)
    size, flatness = rng.normal(0.01, 0.075), rng.normal(0, 0.055)
    lean = 8 / max(grid.extent_mm[0], 250)
    x = (x - rng.normal(0, 10) - rng.normal(0, lean) * z) * np.exp(-freedom * (size + flatness))
    y = (y - rng.normal(0, 22) - rng.normal(0, lean) * z) * np.exp(-freedom * (size - flatness))
    roll = rng.normal(0, 0.05)
    positions_mm = (level_mm + stretch * z, y + roll * x, x - roll * y)
    coarse_mm, fine_mm = rng.uniform(2, 8), rng.uniform(0.5, 3.2)
    indices = np.empty((3, *grid.shape), np.float32)
    for axis, position_mm in enumerate(positions_mm):
        shift_mm = coarse_mm * smooth_noise(rng, grid.shape, 130 / voxel_mm)
        shift_mm += fine_mm * smooth_noise(rng, grid.shape, 45 / voxel_mm)
        indices[axis] = (position_mm + freedom * shift_mm - canvas.grid.origin_mm[2 - axis]) / VOXEL_MM
    np.clip(indices[0], 0, canvas.grid.shape[0] - 1, out=indices[0])
    return Warp(indices)


def add_lesions(
    hu: Array, suv: Array, inside: Array, voxel_mm: float, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, dict[int, dict[str, object]]]:
    """Paint lesions into `hu` and `suv`, and return their labels and records. Large ones may have a cold core."""
    labels = np.zeros(hu.shape, np.uint8)
    records: dict[int, dict[str, object]] = {}
    deep = np.flatnonzero(ndimage.minimum_filter(inside > 0.9, (1, 5, 5)))
    if not deep.size:
        return labels, records
    odds = np.interp(hu.ravel()[deep], [-900, -500, -100, 20, 200], [2, 2, 0.3, 1, 2])
    for centre in zip(*np.unravel_index(rng.choice(deep, count, p=odds / odds.sum()), hu.shape), strict=True):
        diameter_mm = log_uniform(rng, 9, 40) if rng.random() < 0.8 else rng.uniform(40, 85)
        reach = int(0.8 * diameter_mm / voxel_mm) + 2
        box = tuple(slice(max(at - reach, 0), at + reach + 1) for at in centre)
        shape = np.exp(rng.normal(0, 0.15, 3))
        offsets = [
            (axis + part.start - at + rng.uniform(-0.5, 0.5)) / relative
            for axis, part, at, relative in zip(
                np.indices(hu[box].shape), box, centre, shape / shape.prod() ** (1 / 3), strict=True
            )
        ]
        lumps = smooth_noise(rng, hu[box].shape, max(diameter_mm / 3 / voxel_mm, 1.5))
        depth = diameter_mm / 2 / voxel_mm * (1 + 0.1 * lumps) - np.linalg.norm(offsets, axis=0)
        share = np.clip(depth + 0.5, 0, 1) * (inside[box] > 0.9)
        if labels[box].any() or not (share > 0.5).any():
            continue
        site = "lung" if hu[centre] < -400 else "bone" if hu[centre] > 130 else "soft tissue"
        cold = np.clip(depth - rng.uniform(2, 9), 0, 1) * 0.85
        suv[box] += share * (log_uniform(rng, 2.5, 45) * np.exp(0.2 * lumps) * (1 - cold) - suv[box])
        hu[box] += share * (np.maximum(hu[box], 30) - hu[box])
        records[len(records) + 1] = {"site": site, "diameter_mm": round(diameter_mm, 1)}
        labels[box][share > 0.5] = len(records)
    return labels, records
