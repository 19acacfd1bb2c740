"""The bones of the trunk."""

import numpy as np

from petac_imaging.phantom.build import Build
from petac_imaging.phantom.canvas import Canvas, Shape, inset, limited
from petac_imaging.phantom.trunk import spine_y


def bone(
    canvas: Canvas, build: Build, shape: Shape, cortex_mm: float = 2.5, cortex_hu: float = 600, core_hu: float = 190
) -> None:
    """Paint a shape as bone, with a cortex around a lighter core."""
    canvas.paint(shape, cortex_hu * build.bone_scale)
    canvas.paint(inset(shape, cortex_mm), core_hu * build.bone_scale)


def _bands(position_mm: np.ndarray, period_mm: float, width_mm: float) -> np.ndarray:
    """Return the depth inside bands that repeat."""
    return width_mm / 2 - np.abs(position_mm % period_mm - period_mm / 2)


def draw_skeleton(canvas: Canvas, build: Build, space: Shape, rng: np.random.Generator) -> None:
    """Draw the spine, the ribs, the shoulders and the pelvis around the cavity `space`."""
    _draw_spine(canvas, build, rng)
    box, depth_mm = space
    x, y, z = canvas.coordinates(box)
    # The ribs fall towards the front, where cartilage takes over.
    ribs_mm = np.minimum(3.5 - np.abs(depth_mm + 5), _bands(z - 0.42 * y + rng.uniform(0, 27), 27, 13))
    ribs_mm = np.minimum(ribs_mm, z + 130 - np.maximum(110 - 1.4 * np.abs(x), 0) * (y < 0))
    canvas.paint((box, ribs_mm), np.where((y < 0) & (np.abs(x) < 75), 120, 480 * build.bone_scale).astype(np.float32))
    sternum = [
        (-10, 0, -100, 8, 4),
        (30, 0, -98, 16, 6),
        (100, 0, -79, 14, 6),
        (150, 0, -48, 27, 8),
        (162, 0, -38, 15, 6),
    ]
    bone(canvas, build, canvas.tube(sternum), 2, 450)
    for side in (-1, 1):
        lift_mm = 35 if build.arms_up else 0
        bone(canvas, build, canvas.rod((side * 22, -32, 162), (side * 145, 25, 180 + lift_mm), 9, 7), 3, 750)
        blade = [(35, side * 92, 88, 6, 4), (100, side * 102, 84, 30, 3), (160, side * 108, 70, 42, 4)]
        bone(canvas, build, canvas.tube(blade), 2, 520)
        bone(canvas, build, canvas.rod((side * 120, 66, 110), (side * 142, 42, 160 + lift_mm / 2), 6, 13))
        _draw_hip(canvas, build, side)


def _draw_spine(canvas: Canvas, build: Build, rng: np.random.Generator) -> None:
    z = np.arange(-380, 341, 20, dtype=np.float32)
    y = spine_y(z)
    radius = np.interp(z, [-380, -330, -270, -200, 0, 170, 250], [4, 12, 23, 22, 17, 13, 10])
    wide = np.interp(z, [-380, -330, -280, -250], [2, 2.6, 2.2, 1.1])
    column = canvas.tube(np.stack([z, 0 * z, y, radius * wide, radius * 0.85], axis=1))
    phase_mm = rng.uniform(0, 30)

    def vertebrae(shape: Shape, share: float) -> Shape:
        level = canvas.coordinates(shape[0])[2]
        return limited(shape, _bands(level + level**2 / 1800 + phase_mm, 26, 26 * share))

    canvas.paint(column, 80)
    bone(canvas, build, vertebrae(column, 0.8), 2, 430, 180)
    canal = np.stack([z, 0 * z, y + radius * 0.85 + 8, 0 * z + 15, 0 * z + 13], axis=1)[4:]
    bone(canvas, build, canvas.tube(canal), 3, 420, 380)
    for across, deep, behind in ((32, 5, 6), (4, 15, 20)):  # transverse and spinous processes
        process = canal * (1, 1, 1, 0, 0) + (0, 0, behind, across, deep)
        bone(canvas, build, vertebrae(canvas.tube(process), 0.55), 2, 420, 300)
    canvas.paint(inset(canvas.tube(canal), 6), 25)


def _draw_hip(canvas: Canvas, build: Build, side: int) -> None:
    # The wing of the ilium is a fan from the hip socket to the crest.
    crest = np.array(
        [(36, 78, -268), (58, 66, -236), (92, 42, -220), (120, 8, -226), (126, -26, -248), (114, -48, -278)]
    )
    between = np.linspace(0, 5, 14)
    points = np.stack([np.interp(between, range(6), column) for column in crest.T], axis=1) * (side, 1, 1)
    socket = np.array((side * 76, 12, -335))
    for point, along in zip(points, between, strict=True):
        thickness_mm = np.interp(along, [0, 1.5, 3, 5], [11, 6, 4.5, 7])
        canvas.paint(canvas.rod(socket, point, 11, thickness_mm), 370 * build.bone_scale)
    ring = [(78, 8, -345), (14, -46, -385), (30, -10, -415), (60, 42, -418), (72, 34, -365)]
    for start, end, radius in zip(ring, ring[1:], (10, 8, 9, 15), strict=False):
        bone(canvas, build, canvas.rod(np.multiply(start, (side, 1, 1)), np.multiply(end, (side, 1, 1)), radius))
    bone(canvas, build, canvas.ellipsoid((side * 80, 8, -355), (27, 33, 32)), core_hu=280)
