"""The trunk: body wall, lungs, heart and the organs of the abdomen."""

import numpy as np

from petac_imaging.phantom.build import Build
from petac_imaging.phantom.canvas import Canvas, Organ, Shape, coverage, inset, limited
from petac_imaging.volume import Array

TRUNK_POWER = 2.5
# z, half width, front, back of the space inside the ribs, the abdominal wall and the pelvis
_CAVITY = np.array(
    [
        (-410, 22, -25, 55),
        (-370, 48, -48, 70),
        (-320, 66, -68, 68),
        (-270, 98, -75, 40),
        (-200, 112, -84, 42),
        (-130, 121, -93, 68),
        (-50, 130, -96, 84),
        (20, 128, -92, 88),
        (90, 117, -76, 86),
        (140, 98, -48, 76),
        (170, 72, -18, 64),
        (190, 40, 15, 48),
    ],
    dtype=float,
)


def spine_y(z: Array) -> Array:
    """Return y at the centre of the vertebral bodies."""
    levels = [-380, -330, -270, -200, -80, 40, 130, 200, 260, 340]
    return np.interp(z, levels, [84, 78, 30, 18, 38, 50, 44, 24, 8, 10]).astype(np.float32)


def cavity(canvas: Canvas, build: Build) -> Shape:
    """Return the space inside the ribs, the abdominal wall and the pelvis."""
    return canvas.tube(build.with_belly(_CAVITY), TRUNK_POWER)


def draw_wall(canvas: Canvas, build: Build, rng: np.random.Generator) -> None:
    """Draw the trunk's fat, breasts and muscle."""
    canvas.paint(canvas.tube(build.skin(), TRUNK_POWER), build.fat_hu, flesh=True)
    if build.breast_mm:
        spread_mm, level_mm = rng.uniform(75, 120), rng.uniform(0, 60)
        for side in (-1, 1):
            centre = (side * spread_mm, -80 + (spread_mm - 75) * 0.6 - build.fat_mm / 2, level_mm)
            breast = canvas.ellipsoid(centre, (30 + build.breast_mm * 0.6, build.breast_mm, 40 + build.breast_mm / 2))
            canvas.paint(breast, build.fat_hu, flesh=True)
            canvas.paint(inset(breast, 18), rng.uniform(-85, 10))
    muscle = canvas.tube(build.trunk(), TRUNK_POWER)
    # Fat runs in sheets between the muscles, where a smooth field crosses zero.
    sheets = np.exp(-((canvas.noise(rng, (90, 36, 36), muscle[0]) / (0.06 + build.fat_mm / 130)) ** 2))
    rough = inset(muscle, 2.5 * canvas.noise(rng, 35, muscle[0]))
    canvas.paint(rough, build.muscle_hu - 110 * sheets)


def draw_organs(canvas: Canvas, build: Build, space: Shape, rng: np.random.Generator) -> None:
    """Draw the organs of the abdomen and the chest into the cavity `space`."""
    box, depth_mm = space
    x, y, z = canvas.coordinates(box)
    off_spine_mm = np.hypot(x / 1.15, np.minimum(y - spine_y(z), 0)) - 24
    depth_mm = np.minimum(depth_mm, off_spine_mm)
    free_mm = np.full(canvas.hu.shape, -99, np.float32)
    free_mm[box] = depth_mm
    canvas.paint((box, depth_mm), build.fat_hu + 10, Organ.VISCERA)
    loops = canvas.noise(rng, 17, box) + rng.normal(0.5 - build.fat_mm / 35, 0.25)
    canvas.paint((box, np.minimum(depth_mm, 8 * loops)), 25)
    gas_mm = 9 * (canvas.noise(rng, 20, box) - rng.uniform(1.1, 2.2) - y / 70)
    canvas.paint((box, np.minimum(np.minimum(depth_mm - 4, gas_mm), np.minimum(-30 - z, z + 380))), -900)

    def organ(centre: tuple, radii: tuple, hu: float, label: Organ | None, jitter_mm: float = 7) -> Shape:
        shape = canvas.ellipsoid(rng.normal(centre, jitter_mm), np.multiply(radii, rng.uniform(0.85, 1.15, 3)))
        shape = limited(shape, free_mm[shape[0]])
        canvas.paint(shape, hu, label)
        return shape

    stomach = organ((62, -35, -65), (42, 40, 48), 20, Organ.VISCERA)
    bubble_mm = rng.uniform(-85, -40) - canvas.coordinates(stomach[0])[1]
    canvas.paint(limited(inset(stomach, 6), bubble_mm), -950)
    organ((-78, 0, -55), (78, 105, 105), 55, Organ.LIVER)
    organ((-10, -58, -50), (72, 42, 45), 55, Organ.LIVER)
    organ((98, 48, -60), (34, 46, 55), 45, Organ.SPLEEN)
    for side in (-1, 1):
        centre = rng.normal((side * 66, 38, -138 + side * 8), (4, 4, 12))
        organ(tuple(centre), (34, 33, 62), build.fat_hu, Organ.VISCERA, 0)
        organ(tuple(centre), (26, 25, 54), 32, Organ.KIDNEY, 0)
        organ(tuple(centre - (side * 10, 6, 0)), (8, 8, 15), 5, Organ.URINE, 1)
        canvas.paint(canvas.rod((side * 30, 28, -150), (side * 58, 5, -300), 12, 21), build.muscle_hu, Organ.NONE)
        if rng.random() < 0.7:
            ureter = canvas.rod((side * 42, 15, rng.uniform(-260, -150)), (side * 36, -5, rng.uniform(-330, -270)), 4)
            canvas.paint(ureter, 10, Organ.URINE)
    organ((0, 8, -392), (24, 24, 24), 38, Organ.VISCERA, 2)
    bladder_mm = rng.uniform(20, 48)
    organ((0, -12, -378 + bladder_mm), (bladder_mm * 1.1, bladder_mm, bladder_mm * 0.9), 10, Organ.URINE, 3)
    _draw_chest(canvas, build, (box, depth_mm), rng)


def _draw_chest(canvas: Canvas, build: Build, space: Shape, rng: np.random.Generator) -> None:
    box, depth_mm = space
    x, y, z = canvas.coordinates(box)
    left_mm, steep = rng.normal(-14, 10), rng.uniform(0.7, 1.3)
    dome = np.where(x > 0, left_mm, 0) - steep * (((np.abs(x) - 58) / 11) ** 2 + ((y + 18) / 14) ** 2)
    chest_mm = np.minimum(depth_mm, 0.7 * (z - dome.astype(np.float32)))
    canvas.paint((box, chest_mm), rng.uniform(-40, 25), Organ.BLOOD)
    off_middle_mm = np.abs(x - 3) - rng.uniform(16, 30) * np.exp(-(((y + 5) / 60) ** 2)) - 3
    # Lung is denser where it lies lowest and around the hila.
    vessels = np.maximum(canvas.noise(rng, 9, box), 0) ** 2 * (12 + 110 * np.exp(-(x**2 + y**2 + (z - 70) ** 2) / 5000))
    lung_hu = build.lung_hu - 20 + rng.uniform(0.2, 1.1) * y + vessels
    canvas.paint((box, np.minimum(chest_mm, off_middle_mm)), np.minimum(lung_hu, 20), Organ.NONE)

    size, centre = rng.uniform(0.85, 1.2), rng.normal((16, -36, 20), 5)
    heart = canvas.ellipsoid(centre, np.multiply((62, 50, 52), size))
    canvas.paint(heart, 35, Organ.BLOOD)
    ventricle = canvas.rod(np.add(centre, (10, 8, 6)), np.add(centre, (40, -16, -10)), 36 * size, 27 * size)
    canvas.paint(ventricle, 42, Organ.MYOCARDIUM)
    canvas.paint(inset(ventricle, rng.uniform(9, 14)), 38, Organ.BLOOD)
    aorta = [(-6, -30, 55), (-6, -28, 115), (20, 22, 122), (26, 36, 40), (8, 8, -80), (4, -12, -220)]
    for start, end, radius in zip(aorta, aorta[1:], (17, 15, 14, 13, 10), strict=False):
        canvas.paint(canvas.rod(start, end, radius), 40, Organ.BLOOD)
    for side in (-1, 1):
        canvas.paint(canvas.rod((0, 0, 78), (side * 52, 10, 66), 13, 9), 30, Organ.BLOOD)
        canvas.paint(canvas.rod((0, 8, 98), (side * 34, 16, 72), 6, 4), -900)
    canvas.paint(canvas.rod((0, 8, 98), (0, -18, 255), 8), -960)


def lung_share(canvas: Canvas) -> Array:
    """Return how much of each voxel is lung. It goes by density and level, so that it serves a real CT too."""
    level = (canvas.z > -40 - 0.5 * np.maximum(canvas.y, -50)) & (canvas.z < 205)
    return coverage((-350 - canvas.hu) / 100) * (canvas.inside > 0.99) * level
