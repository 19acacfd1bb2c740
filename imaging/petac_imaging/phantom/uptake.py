"""Tracer uptake, painted by tissue density and organ."""

import numpy as np
from scipy import ndimage

from petac_imaging.body import filled, in_plane
from petac_imaging.phantom.canvas import Canvas, Organ, coverage
from petac_imaging.phantom.trunk import spine_y
from petac_imaging.volume import Array

TRACERS = ("FDG", "PSMA", "somatostatin", "FAPI", "choline", "random")
# The range of SUVbw for each of TRACERS. They are wider than normal, so that a network cannot rely on any one of them.
# "bowel" is the height of focal uptake in it. "random" is no tracer, but a body whose organs take up at random.
_SUV: dict[str | Organ, tuple[tuple[float, float], ...]] = {
    "lung": ((0.2, 0.8), (0.15, 0.7), (0.12, 0.6), (0.25, 0.9), (0.3, 1.0), (0.1, 1.2)),
    "fat": ((0.13, 0.5), (0.1, 0.4), (0.1, 0.4), (0.15, 0.6), (0.1, 0.45), (0.1, 0.7)),
    "muscle": ((0.45, 1.1), (0.25, 0.65), (0.25, 0.7), (0.7, 1.9), (0.7, 1.8), (0.25, 2.0)),
    "marrow": ((1.0, 3.4), (0.35, 1.5), (0.5, 1.6), (0.4, 1.2), (1.4, 4.0), (0.3, 6.0)),
    "skin": ((0.1, 1.3), (0.1, 0.8), (0.1, 0.8), (0.2, 1.4), (0.1, 0.9), (0.1, 1.6)),
    "bowel": ((1.0, 7.0), (1.0, 20.0), (1.5, 10.0), (0.3, 2.0), (1.5, 10.0), (0.3, 15.0)),
    Organ.VISCERA: ((0.9, 2.0), (0.5, 1.8), (0.8, 3.0), (0.6, 1.5), (1.2, 3.5), (0.4, 4.0)),
    Organ.BRAIN: ((2.5, 12.0), (0.03, 1.2), (0.03, 0.3), (0.03, 0.3), (0.08, 0.5), (0.03, 10.0)),
    Organ.GLAND: ((1.0, 3.0), (6.0, 22.0), (1.5, 5.0), (1.2, 5.0), (4.0, 11.0), (0.5, 15.0)),
    Organ.BLOOD: ((1.1, 2.4), (0.8, 2.6), (0.5, 1.6), (1.0, 2.4), (0.5, 1.3), (0.4, 6.0)),
    Organ.MYOCARDIUM: ((1.0, 12.0), (0.7, 1.6), (0.6, 1.5), (0.8, 2.0), (1.5, 4.0), (0.5, 12.0)),
    Organ.LIVER: ((1.6, 3.3), (3.5, 15.0), (4.0, 13.0), (0.6, 1.8), (7.0, 15.0), (0.5, 15.0)),
    Organ.SPLEEN: ((1.3, 2.9), (3.0, 13.0), (12.0, 35.0), (0.7, 1.7), (3.0, 7.0), (0.5, 20.0)),
    Organ.KIDNEY: ((1.8, 5.0), (10.0, 40.0), (8.0, 20.0), (1.3, 3.5), (7.0, 16.0), (1.0, 25.0)),
    Organ.URINE: ((4.0, 70.0), (3.0, 70.0), (4.0, 50.0), (8.0, 80.0), (1.0, 25.0), (0.5, 60.0)),
}


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Draw a number between `low` and `high` whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def paint_uptake(canvas: Canvas, tracer: str, rng: np.random.Generator) -> Array:
    """Return SUVbw on the canvas for one of `TRACERS`."""
    drawn = {part: log_uniform(rng, *spans[TRACERS.index(tracer)]) for part, spans in _SUV.items()}
    lung, muscle = drawn["lung"], drawn["muscle"]
    fat = min(drawn["fat"], 0.75 * muscle)
    tissue_hu = (canvas.hu + 1000) / np.maximum(canvas.inside, 0.05) - 1000  # without the air that shares a skin voxel
    lookup = np.interp(
        np.arange(-1000, 1048, 8), [-960, -740, -350, -130, -75, 15], [0, lung, 1.8 * lung, fat, fat, muscle]
    ).astype(np.float32)
    suv = lookup[((tissue_hu.clip(-1000, 1040) + 1000) / 8).astype(np.uint8)]

    bone = _bone_share(canvas, tissue_hu)
    soft = coverage((tissue_hu + 35) / 18)
    tense = np.maximum(canvas.noise(rng, (90, 32, 32)) - rng.uniform(0.5, 3.0), 0)
    suv += soft * tense * (muscle * rng.uniform(0, 2.5))
    in_organ = np.array([0] + [drawn[organ] for organ in list(Organ)[1:]], np.float32)[canvas.organs]
    viscera = canvas.organs == Organ.VISCERA
    in_organ += viscera * np.maximum(canvas.noise(rng, 18) - rng.uniform(0.5, 1.8), 0) * drawn["bowel"]
    _shade_brain(in_organ, canvas, rng)
    suv += (canvas.organs > 0) * (soft * (in_organ - suv) + (1 - soft) * (tissue_hu > -200) * rng.uniform(0, 0.35))
    # Foci in the bowel look much like gas in a NAC, so they must be as common. They lie in fat and beside gas too.
    foci = np.clip(canvas.noise(rng, rng.uniform(13, 24)) - rng.uniform(1.3, 2.4), 0, 0.7)
    suv += viscera * (tissue_hu > -400) * foci * (2 * drawn["bowel"])
    suv += bone * (_bone_uptake(canvas, tissue_hu, drawn["marrow"], fat, rng) - suv)

    surface = np.maximum(canvas.inside - ndimage.uniform_filter(canvas.inside, (1, 3, 3)), 0)
    suv = suv * canvas.inside + 2.5 * drawn["skin"] * surface
    variation = rng.uniform(0.05, 0.22) * canvas.noise(rng, 110) + rng.uniform(0.02, 0.16) * canvas.noise(rng, 22)
    return suv * np.exp(variation)


def _bone_share(canvas: Canvas, tissue_hu: np.ndarray) -> Array:
    """Return how much of each voxel is bone. Marrow is as light as muscle, so what a cortex encloses counts too."""
    enclosed = filled(tissue_hu > 130, in_plane(canvas.grid)) & (canvas.organs == Organ.NONE)
    # The spinal canal, the skull and the ring of the pelvis enclose soft tissue.
    beside_cortex = ndimage.maximum_filter(tissue_hu > 130, (1, 3, 3))
    return np.maximum(np.clip((tissue_hu - 70) / 70, 0, 1), enclosed & beside_cortex & (tissue_hu > -150))


def _bone_uptake(canvas: Canvas, tissue_hu: np.ndarray, marrow: float, fat: float, rng: np.random.Generator) -> Array:
    """Return SUVbw for voxels of bone. Cortex takes up nothing, and red marrow thins out away from the spine."""
    off_spine_mm = np.hypot(canvas.x, canvas.y - spine_y(canvas.z))
    red = rng.uniform(0.4, 0.8) + 0.4 * np.exp(-((off_spine_mm / 45) ** 2))
    red = red * np.clip((rng.uniform(170, 240) - np.abs(canvas.x)) / 60, 0, 1)
    red *= np.clip((canvas.z - rng.uniform(-560, -430)) / 90, 0, 1) * np.clip((390 - canvas.z) / 90, 0.2, 1)
    not_mineral = np.clip((1150 - tissue_hu) / 950, 0.05, 1)
    return not_mineral * (1.3 * fat + red * (marrow - 1.3 * fat))


def _shade_brain(suv: Array, canvas: Canvas, rng: np.random.Generator) -> None:
    """Lower the white matter and the fluid in `suv`, since the cortex and the deep nuclei take up far more."""
    brain = canvas.organs == Organ.BRAIN
    if brain.any():
        depth = ndimage.uniform_filter(brain.astype(np.float32), 7)
        white = np.clip((depth - 0.85) * 7, 0, 1) * coverage(4 * (canvas.noise(rng, 13) + 0.5))
        fluid = np.clip((rng.uniform(0.5, 0.72) - depth) * 6, 0, 1)
        suv[brain] *= ((1 - rng.uniform(0.5, 0.7) * white) * (1 - 0.8 * fluid))[brain]
