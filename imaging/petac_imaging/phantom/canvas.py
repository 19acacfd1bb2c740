"""Shapes with soft edges, painted into a CT and a map of organs.

Coordinates are those of a standard adult, in mm: x to the left, y to the back, and z to the head from the dome of the
diaphragm. The vertex is at z = 490, the hip joints at -365 and the soles at -1250.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np
from numpy.typing import ArrayLike, NDArray

from petac_imaging.volume import AIR_HU, Array, Grid, Triple

VOXEL_MM = 4.0
ROWS, COLUMNS = 100, 150
Box = tuple[slice, slice, slice]
Shape = tuple[Box, Array]
"""A part of the canvas, and how deep each of its voxels lies inside the shape, in mm (negative outside)."""


class Organ(IntEnum):
    NONE = 0
    VISCERA = auto()
    BRAIN = auto()
    GLAND = auto()
    BLOOD = auto()
    MYOCARDIUM = auto()
    LIVER = auto()
    SPLEEN = auto()
    KIDNEY = auto()
    URINE = auto()


def canvas_grid(low_mm: float, high_mm: float) -> Grid:
    """Return a canvas's grid. Slices lie at whole multiples of the voxel size, so that any two canvases line up."""
    first, last = int(np.floor(low_mm / VOXEL_MM)), int(np.ceil(high_mm / VOXEL_MM))
    origin_mm = (-(COLUMNS - 1) / 2 * VOXEL_MM, -(ROWS - 1) / 2 * VOXEL_MM, first * VOXEL_MM)
    return Grid((last - first + 1, ROWS, COLUMNS), (VOXEL_MM, VOXEL_MM, VOXEL_MM), origin_mm)


def coverage(depth_mm: ArrayLike) -> Array:
    """Return the share of a voxel that lies inside a shape."""
    return np.clip(np.asarray(depth_mm, dtype=np.float32) / VOXEL_MM + 0.5, 0, 1)


def smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], cell: float | Triple) -> Array:
    """Draw a random field of unit variance that changes over about `cell` voxels."""
    bases = []
    for count, size in zip(shape, np.broadcast_to(cell, 3), strict=True):
        distance = np.arange(count)[:, None] / size + rng.random() - np.arange(-1, count / size + 2)
        basis = np.exp(-np.minimum(distance**2, 20))
        bases.append((basis / np.linalg.norm(basis, axis=1, keepdims=True)).astype(np.float32))
    z, y, x = bases
    knots = rng.standard_normal((z.shape[1], y.shape[1] * x.shape[1]), dtype=np.float32)
    return y @ (z @ knots).reshape(len(z), y.shape[1], x.shape[1]) @ x.T


@dataclass(eq=False)
class Canvas:
    """A CT and a map of organs to paint on. Bending `x`, `y` and `z` fits what is drawn to another body."""

    grid: Grid
    x: Array
    y: Array
    z: Array
    hu: Array
    inside: Array  # the share of each voxel that lies under the skin
    organs: NDArray[np.uint8]

    @classmethod
    def blank(cls, grid: Grid) -> "Canvas":
        """Return a canvas of air."""
        slices, rows, columns = grid.shape
        x0, y0, z0 = grid.origin_mm
        steps = np.arange(max(grid.shape), dtype=np.float32) * VOXEL_MM
        return cls(
            grid,
            x=np.tile(x0 + steps[:columns], (slices, 1, 1)),
            y=np.tile(y0 + steps[:rows, None], (slices, 1, 1)),
            z=z0 + steps[:slices, None, None],
            hu=np.full(grid.shape, AIR_HU, np.float32),
            inside=np.zeros(grid.shape, np.float32),
            organs=np.zeros(grid.shape, np.uint8),
        )

    def noise(self, rng: np.random.Generator, cell_mm: float | Triple, box: Box | None = None) -> Array:
        """Draw smooth noise for the canvas, or for a box of it."""
        z, y, x = np.broadcast_to(cell_mm, 3) / VOXEL_MM
        return smooth_noise(rng, self.hu[box or ...].shape, (z, y, x))

    def coordinates(self, box: Box) -> tuple[Array, Array, Array]:
        """Return x, y and z within a box, shaped to broadcast together."""
        slices, rows, columns = box
        return self.x[slices, :, columns], self.y[slices, rows], self.z[slices]

    def paint(self, shape: Shape, hu: float | Array, organ: Organ | None = None, *, flesh: bool = False) -> None:
        """Paint a shape. Flesh extends the body, and anything else is painted only under the skin."""
        box, depth_mm = shape
        share = coverage(depth_mm)
        if flesh:
            added = np.maximum(share - self.inside[box], 0)
            self.hu[box] += added * (hu - AIR_HU)
            self.inside[box] += added
        else:
            self.hu[box] += share * (self.inside[box] * (hu - AIR_HU) + AIR_HU - self.hu[box])
        if organ is not None:
            self.organs[box][depth_mm > 0] = organ

    def ellipsoid(self, centre: ArrayLike, radii: ArrayLike, power: float = 2.0) -> Shape:
        """Return an ellipsoid, which a higher power makes more like a box."""
        middle, size = np.asarray(centre, np.float32), np.asarray(radii, np.float32)
        box = self._box(middle - size, middle + size)
        offsets = [axis - at for axis, at in zip(self.coordinates(box), middle, strict=True)]
        return box, _depth(offsets, list(size), power)

    def tube(self, profile: ArrayLike, power: float = 2.0) -> Shape:
        """Return a tube along z, through rows of (z, centre x, centre y, radius x, radius y) in ascending z."""
        z, x, y, across, deep = table = np.asarray(profile, np.float32).T
        box = self._box([min(x - across), min(y - deep), z[0]], [max(x + across), max(y + deep), z[-1]])
        xs, ys, zs = self.coordinates(box)
        x, y, across, deep = (np.interp(zs, z, column).astype(np.float32) for column in table[1:])
        depth_mm = _depth([xs - x, ys - y], [np.maximum(across, 0.1), np.maximum(deep, 0.1)], power)
        return box, np.where((zs >= z[0]) & (zs <= z[-1]), depth_mm, np.float32(-99))

    def rod(self, start: ArrayLike, end: ArrayLike, radius: float, end_radius: float | None = None) -> Shape:
        """Return a straight rod with round ends, which may taper."""
        a, b = np.asarray(start, np.float32), np.asarray(end, np.float32)
        radii = np.array([radius, end_radius or radius], np.float32)
        box = self._box(np.minimum(a, b) - radii.max(), np.maximum(a, b) + radii.max())
        offsets = [axis - at for axis, at in zip(self.coordinates(box), a, strict=True)]
        along = np.clip(sum(o * d for o, d in zip(offsets, (b - a) / np.sum((b - a) ** 2), strict=True)), 0, 1)
        distance = np.sqrt(sum((o - along * d) ** 2 for o, d in zip(offsets, b - a, strict=True)))
        return box, radii[0] + along * (radii[1] - radii[0]) - distance

    def _box(self, low: Sequence[float] | Array, high: Sequence[float] | Array) -> Box:
        def span(values: Array, axis: int) -> slice:
            hit = np.flatnonzero(((values > low[axis] - VOXEL_MM) & (values < high[axis] + VOXEL_MM)).any(axis=0))
            return slice(hit[0], hit[-1] + 1) if hit.size else slice(0, 0)

        slices = span(self.z.reshape(1, -1), 2)
        return slices, span(self.y[slices, :, 0], 1), span(self.x[slices, 0], 0)


def inset(shape: Shape, by_mm: float | Array) -> Shape:
    """Return a shape with its surface moved inwards."""
    return shape[0], shape[1] - by_mm


def limited(shape: Shape, depth_mm: Array) -> Shape:
    """Return the part of a shape that is also inside something else."""
    return shape[0], np.minimum(shape[1], depth_mm)


def _depth(offsets: Sequence[Array], radii: Sequence[Array], power: float) -> Array:
    """Return the depth in a superellipse, measured along the line to its centre."""
    scaled = sum((np.abs(offset) / radius + 1e-3) ** power for offset, radius in zip(offsets, radii, strict=True))
    distance = np.sqrt(
        sum((np.abs(offset) + 1e-3 * radius) ** 2 for offset, radius in zip(offsets, radii, strict=True))
    )
    return np.asarray(distance * (scaled ** (-1 / power) - 1), np.float32)
