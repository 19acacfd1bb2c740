"""Lungs: how full they are, how dense that makes them, disease, and breathing.

Without time of flight, a NAC hardly shows a lung's density: a denser lung takes up more tracer, and the reconstruction
takes about as much away again for its attenuation. What a NAC does show is the lung's size. A chest holds about the
same lung tissue however much air is in it, so the simulated lungs keep that relation, and a network can learn it.
"""

import numpy as np
from scipy import ndimage

from petac_imaging.phantom.canvas import VOXEL_MM, Canvas, coverage
from petac_imaging.phantom.trunk import lung_share
from petac_imaging.volume import AIR_HU

# The lungs' widest cross-section times their density over water's. The real chests give 40 to 59, and one 29.
TISSUE_CM2 = 50.0
_USUAL_AREA_CM2 = 190.0
_SHARE_OF_WIDEST = ([-70, -30, 10, 50, 90, 130, 170, 195], [0, 0.25, 0.75, 0.95, 0.9, 0.62, 0.22, 0])  # by level
_LEAST_VOXELS = 500
_REACH = 7  # voxels over which a breath displaces the lung's neighbours


def inflate(canvas: Canvas, by_mm: float) -> None:
    """Move the lungs' surface outwards, or inwards, and the ribs, the heart and the diaphragm with it."""
    lung = lung_share(canvas)
    if lung.sum() < _LEAST_VOXELS:
        return
    nearness = ndimage.uniform_filter(ndimage.uniform_filter(lung, _REACH), _REACH)
    moved = nearness > 1e-3
    shift = _REACH * np.clip(by_mm, -15, 8) / VOXEL_MM
    sources = [
        index + shift * slope[moved] for index, slope in zip(moved.nonzero(), np.gradient(nearness), strict=True)
    ]
    for array, order in ((canvas.hu, 1), (canvas.inside, 1), (canvas.organs, 0)):
        array[moved] = ndimage.map_coordinates(array, sources, order=order, mode="nearest")


def set_density(canvas: Canvas, rng: np.random.Generator, tissue_factor: float = 1.0) -> None:
    """Give the lungs the density that goes with their size. A child's hold more tissue for it."""
    lung = lung_share(canvas)
    if lung.sum() < _LEAST_VOXELS:
        return
    # A slab that holds only the tip of a lung says little of its width: three usual slices are counted in.
    widest_slices = np.interp(canvas.z, *_SHARE_OF_WIDEST).sum()
    area_cm2 = (lung.sum() * VOXEL_MM**2 / 100 + 3 * _USUAL_AREA_CM2) / (widest_slices + 3)
    density = tissue_factor * np.clip(TISSUE_CM2 / area_cm2 * np.exp(rng.normal(0, 0.14)), 0.1, 0.45)
    change_hu = AIR_HU * (1 - density) - np.median(canvas.hu[lung > 0.99]) + rng.uniform(0, 30) * canvas.noise(rng, 70)
    canvas.hu += lung * change_hu * (canvas.hu > -975)
    np.maximum(canvas.hu, AIR_HU, out=canvas.hu)


def add_fluid(canvas: Canvas, rng: np.random.Generator) -> None:
    """Give one in five an effusion, a missing lung or a consolidation."""
    if (draw := rng.random()) >= 0.2:
        return
    side = rng.choice([-1, 1]) * canvas.x > 0
    if draw < 0.08:
        fluid_mm = canvas.y - rng.uniform(15, 70) - 0.2 * canvas.z - 99 * (~side & (rng.random() < 0.6))
    elif draw < 0.1:
        fluid_mm = np.where(side, 99, -99)
    else:
        fluid_mm = 14 * (canvas.noise(rng, 55) - rng.uniform(0.8, 1.8)) - 99 * ~side
    # A blurred lung reaches the voxels that it shares with the chest wall, which would stay as a dark seam.
    fluid = coverage(fluid_mm) * ndimage.maximum_filter(lung_share(canvas), 3) * (canvas.hu < 0)
    canvas.hu += fluid * (15 - canvas.hu)


def breathe(canvas: Canvas, arrays: list[np.ndarray], rng: np.random.Generator) -> None:
    """Blur along z around the diaphragm, in place."""
    weight = np.exp(-(((canvas.z + 20) / 110) ** 2)) * np.exp(-((canvas.x / 130) ** 6)) * coverage((75 - canvas.y) / 6)
    sigma = rng.uniform(1, 7) / VOXEL_MM
    if weight.max() > 0.05:
        for array in arrays:
            array += weight * (ndimage.gaussian_filter1d(array, sigma, axis=0, mode="nearest", truncate=2) - array)
