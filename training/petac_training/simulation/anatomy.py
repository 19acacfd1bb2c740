"""One person's anatomy between two levels: procedural, or a real CT extended procedurally, with variations."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from petac_imaging.body import filled, in_plane
from petac_imaging.phantom.build import Build, random_build
from petac_imaging.phantom.canvas import Canvas, Organ, canvas_grid
from petac_imaging.phantom.head import SCALP
from petac_imaging.phantom.limbs import draw_arms, draw_hip_prosthesis
from petac_imaging.phantom.person import draw_person
from petac_imaging.phantom.trunk import cavity, spine_y
from petac_imaging.volume import AIR_HU
from petac_training.simulation.lungs import add_fluid, inflate, set_density
from petac_training.simulation.pieces import Piece

_ARMPIT_MM = 85.0
_SKULL_MM = 360.0
_SEAM_MM = 14.0


def draw_anatomy(low_mm: float, high_mm: float, piece: Piece | None, rng: np.random.Generator) -> tuple[Canvas, Build]:
    canvas = Canvas.blank(canvas_grid(low_mm, high_mm))
    build = random_build(rng)
    if piece is not None:
        build = replace(build, fat_mm=piece.fat_mm, breast_mm=0.0, arms_up=bool(rng.random() < 0.7))
        _fit_to(canvas, build, piece)
    draw_person(canvas, build, rng)
    if piece is not None:
        _join(canvas, build, piece, rng)
    # Fat presses on the lungs, and the procedural ones are drawn at a deeper breath than most of the CTs show.
    inflate(canvas, rng.normal(0.5 - build.fat_mm / 7 - 5.5 * (piece is None), 4.5))
    if not build.arms_up:
        draw_arms(canvas, build, rng)
    if rng.random() < (0.1 if piece is None else 0.4):
        _fatten(canvas, build, rng)
    set_density(canvas, rng)
    add_fluid(canvas, rng)
    if rng.random() < 0.05:
        draw_hip_prosthesis(canvas, rng.choice([-1, 1]))
    return canvas, build


def _fit_to(canvas: Canvas, build: Build, piece: Piece) -> None:
    """Stretch each slice's coordinates so that the procedural skin and organs fall on the real ones."""
    levels_mm = piece.levels_mm
    # Between the armpits and the skull the outline depends on the arms, so it is no guide.
    usable = ((levels_mm < _ARMPIT_MM) | ((levels_mm > _SKULL_MM) & (levels_mm < 440))) & (piece.outline[:, 2] > 30)
    if not usable.any():
        return
    levels_mm, real = levels_mm[usable], ndimage.gaussian_filter1d(piece.outline[usable], 2, axis=0, mode="nearest")
    skin = np.concatenate([build.skin(), SCALP])
    drawn = np.stack([np.interp(levels_mm, skin[:, 0], column) for column in skin.T[1:]], axis=1)
    beyond_mm = np.maximum(np.maximum(levels_mm[0] - canvas.z, canvas.z - levels_mm[-1]), 0)
    hold = np.exp(-((beyond_mm / 220) ** 2))
    for axis, coordinate in enumerate((canvas.x, canvas.y)):
        scale = 1 + hold * (np.interp(canvas.z, levels_mm, drawn[:, 2 + axis] / real[:, 2 + axis]) - 1)
        coordinate -= np.interp(canvas.z, levels_mm, real[:, axis])
        coordinate *= scale
        coordinate += np.interp(canvas.z, levels_mm, drawn[:, axis])


def _join(canvas: Canvas, build: Build, piece: Piece, rng: np.random.Generator) -> None:
    levels_mm = piece.levels_mm
    _, here, there = np.intersect1d(np.rint(canvas.z.ravel()), np.rint(levels_mm), return_indices=True)
    if not here.size:
        return
    z, hu, inside = canvas.z[here], piece.hu[there], piece.inside[there]
    depth_mm = np.minimum(z - levels_mm[0], levels_mm[-1] - z)
    if not build.arms_up:
        # The real CTs have raised arms. Keep the trunk below them, and the skull without them.
        depth_mm = np.minimum(depth_mm, np.maximum(_ARMPIT_MM + _SEAM_MM - z, z - 300))
        arm = (z > 300) & (np.abs(canvas.x[here]) > 95)
        hu, inside = np.where(arm, AIR_HU, hu), np.where(arm, 0, inside)

    # Most of the CTs have contrast agent, which a PET patient has not.
    box, in_cavity_mm = cavity(canvas, build)
    viscera = np.zeros(canvas.grid.shape, bool)
    viscera[box] = in_cavity_mm > 12
    viscera = viscera[here] & (z > -210) & (np.hypot(canvas.x[here], np.minimum(canvas.y[here] - spine_y(z), 0)) > 30)
    hu = np.where(viscera & (hu > 45), 45 + 0.06 * (hu - 45), hu)
    hu = np.where(hu > 100, 100 + (hu - 100) * rng.uniform(0.8, 1.25), hu)
    hu += inside * (np.abs(hu) < 150) * rng.normal(-4, 8)

    share = np.clip(depth_mm / _SEAM_MM, 0, 1)
    canvas.hu[here] += share * (hu - canvas.hu[here])
    canvas.inside[here] += share * (inside - canvas.inside[here])
    skull = here[((z > 395) & (share == 1)).ravel()]
    if skull.size:
        bone = canvas.hu[skull] > 150
        brain = filled(bone, in_plane(canvas.grid)) & ~bone & (np.abs(canvas.x[skull]) < 80)
        canvas.organs[skull] = np.where(brain, Organ.BRAIN, Organ.NONE)


def _fatten(canvas: Canvas, build: Build, rng: np.random.Generator) -> None:
    """Grow the skin outwards by up to 3 cm, unevenly, and hardly at all on the head and the shins."""
    nearness = ndimage.uniform_filter(ndimage.uniform_filter(canvas.inside, (3, 11, 11)), (3, 11, 11))
    amount = rng.uniform(0.1, 0.4) * (1 + 0.3 * canvas.noise(rng, 150))
    amount *= np.interp(canvas.z, [-900, -500, 150, 280], [0.1, 1, 1, 0]).astype(np.float32)
    depth_mm = (nearness - np.maximum(0.5 - amount, 0.04)) * 70 - 20 * (amount < 0.03)
    canvas.paint(((slice(None),) * 3, depth_mm), build.fat_hu, flesh=True)
