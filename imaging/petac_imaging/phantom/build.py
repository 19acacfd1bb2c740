"""What differs from one procedural person to the next."""

from dataclasses import dataclass

import numpy as np

# z, half width, front, back: the muscle under the fat of a standard adult, from the crotch to the neck
_TRUNK = np.array(
    [
        (-450, 120, -30, 60),
        (-425, 158, -58, 92),
        (-385, 166, -72, 104),
        (-330, 158, -80, 106),
        (-260, 143, -86, 98),
        (-200, 133, -94, 90),
        (-120, 137, -103, 97),
        (-40, 146, -108, 103),
        (30, 148, -106, 106),
        (100, 152, -88, 107),
        (150, 156, -58, 103),
        (180, 146, -34, 97),
        (200, 105, -28, 88),
        (222, 62, -32, 78),
        (250, 49, -38, 68),
        (300, 50, -42, 66),
        (345, 52, -40, 72),
    ],
    dtype=float,
)


@dataclass(frozen=True)
class Build:
    """One person's proportions and tissue values. The defaults are the standard adult's."""

    fat_mm: float = 14.0
    belly_mm: float = 5.0
    breast_mm: float = 0.0
    limb_scale: float = 1.0
    bone_scale: float = 1.0  # of density
    muscle_hu: float = 40.0
    fat_hu: float = -100.0
    lung_hu: float = -720.0
    arms_up: bool = True

    def trunk(self) -> np.ndarray:
        """Return the rows of a tube for the muscle of the trunk and neck."""
        return self.with_belly(_TRUNK)

    def with_belly(self, outline: np.ndarray) -> np.ndarray:
        """Turn rows of z, half width, front and back into rows for `Canvas.tube`, with this person's belly."""
        z, half_width, front, back = outline.T
        belly_mm = self.belly_mm * np.exp(-(((z + 170) / 150) ** 2))
        front = front - belly_mm
        return np.stack([z, 0 * z, (front + back) / 2, half_width + belly_mm / 2, (back - front) / 2], axis=1)

    def skin(self) -> np.ndarray:
        """Return the rows of a tube for the trunk with its fat, which is thickest on the hips and thin on the neck."""
        rows = self.trunk()
        fat_mm = 2 + self.fat_mm * np.interp(rows[:, 0], [-400, -230, -60, 120, 240], [1.2, 1.3, 0.8, 0.9, 0.35])
        rows[:, 3] += fat_mm
        rows[:, 4] += 0.85 * fat_mm
        return rows


def random_build(rng: np.random.Generator) -> Build:
    """Draw an adult, from thin to obese."""
    fatness = rng.beta(1.6, 3.0)
    return Build(
        fat_mm=2 + 42 * fatness,
        belly_mm=rng.normal(45 * fatness - 12, 10),
        breast_mm=rng.uniform(25, 45) + 40 * fatness if rng.random() < 0.5 else 0.0,
        limb_scale=rng.uniform(0.8, 1.15),
        bone_scale=rng.uniform(0.7, 1.25),
        muscle_hu=rng.uniform(22, 52),
        fat_hu=rng.uniform(-112, -80),
        lung_hu=rng.uniform(-880, -620),
        arms_up=bool(rng.random() < 0.55),
    )
