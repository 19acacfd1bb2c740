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
        """Warp without the blur of the interpolation, a sixth of a voxel squared. No value falls below `outside`."""
        return np.maximum(self(array - ndimage.laplace(array, mode="nearest") / 12, outside), outside)


def child_size(level_mm: np.ndarray | float, childhood: float) -> np.ndarray:
    """Return a child's size over an adult's at each level. At five the legs are 0.55 as long, and the head 0.9."""
    return 1 - childhood * np.asarray(np.interp(level_mm, [-520, -380, 200, 330], [0.45, 0.37, 0.37, 0.1]), np.float32)


def random_warp(
    canvas: Canvas, grid: Grid, middle_mm: float, stretch: float, rng: np.random.Generator, childhood: float = 0.0
) -> Warp:
    """Draw a pose. `middle_mm` of the canvas comes to the middle of the scan, and an adult shrinks by `stretch`."""
    voxel_mm = grid.spacing_mm[0]
    z, y, x = ((axis - axis.mean()).astype(np.float32) * voxel_mm for axis in np.indices(grid.shape, sparse=True))
    on_canvas_mm = canvas.grid.origin_mm[2] + VOXEL_MM * np.arange(canvas.grid.shape[0])
    in_scanner_mm = np.cumsum(child_size(canvas.z.ravel(), childhood)) * VOXEL_MM / stretch
    along_mm = np.interp(z + np.interp(middle_mm, on_canvas_mm, in_scanner_mm), in_scanner_mm, on_canvas_mm)
    level_mm = np.interp(along_mm, on_canvas_mm, canvas.z.ravel())
    # Heads differ less in size and shape than trunks do.
    freedom = np.interp(level_mm, [200, 330], [1, 0.5]).astype(np.float32)
    width = np.maximum(child_size(level_mm, childhood), 1 - 0.39 * childhood)
    size, flatness = rng.normal(-0.005, 0.075), rng.normal(0, 0.05)
    lean = 8 / max(grid.extent_mm[0], 250)
    x = (x - rng.normal(0, 10) - rng.normal(0, lean) * z) * np.exp(-freedom * (size + flatness)) / width
    y = (y - rng.normal(0, 22) - rng.normal(0, lean) * z) * np.exp(-freedom * (size - flatness)) / width
    roll = rng.normal(0, 0.05)
    positions_mm = (along_mm, y + roll * x, x - roll * y)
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
        around = float(np.median(suv[box]))
        height = log_uniform(rng, 1.2, 6) if rng.random() < 0.55 else log_uniform(rng, 5, 45)
        suv[box] += share * ((around + height) * np.exp(0.2 * lumps) * (1 - cold) - suv[box])
        # A small lesion in the lung need not be solid, and breathing spreads it out.
        solid = 1 if diameter_mm > 25 else rng.uniform(-0.2, 1.2)
        hu[box] += np.clip(solid, 0, 1) * share * (np.maximum(hu[box], 30) - hu[box])
        records[len(records) + 1] = {"site": site, "diameter_mm": round(diameter_mm, 1)}
        labels[box][share > 0.5] = len(records)
    return labels, records
