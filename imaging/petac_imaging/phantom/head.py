"""The head: skull, brain, face and glands."""

import numpy as np
from scipy.spatial.transform import Rotation

from petac_imaging.phantom.build import Build
from petac_imaging.phantom.canvas import Canvas, Organ, Shape, inset, limited
from petac_imaging.phantom.skeleton import bone

VERTEX_MM = 490.0
_PIVOT = np.array((0, 10, 335))  # the head nods about the top of the spine
# z, centre x, centre y, radius x, radius y of the skin over the skull
SCALP = np.array([(360, 0, -8, 72, 92), (410, 0, -4, 77, 97), (450, 0, -4, 68, 85), (475, 0, -4, 46, 58)], dtype=float)


def draw_head(canvas: Canvas, build: Build, rng: np.random.Generator) -> None:
    """Draw the head, if the canvas reaches it."""
    if canvas.z.max() < 220:
        return
    nod = Rotation.from_euler("x", rng.normal(0, 7), degrees=True)

    def at(x: float, y: float, z: float) -> np.ndarray:
        return _PIVOT + nod.apply(np.subtract((x, y, z), _PIVOT))

    def part(centre: tuple[float, float, float], radii: tuple[float, float, float], power: float = 2.0) -> Shape:
        return canvas.ellipsoid(at(*centre), np.multiply(radii, rng.uniform(0.95, 1.05, 3)), power)

    cranium = part((0, -4, 408), (77, 97, 82), 2.25)
    face = part((0, -46, 332), (60 + build.fat_mm / 3, 58, 70), 2.4)
    for shape in (cranium, face, part((0, 28, 355), (62, 56, 48))):
        canvas.paint(shape, build.fat_hu + 40, flesh=True)
    canvas.paint(canvas.rod(at(0, -96, 382), at(0, -110, 345), 6, 13), 10, flesh=True)
    canvas.paint(inset(face, 5 + build.fat_mm / 4), build.muscle_hu - 10)
    bone(canvas, build, part((0, -66, 358), (48, 32, 36), 2.6), 3, 600, 200)
    for side in (-1, 1):
        canvas.paint(part((side * 78, 2, 372), (7, 14, 26)), 0, flesh=True)
        jaw = [at(side * 50, -14, 355), at(side * 45, -26, 298), at(side * 12, -86, 277)]
        canvas.paint(canvas.rod(jaw[0], jaw[1], 6, 7), 800 * build.bone_scale)
        canvas.paint(canvas.rod(jaw[1], jaw[2], 8, 10), 950 * build.bone_scale)
        teeth = canvas.rod(at(side * 28, -52, 312), at(side * 9, -88, 308), 9)
        canvas.paint(teeth, rng.choice([60, 1400, 1400, 1900]))

    _draw_skull(canvas, cranium, part((0, 30, 368), (58, 50, 38)), rng)
    for side in (-1, 1):
        canvas.paint(part((side * 6 + side * 6, -4, 412), (rng.uniform(4, 10), 34, 11)), 8, Organ.NONE)  # ventricles
        canvas.paint(
            canvas.rod(at(side * 56, 8, 356), at(side * 16, -12, 360), 11, 8), rng.uniform(450, 950), Organ.NONE
        )
        canvas.paint(part((side * 56, 14, 352), (8, 10, 11)), rng.uniform(-500, 200), Organ.NONE)  # mastoid cells
        canvas.paint(part((side * 31, -72, 380), (17, 23, 16)), -15, Organ.NONE)  # orbit
        canvas.paint(part((side * 26, -66, 346), (13, 17, 16)), -930, Organ.NONE)  # maxillary sinus
        canvas.paint(part((side * 56, -6, 330), (11, 15, 23)), 0, Organ.GLAND)  # parotid
        canvas.paint(part((side * 29, -34, 280), (10, 13, 14)), 30, Organ.GLAND)  # submandibular
        canvas.paint(part((side * 17, -24, 312), (7, 8, 12)), 40, Organ.BLOOD)  # tonsil
    canvas.paint(part((0, -68, 355), (12, 40, 24)), -520, Organ.NONE)  # nasal cavity
    canvas.paint(part((0, -32, 366), (14, 13, 10)), -850, Organ.NONE)  # sphenoid sinus
    canvas.paint(canvas.rod(at(0, -22, 342), (0, -20, 255), rng.uniform(6, 11), 8), -920, Organ.NONE)


def _draw_skull(canvas: Canvas, cranium: Shape, posterior_fossa: Shape, rng: np.random.Generator) -> None:
    scalp_mm, skull_mm, skull_hu = rng.uniform(3.5, 8), rng.uniform(5, 8.5), rng.uniform(750, 1200)
    _, y, z = canvas.coordinates(cranium[0])
    # The floor of the skull falls from above the orbits to the back.
    floor_mm = z - np.interp(y, [-90, -50, -25, 20], [392, 385, 356, 342]).astype(np.float32)
    vault = limited(inset(cranium, scalp_mm), floor_mm)
    for shape in (vault, posterior_fossa):
        canvas.paint(shape, skull_hu)
    for shape in (vault, posterior_fossa):
        canvas.paint(inset(shape, skull_mm + canvas.noise(rng, 40, shape[0])), 32, Organ.BRAIN)
