"""How far a patient has moved between two PET images whose uptake differs.

Uptake changes from frame to frame, but the skin, the lungs and the organs keep their edges. So the directions of edges
are compared, and not brightness. Each side of each slab of the body is matched on its own, so that a turn shows too.
"""

from functools import partial
from itertools import pairwise

import numpy as np
import scipy  # it loads scipy.signal at first use, which spares a static scan a third of its start-up
from scipy import ndimage

from petac_imaging.cores import in_order
from petac_imaging.resample import resample, smooth
from petac_imaging.volume import Array, Box, Volume

VOXEL_MM = 8.0
REACH = 8  # the largest shift that is looked for, in voxels along each axis
SLAB_MM = 200.0
LEAST_MATCH = 0.55  # the correlation below which a part is too noisy, or too unlike the reference, to be placed
_FAINT_EDGE = 0.25  # of the logarithm, from one voxel to the next; fainter edges, such as those of noise, count less
_COST_PER_VOXEL = 0.004  # of correlation. A leg looks alike along its length, and so counts as not moved along it.


class Landmarks:
    """The edges of a reference image, part by part."""

    def __init__(self, reference: Volume) -> None:
        self._grid = reference.grid.upright().with_spacing((VOXEL_MM, VOXEL_MM, VOXEL_MM))
        values = self._relative(reference)
        self._edges = _edge_directions(values)
        self._parts = _parts(values > 0.5)

    def shifts_mm(self, image: Volume) -> list[float | None]:
        """Return how far each part lies from its place in the reference, or None for one that was not found."""
        edges = _edge_directions(self._relative(image))
        edges = np.pad(edges, [(0, 0), *[(REACH, REACH)] * 3], mode="edge")
        return list(in_order(partial(self._shift_mm, edges), self._parts))

    def _relative(self, image: Volume) -> Array:
        """Return the smoothed image over its typical value, which a hot organ changes little."""
        values = smooth(np.maximum(resample(image, self._grid).array, 0), 14.0, self._grid.spacing_mm)
        typical = values.sum() / max(np.sqrt(values).sum(), 1e-30)
        return values / max(typical**2, 1e-30)

    def _shift_mm(self, padded: Array, part: Box) -> float | None:
        known = self._edges[:, *part]
        around = padded[:, *(slice(axis.start, axis.stop + 2 * REACH) for axis in part)]
        product = scipy.signal.fftconvolve(around, known[:, ::-1, ::-1, ::-1], "valid", axes=(1, 2, 3)).sum(axis=0)
        energy = scipy.signal.correlate(np.square(around).sum(axis=0), np.ones_like(known[0]), "valid", "fft")
        match = product / np.sqrt(np.maximum(energy, 1) * np.square(known).sum())
        score = match - _COST_PER_VOXEL * np.linalg.norm(np.indices(match.shape) - REACH, axis=0)
        peak = np.unravel_index(score.argmax(), score.shape)
        if match[peak] < LEAST_MATCH:
            return None
        shift = np.subtract(peak, REACH, dtype=float)
        for axis, index in enumerate(peak):
            if 0 < index < 2 * REACH:  # a parabola through three values places the peak between voxels
                before, top, after = score[*peak[:axis], index - 1 : index + 2, *peak[axis + 1 :]]
                shift[axis] += 0.5 * (before - after) / min(before - 2 * top + after, -1e-9)
        return float(np.linalg.norm(shift) * VOXEL_MM)


def _edge_directions(relative: Array) -> Array:
    """Return each edge's direction without its sign, as six channels. At first a lung outshines the liver."""
    logarithm = np.log(relative + 0.2)
    slopes = np.stack([ndimage.correlate1d(logarithm, [-0.5, 0, 0.5], axis, mode="nearest") for axis in range(3)])
    unit = slopes / np.sqrt(np.square(slopes).sum(axis=0) + _FAINT_EDGE**2)
    squares = np.square(unit)
    return np.concatenate([squares - squares.mean(axis=0), np.float32(np.sqrt(2)) * unit * np.roll(unit, 1, axis=0)])


def _parts(body: np.ndarray) -> list[Box]:
    """Return a box around the left and the right half of each slab of the body."""
    body = ndimage.binary_dilation(ndimage.binary_opening(body), iterations=2)
    cuts = np.linspace(0, len(body), max(round(len(body) * VOXEL_MM / SLAB_MM), 1) + 1).astype(int).tolist()
    parts: list[Box] = []
    for low, high in pairwise(cuts):
        for _, rows, columns in ndimage.find_objects(body[low:high].view(np.uint8)):
            middle = (columns.start + columns.stop) // 2
            halves = slice(columns.start, middle), slice(middle, columns.stop)
            parts += [(slice(low, high), rows, half) for half in halves if half.stop > half.start]
    return parts
