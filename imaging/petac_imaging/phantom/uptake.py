"""Tracer uptake, painted by tissue density and organ."""

import numpy as np
from scipy import ndimage

from petac_imaging.phantom.canvas import Canvas, Organ, coverage
from petac_imaging.volume import Array

# The range of SUVbw in each tissue. They are wider than normal, so that a network cannot rely on any one of them.
_TISSUES = {
    "FDG": {"lung": (0.2, 0.8), "fat": (0.13, 0.5), "muscle": (0.45, 1.1), "marrow": (0.6, 2.6), "skin": (0.1, 1.3)},
    "PSMA": {"lung": (0.15, 0.7), "fat": (0.1, 0.4), "muscle": (0.25, 0.65), "marrow": (0.3, 1.4), "skin": (0.1, 0.8)},
}
_ORGANS = {
    "FDG": {
        Organ.VISCERA: (0.9, 2.0),
        Organ.BRAIN: (2.5, 12.0),
        Organ.GLAND: (1.0, 3.0),
        Organ.BLOOD: (1.1, 2.4),
        Organ.MYOCARDIUM: (1.0, 12.0),
        Organ.LIVER: (1.6, 3.3),
        Organ.SPLEEN: (1.3, 2.9),
        Organ.KIDNEY: (1.8, 5.0),
        Organ.URINE: (4.0, 70.0),
    },
    "PSMA": {
        Organ.VISCERA: (0.5, 1.8),
        Organ.BRAIN: (0.03, 1.2),
        Organ.GLAND: (6.0, 22.0),
        Organ.BLOOD: (0.8, 2.6),
        Organ.MYOCARDIUM: (0.7, 1.6),
        Organ.LIVER: (3.5, 15.0),
        Organ.SPLEEN: (3.0, 13.0),
        Organ.KIDNEY: (10.0, 40.0),
        Organ.URINE: (3.0, 70.0),
    },
}
TRACERS = tuple(_TISSUES)


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def paint_uptake(canvas: Canvas, tracer: str, rng: np.random.Generator) -> Array:
    """SUVbw on the canvas."""
    lung, fat, muscle, marrow, skin = (log_uniform(rng, *span) for span in _TISSUES[tracer].values())
    fat = min(fat, 0.75 * muscle)
    tissue_hu = (canvas.hu + 1000) / np.maximum(canvas.inside, 0.05) - 1000  # without the air that shares a skin voxel
    levels_hu = [-960, -740, -350, -130, -75, 15, 85, 160, 420, 1000]
    values = [0, lung, 1.8 * lung, fat, fat, muscle, muscle, marrow, 0.8 * marrow, 0.15]
    lookup = np.interp(np.arange(-1000, 1048, 8), levels_hu, values).astype(np.float32)
    suv = lookup[((tissue_hu.clip(-1000, 1040) + 1000) / 8).astype(np.uint8)]
    # Below the hips the marrow is yellow.
    suv = np.where((tissue_hu > 85) & (canvas.z < rng.uniform(-560, -420)), np.minimum(suv, 0.7 * muscle), suv)

    soft = coverage((tissue_hu + 35) / 18) * coverage((170 - tissue_hu) / 20)
    tense = np.maximum(canvas.noise(rng, (90, 32, 32)) - rng.uniform(0.5, 3.0), 0)
    suv += soft * tense * (muscle * rng.uniform(0, 2.5))
    by_organ = np.array([0] + [log_uniform(rng, *_ORGANS[tracer][organ]) for organ in list(Organ)[1:]], np.float32)
    in_organ = by_organ[canvas.organs]
    loops = np.maximum(canvas.noise(rng, 18) - rng.uniform(0.5, 1.8), 0) * log_uniform(
        rng, 1, 7 if tracer == "FDG" else 20
    )
    in_organ += loops * (canvas.organs == Organ.VISCERA)
    _shade_brain(in_organ, canvas, rng)
    suv += (canvas.organs > 0) * (soft * (in_organ - suv) + (1 - soft) * (tissue_hu > -200) * rng.uniform(0, 0.35))

    surface = np.maximum(canvas.inside - ndimage.uniform_filter(canvas.inside, (1, 3, 3)), 0)
    suv = suv * canvas.inside + 2.5 * skin * surface
    variation = rng.uniform(0.05, 0.22) * canvas.noise(rng, 110) + rng.uniform(0.02, 0.16) * canvas.noise(rng, 22)
    return suv * np.exp(variation)


def _shade_brain(suv: Array, canvas: Canvas, rng: np.random.Generator) -> None:
    """The cortex and the deep nuclei take up several times as much as the white matter."""
    brain = canvas.organs == Organ.BRAIN
    if brain.any():
        depth = ndimage.uniform_filter(brain.astype(np.float32), 7)
        white = np.clip((depth - 0.85) * 7, 0, 1) * coverage(4 * (canvas.noise(rng, 13) + 0.5))
        fluid = np.clip((rng.uniform(0.5, 0.72) - depth) * 6, 0, 1)
        suv[brain] *= ((1 - rng.uniform(0.5, 0.7) * white) * (1 - 0.8 * fluid))[brain]
