"""One person's anatomy between two levels: procedural, or a real CT extended procedurally, with variations."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from petac_imaging.body import filled, in_plane
from petac_imaging.phantom.build import Build, random_build
from petac_imaging.phantom.canvas import VOXEL_MM, Canvas, Organ, canvas_grid
from petac_imaging.phantom.head import SCALP
from petac_imaging.phantom.limbs import draw_arms, draw_hip_prosthesis
from petac_imaging.phantom.scan import draw_person
from petac_imaging.phantom.trunk import cavity, spine_y
from petac_imaging.volume import AIR_HU
from petac_training.simulation.lungs import add_fluid, inflate, set_density
from petac_training.simulation.real_cts import RealCt

_ARMPIT_MM = 85.0
_SKULL_MM = 360.0
SEAM_MM = 14.0  # over this length a real CT fades into the procedural body


def draw_anatomy(
    low_mm: float, high_mm: float, ct: RealCt | None, rng: np.random.Generator, childhood: float = 0.0
) -> tuple[Canvas, Build]:
    """Draw one person at an adult's size. `childhood` runs from 0 for an adult to 1 for a child of five."""
    canvas = Canvas.blank(canvas_grid(low_mm, high_mm))
    build = random_build(rng)
    build = replace(build, fat_mm=build.fat_mm * (1 - 0.6 * childhood), breast_mm=build.breast_mm * (childhood < 0.4))
    if ct is not None:
        canvas.z = ct.level_at(canvas.z)
        # Real shoulders are kept wherever the scan shows them. Elsewhere procedural arms may lie beside the body.
        own_shoulders = min(canvas.z.max(), ct.levels_mm[-1] - 140) > _ARMPIT_MM
        arms_up = not ct.arms_down and (own_shoulders or rng.random() < 0.65)
        build = replace(build, fat_mm=ct.fat_mm, breast_mm=0.0, arms_up=arms_up)
        _fit_to(canvas, build, ct)
    draw_person(canvas, build, rng)
    if ct is not None:
        _join(canvas, build, ct, rng)
    # Fat presses on the lungs, and the procedural ones are drawn at a deeper breath than the CTs show.
    inflate(canvas, rng.normal(-5 - build.fat_mm / 7, 4.5) if ct is None else rng.normal(-1, 3.5))
    if not (build.arms_up or (ct and ct.arms_down)):
        draw_arms(canvas, build, rng)
    if not childhood and rng.random() < (0.1 if ct is None else 0.2):
        _fatten(canvas, build, rng)
    canvas.hu -= 0.25 * childhood * np.maximum(canvas.hu - 60, 0)
    set_density(canvas, rng, 1 + 0.4 * childhood)
    add_fluid(canvas, rng)
    if not childhood and rng.random() < 0.05:
        draw_hip_prosthesis(canvas, rng.choice([-1, 1]))
    return canvas, build


def _fit_to(canvas: Canvas, build: Build, ct: RealCt) -> None:
    """Stretch each slice's coordinates so that the procedural skin and organs fall on the real ones."""
    levels_mm = ct.levels_mm
    # Between the armpits and the skull the outline depends on the arms, so it is no guide.
    usable = ((levels_mm < _ARMPIT_MM) | ((levels_mm > _SKULL_MM) & (levels_mm < 440))) & (ct.outline[:, 2] > 30)
    if not usable.any():
        return
    levels_mm, real = levels_mm[usable], ndimage.gaussian_filter1d(ct.outline[usable], 2, axis=0, mode="nearest")
    skin = np.concatenate([build.skin(), SCALP])
    drawn = np.stack([np.interp(levels_mm, skin[:, 0], column) for column in skin.T[1:]], axis=1)
    beyond_mm = np.maximum(np.maximum(levels_mm[0] - canvas.z, canvas.z - levels_mm[-1]), 0)
    hold = np.exp(-((beyond_mm / 220) ** 2))
    for axis, coordinate in enumerate((canvas.x, canvas.y)):
        scale = 1 + hold * (np.interp(canvas.z, levels_mm, drawn[:, 2 + axis] / real[:, 2 + axis]) - 1)
        coordinate -= np.interp(canvas.z, levels_mm, real[:, axis])
        coordinate *= scale
        coordinate += np.interp(canvas.z, levels_mm, drawn[:, axis])


def _join(canvas: Canvas, build: Build, ct: RealCt, rng: np.random.Generator) -> None:
    """Put the real CT in place of the procedural body, whose organs still say where the uptake goes."""
    levels_mm = ct.levels_mm
    positions_mm = canvas.grid.origin_mm[2] + VOXEL_MM * np.arange(canvas.grid.shape[0])
    _, here, there = np.intersect1d(np.rint(positions_mm), np.rint(ct.positions_mm), return_indices=True)
    if not here.size:
        return
    z, hu, inside = canvas.z[here], ct.hu[there], ct.inside[there]
    depth_mm = np.minimum(z - levels_mm[0], levels_mm[-1] - z)
    if not (build.arms_up or ct.arms_down):
        # This CT has raised arms. Keep the trunk below them, and the skull without them.
        depth_mm = np.minimum(depth_mm, np.maximum(_ARMPIT_MM + SEAM_MM - z, z - 300))
        arm = (z > 300) & (np.abs(canvas.x[here]) > 95)
        hu, inside = np.where(arm, AIR_HU, hu), np.where(arm, 0, inside)

    # Many CTs have contrast agent in the blood or the bowel, which a PET patient has not.
    box, in_cavity_mm = cavity(canvas, build)
    cavity_mm = np.zeros(canvas.grid.shape, np.float32)
    cavity_mm[box] = in_cavity_mm
    off_spine = np.hypot(canvas.x[here], np.minimum(canvas.y[here] - spine_y(z), 0)) > 30
    viscera = (cavity_mm[here] > 6) & off_spine
    # In the great vessels it can be as dense as cortex, and left there it would teach a network to draw bone.
    mediastinum = viscera & (cavity_mm[here] > 14) & (z > -210) & (np.abs(canvas.x[here]) < 70)
    no_bone = (~ct.skeleton[there] | mediastinum) if ct.enhanced else (~ct.skeleton[there] & (z < -110))
    hu = np.where(viscera & (hu > 45) & no_bone, 45 + 0.06 * (hu - 45), hu)
    hu = np.where(hu > 100, 100 + (hu - 100) * rng.uniform(0.85, 1.3), hu)
    # Where the procedural lungs lie, the real body may have liver or heart.
    unlabelled = viscera & (canvas.organs[here] == Organ.NONE) & (z > -90) & (z < 170)
    liver = (canvas.x[here] < -25) & (z < 30)
    canvas.organs[here] = np.where(unlabelled, np.where(liver, Organ.LIVER, Organ.BLOOD), canvas.organs[here])
    hu += inside * (np.abs(hu) < 150) * rng.normal(-4, 8)

    share = np.clip(depth_mm / SEAM_MM, 0, 1)
    canvas.hu[here] += share * (hu - canvas.hu[here])
    canvas.inside[here] += share * (inside - canvas.inside[here])
    skull = here[((z > 372) & (share > 0.5)).ravel()]
    if skull.size:
        bone = canvas.hu[skull] > 150
        brain = filled(bone, in_plane(canvas.grid)) & ~bone & (np.abs(canvas.x[skull]) < 80)
        enclosed = (brain.sum(axis=(1, 2), keepdims=True) * VOXEL_MM**2 > 4000) | (canvas.z[skull] > 440)
        canvas.organs[skull] = np.where(enclosed, np.where(brain, Organ.BRAIN, Organ.NONE), canvas.organs[skull])


def _fatten(canvas: Canvas, build: Build, rng: np.random.Generator) -> None:
    """Grow the skin outwards by up to 3 cm, unevenly, and hardly at all on the head and the shins."""
    nearness = ndimage.uniform_filter(ndimage.uniform_filter(canvas.inside, (3, 11, 11)), (3, 11, 11))
    amount = rng.uniform(0.1, 0.4) * (1 + 0.3 * canvas.noise(rng, 150))
    amount *= np.interp(canvas.z, [-900, -500, 150, 280], [0.1, 1, 1, 0]).astype(np.float32)
    depth_mm = (nearness - np.maximum(0.5 - amount, 0.04)) * 70 - 20 * (amount < 0.03)
    canvas.paint(((slice(None),) * 3, depth_mm), build.fat_hu, flesh=True)
