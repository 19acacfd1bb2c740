"""Ordered-subset expectation maximisation."""

import numpy as np

from petac_imaging.physics.projector import Projector
from petac_imaging.volume import Array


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
