"""Arms and legs."""

import numpy as np

from petac_imaging.phantom.build import Build
from petac_imaging.phantom.canvas import Canvas, Shape, inset
from petac_imaging.phantom.skeleton import bone

METAL_HU = 3000.0
# z, centre y, radius x, radius y of the muscle, and the relative thickness of the fat over it
_LEG = np.array(
    [
        (-1200, 62, 29, 36, 0.15),
        (-1130, 62, 26, 30, 0.2),
        (-1030, 58, 41, 43, 0.35),
        (-930, 54, 54, 55, 0.45),
        (-850, 46, 47, 49, 0.5),
        (-790, 40, 47, 50, 0.55),
        (-720, 38, 51, 54, 0.7),
        (-600, 32, 70, 71, 0.85),
        (-470, 24, 81, 80, 1.1),
        (-410, 18, 80, 80, 1.1),
        (-370, 16, 60, 60, 1.0),
    ]
)


def _long_bone(
    canvas: Canvas, build: Build, start: np.ndarray, end: np.ndarray, shaft_mm: float, ends_mm: float
) -> None:
    for tip, other in ((start, end), (end, start)):
        bone(canvas, build, canvas.rod(tip, tip + 0.18 * (other - tip), ends_mm, shaft_mm), 2, 480, 200)
    shaft = canvas.rod(start + 0.18 * (end - start), end + 0.18 * (start - end), shaft_mm)
    bone(canvas, build, shaft, 0.42 * shaft_mm, 1200, 20)


def _flesh(canvas: Canvas, build: Build, skin: Shape, fat_mm: float, rng: np.random.Generator) -> None:
    canvas.paint(skin, build.fat_hu, flesh=True)
    _muscle(canvas, build, inset(skin, fat_mm), rng)


def _muscle(canvas: Canvas, build: Build, shape: Shape, rng: np.random.Generator) -> None:
    field = canvas.noise(rng, (130, 30, 30), shape[0])
    sheets = np.exp(-((field / (0.05 + build.fat_mm / 170)) ** 2))
    canvas.paint(inset(shape, 3 * sheets), build.muscle_hu + 6 - 100 * sheets)


def draw_legs(canvas: Canvas, build: Build, rng: np.random.Generator) -> None:
    """Draw both legs and feet, with the knees flat or on a cushion."""
    knee_x, ankle_x = rng.uniform(62, 115), rng.uniform(48, 130)
    knee_lift_mm = rng.choice([0, rng.uniform(0, 110)])  # on a cushion
    z, y, across, deep, fatness = _LEG.T
    y = y - knee_lift_mm * np.interp(z, [-1200, -790, -400], [0.2, 1, 0])
    across, deep = across * build.limb_scale, deep * build.limb_scale
    fat_mm = 2 + build.fat_mm * fatness
    for side in (-1, 1):
        x = side * np.asarray(np.interp(z, [-1200, -790, -420], [ankle_x, knee_x + build.fat_mm / 3, 86]))
        canvas.paint(
            canvas.tube(np.stack([z, x, y, across + fat_mm, deep + fat_mm], axis=1), 2.15), build.fat_hu, flesh=True
        )
        _muscle(canvas, build, canvas.tube(np.stack([z, x, y, across, deep], axis=1)), rng)
        ankle, knee = np.array((x[0], y[0], -1190)), np.array((x[5], y[5] - 6, -790))
        toes = np.add(ankle, (side * rng.uniform(0, 70), -rng.uniform(110, 160), -rng.uniform(40, 120)))
        foot = canvas.rod(np.add(ankle, (0, 22, -30)), toes, 38, 22)
        _flesh(canvas, build, foot, 4, rng)
        canvas.paint(inset(foot, 14), 300 * build.bone_scale)
        hip, trochanter = np.array((side * 88, 6, -365)), np.array((side * 128, 20, -398))
        bone(canvas, build, canvas.rod(hip, trochanter, 23, 16), core_hu=280)
        _long_bone(canvas, build, trochanter, np.add(knee, (0, 0, 28)), 14.5, 23)
        _long_bone(canvas, build, np.add(knee, (0, -2, -28)), ankle, 12.5, 22)
        _long_bone(canvas, build, np.add(knee, (side * 30, 16, -50)), np.add(ankle, (side * 20, 10, 0)), 6, 9)
        for level_mm in (22, -22):
            bone(canvas, build, canvas.ellipsoid(np.add(knee, (0, 0, level_mm)), (38, 29, 23), 2.6), 2, 420)
        bone(canvas, build, canvas.ellipsoid(np.add(knee, (0, -38, 30)), (20, 9, 20)), core_hu=380)


def draw_hip_prosthesis(canvas: Canvas, side: int) -> None:
    """Draw a metal hip on the left (1) or the right (-1)."""
    canvas.paint(canvas.rod((side * 88, 6, -365), (side * 124, 20, -402), 19, 8), METAL_HU)
    canvas.paint(canvas.rod((side * 124, 20, -402), (side * 112, 24, -520), 9, 5), METAL_HU)


def draw_arms(canvas: Canvas, build: Build, rng: np.random.Generator) -> None:
    """Draw the arms: raised beside the head, or down beside the trunk or on the belly."""
    z, _, y, half_width, half_depth = build.skin().T
    size, fat_mm = build.limb_scale, 2 + 0.55 * build.fat_mm
    on_belly, lift_mm = rng.random() < 0.35, rng.uniform(0, 90)
    for side in (-1, 1):
        if build.arms_up:
            shoulder = np.array((148, 30, 178))
            elbow = rng.normal((165, 5 - 1.3 * lift_mm, 440 - 0.3 * lift_mm), (22, 15, 10))
            wrist = rng.normal((35, 20, 600), (20, 35, 25))
        else:
            shoulder = np.array((162, 28, 152))
            beside_mm = np.interp(-130, z, half_width) + 30 * size + fat_mm + rng.uniform(-8, 22)
            elbow = np.array((beside_mm, rng.normal(62 - lift_mm, 8), -135))
            wrist = np.array((np.interp(-370, z, half_width) + rng.uniform(5, 30), rng.normal(40 - lift_mm, 15), -385))
            if on_belly:
                wrist = rng.normal((75, np.interp(-290, z, y - half_depth) - 16, -310), (18, 4, 30))
        shoulder, elbow, wrist = (joint * (side, 1, 1) for joint in (shoulder, elbow, wrist))
        if build.arms_up:  # the muscles of the armpit rise with the arm
            _flesh(canvas, build, canvas.rod((side * 112, 28, 110), shoulder, 48 + fat_mm), fat_mm + 4, rng)
        _flesh(canvas, build, canvas.rod(shoulder, elbow, 47 * size + fat_mm, 33 * size + 0.7 * fat_mm), fat_mm, rng)
        _flesh(canvas, build, canvas.rod(elbow, wrist, 38 * size + 0.6 * fat_mm, 22 * size + 3), 0.5 * fat_mm, rng)
        hand = canvas.rod(wrist, wrist + 0.55 * (wrist - elbow), 26 * size, 18 * size)
        _flesh(canvas, build, hand, 3, rng)
        canvas.paint(inset(hand, 13), 330 * build.bone_scale)
        _long_bone(canvas, build, shoulder, elbow, 10.5, 18)
        bone(canvas, build, canvas.ellipsoid(shoulder, (23, 23, 23)), 2, 420)
        for offset_mm in (-10, 10):
            _long_bone(canvas, build, np.add(elbow, (0, offset_mm, 0)), np.add(wrist, (0, offset_mm, 0)), 6.5, 9)
