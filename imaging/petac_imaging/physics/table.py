"""The patient table, which attenuates but emits nothing and so cannot be seen in a PET image."""

from dataclasses import dataclass

import numpy as np

from petac_imaging.physics.attenuation import WATER_MU_PER_CM
from petac_imaging.volume import Array, Mask


@dataclass(frozen=True)
class Table:
    """Two curved shells under a mattress."""

    half_width_mm: float = 210.0
    sag_mm: float = 35.0  # how far the edges rise above the middle
    depth_mm: float = 50.0
    mattress_mm: float = 15.0
    water_mm: float = 12.0  # the water that attenuates as much as a vertical line through the table


def table_attenuation(body: Mask, pixel_mm: float, table: Table, prone: bool = False) -> Array:
    """One upright slice in 1/cm, with the table against the back of a body, or against its front."""
    if prone:
        return table_attenuation(body[:, ::-1], pixel_mm, table)[::-1]
    outline = body.mean(axis=0) > 0.05
    if not outline.any():
        return np.zeros(outline.shape, np.float32)
    y_mm, x_mm = np.indices(outline.shape) * pixel_mm
    across = (x_mm - x_mm[outline].mean()) / table.half_width_mm
    rise_mm = table.sag_mm * np.minimum(across**2, 1)
    top_mm = np.percentile((y_mm + rise_mm)[outline], 99.5) + table.mattress_mm - rise_mm
    shells = sum(
        np.maximum(1 - np.abs(y_mm - shell_mm) / pixel_mm, 0)
        for shell_mm in (top_mm, top_mm + table.depth_mm * (1 - across**4))
    )
    return np.asarray(shells * (np.abs(across) < 1) * WATER_MU_PER_CM * table.water_mm / 2 / pixel_mm, np.float32)
