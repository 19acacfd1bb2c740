"""A parallel-beam projector held as sparse matrices, which multiply all slices at once, and OSEM through it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from math import ceil

import numpy as np
from scipy import sparse

from petac_imaging.cores import in_order
from petac_imaging.volume import Array, Mask

BLOCK = 4  # pixels a side
SLICES_AT_ONCE = 32


@dataclass(frozen=True, eq=False)
class Projector:
    """Images are handled as columns, (pixel in the field of view, slice).

    A sinogram is (angle, radial bin, time-of-flight bin, slice) and holds line integrals over centimetres. Its angles
    are stored subset after subset.
    """

    field: Mask
    radius_mm: Array  # of each pixel in the field
    subsets: tuple[sparse.csc_array, ...]
    subset_shape: tuple[int, int, int]

    def within(self, rows: slice, columns: slice) -> "Projector":
        """Return a projector with the same sinograms for images that are cut to a box.

        Reconstruction starts from activity everywhere, and converges differently without it. So the pixels outside
        are kept as large blocks, which follow the box's own in the columns and are no part of an image.
        """
        y, x = np.indices(self.field.shape)
        pixels = y * self.field.shape[1] + x
        groups = pixels.size + pixels[y // BLOCK, x // BLOCK]
        groups[rows, columns] = pixels[rows, columns]
        _, first, group = np.unique(groups[self.field], return_index=True, return_inverse=True)
        joining = sparse.csc_array((np.ones(len(group), np.float32), (np.arange(len(group)), group)))
        subsets = tuple(matrix @ joining for matrix in self.subsets)
        return Projector(self.field[rows, columns], self.radius_mm[first], subsets, self.subset_shape)

    def columns(self, array: Array) -> Array:
        """Turn a stack of slices into columns."""
        columns = np.zeros((len(self.radius_mm), len(array)), np.float32)
        columns[: self.field.sum()] = array[:, self.field].T
        return columns

    def image(self, columns: Array) -> Array:
        """Turn columns back into a stack of slices."""
        array = np.zeros((columns.shape[1], *self.field.shape), np.float32)
        array[:, self.field] = columns[: self.field.sum()].T
        return array

    def project_subset(self, subset: int, columns: Array) -> Array:
        """Return the sinogram of one subset of the angles."""
        return (self.subsets[subset] @ columns).reshape(*self.subset_shape, -1)

    def back_project_subset(self, subset: int, sinogram: Array) -> Array:
        """Return the columns that one subset's sinogram projects back to."""
        full = np.broadcast_to(sinogram, (*self.subset_shape, sinogram.shape[-1]))
        return self.subsets[subset].T @ full.reshape(-1, sinogram.shape[-1])

    def project(self, columns: Array) -> Array:
        """Return the whole sinogram."""
        return np.concatenate([self.project_subset(subset, columns) for subset in range(len(self.subsets))])

    def line_integrals(self, columns: Array) -> Array:
        """Return the sinogram without time of flight, in one bin."""
        return self.project(columns).sum(axis=2, keepdims=True)

    def split(self, sinogram: Array) -> list[Array]:
        """Cut a sinogram into its subsets."""
        return np.split(sinogram, len(self.subsets))

    def mean_over_lines(self, sinogram: Array) -> Array:
        """Return, for each pixel, the mean of a sinogram over the lines through it."""
        total = sum(self.back_project_subset(subset, part) for subset, part in enumerate(self.split(sinogram)))
        weight = sum(matrix.sum(axis=0) for matrix in self.subsets)
        return np.asarray(total / np.asarray(weight)[:, None], dtype=np.float32)


@lru_cache(maxsize=24)
def projector(
    size: int, pixel_mm: float, angles: int = 64, subsets: int = 8, tof_fwhm_mm: float | None = None
) -> Projector:
    """Build the projector for square slices of `size` pixels. Its field of view is the inscribed circle.

    A pixel is shared linearly between two radial bins and, with time of flight, between two bins `tof_fwhm_mm` apart.
    That triangle has the variance of the Gaussian kernel within 8 %, at a fraction of its cost.
    """
    y, x = (np.indices((size, size)) - (size - 1) / 2) * pixel_mm
    half_mm = (size - 1) / 2 * pixel_mm
    field = np.hypot(x, y) <= half_mm
    x, y = x[field][:, None], y[field][:, None]
    per_subset = angles // subsets
    radial_bins = size + 2
    tof_bins = 1 if tof_fwhm_mm is None else int(2 * half_mm / tof_fwhm_mm) + 3
    matrices = []
    # Successive subsets lie far apart in angle, which makes OSEM converge evenly.
    for first in np.argsort(np.arange(subsets) * 0.618 % 1):
        index = first + subsets * np.arange(per_subset)
        theta = np.pi * (index + 0.5) / angles
        rows, weights = _shared((x * np.cos(theta) + y * np.sin(theta) + half_mm) / pixel_mm + 0.5)
        rows += radial_bins * np.arange(per_subset)[:, None]
        if tof_fwhm_mm is not None:
            # The bins shift from angle to angle, so that their edges leave no pattern in the image.
            bins, shares = _shared((y * np.cos(theta) - x * np.sin(theta) + half_mm) / tof_fwhm_mm + index * 0.382 % 1)
            rows = rows[..., None] * tof_bins + bins[..., None, :]
            weights = weights[..., None] * shares[..., None, :]
        starts = np.arange(len(x) + 1, dtype=np.int32) * rows[0].size
        values = (weights.ravel() * pixel_mm / 10).astype(np.float32)
        shape = (per_subset * radial_bins * tof_bins, len(x))
        matrices.append(sparse.csc_array((values, rows.ravel(), starts), shape=shape))
    radius_mm = np.hypot(x, y).astype(np.float32)
    return Projector(field, radius_mm, tuple(matrices), (per_subset, radial_bins, tof_bins))


def _shared(position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the two bins around each position and their shares, along a new last axis."""
    low = np.floor(position)
    share = position - low
    return np.stack([low, low + 1], axis=-1).astype(np.int32), np.stack([1 - share, share], axis=-1)


def by_slices(work: Callable[[slice], Array], count: int) -> Array:
    """Join columns or sinograms that the cores compute for a few slices at a time, which fit their caches."""
    edges = np.linspace(0, count, ceil(count / SLICES_AT_ONCE) + 1).astype(int).tolist()
    return np.concatenate(list(in_order(work, [slice(*part) for part in pairwise(edges)])), axis=-1)


def osem(
    projector: Projector,
    sinogram: Array,
    iterations: int,
    *,
    survival: Array | None = None,
    background: Array | None = None,
    field_radius_mm: float = np.inf,
) -> Array:
    """Reconstruct image columns from a sinogram. Without `survival` the image is not corrected for attenuation."""
    measured = projector.split(sinogram)
    floor = np.float32(1e-6 * sinogram.mean() + 1e-20)
    extra = projector.split(np.full((len(sinogram), 1, 1, 1), floor) if background is None else background + floor)
    factors = projector.split(np.ones((len(sinogram), 1, 1, 1), np.float32) if survival is None else survival)
    inverse_sensitivity = [1 / projector.back_project_subset(subset, part) for subset, part in enumerate(factors)]
    image = np.where(projector.radius_mm <= field_radius_mm, sinogram.mean(axis=(0, 1, 2)) / 10 + floor, 0)
    for _ in range(iterations):
        for subset, factor in enumerate(factors):
            expected = projector.project_subset(subset, image) * factor + extra[subset]
            # The floor keeps a pixel that one subset saw no count in from staying at zero for ever.
            ratio: np.ndarray = (measured[subset] + floor) * factor / expected
            image *= projector.back_project_subset(subset, ratio) * inverse_sensitivity[subset]
            image[image < floor * 1e-6] = 0  # denormal numbers would slow everything down
    return image
