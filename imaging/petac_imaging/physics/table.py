"""The patient table, which attenuates but emits nothing and so cannot be seen in a PET image."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from petac_imaging.physics.attenuation import WATER_MU_PER_CM
from petac_imaging.volume import Array, Mask


@dataclass(frozen=True)
class Table:
    """A curved cradle, two shells around foam, under a mattress. `_water_mm` is the water that stops as much."""

    half_width_mm: float = 210.0
    sag_mm: float = 30.0  # how far the edges rise above the middle
    depth_mm: float = 50.0
    mattress_mm: float = 10.0
    shells_water_mm: float = 12.0
    foam_density: float = 0.07  # of the core and the mattress, relative to water
    flat_top_water_mm: float = 0.0  # a radiotherapy board, which lies across the cradle
    insert_water_mm: float = 0.0  # the tongue of a head rest or an extension, inside the cradle
    blanket_water_mm: float = 0.0


def table_attenuation(body: Mask, pixel_mm: float, table: Table, prone: bool = False) -> Array:
    """One upright slice in 1/cm, with the table against the back of a body, or against its front."""
    if prone:
        return table_attenuation(body[:, ::-1], pixel_mm, table)[::-1]
    outline = body.mean(axis=0) > 0.05
    if not outline.any():
        return np.zeros(outline.shape, np.float32)
    y_mm, x_mm = np.indices(outline.shape) * pixel_mm
    across = np.abs(x_mm - x_mm[outline].mean()) / table.half_width_mm
    rise_mm = table.sag_mm * np.minimum(across, 1) ** 2
    surface_mm = 0 * rise_mm if table.flat_top_water_mm else -rise_mm
    surface_mm += np.percentile((y_mm - surface_mm)[outline], 99) + pixel_mm / 2
    top_mm = surface_mm + table.mattress_mm + (15 + table.sag_mm - rise_mm) * bool(table.flat_top_water_mm)
    bottom_mm = top_mm + table.depth_mm * (1 - across**4)

    def sheet(level_mm: Array, water_mm: float) -> Array:
        slant = np.hypot(1, np.gradient(level_mm, pixel_mm, axis=1))
        return np.maximum(1 - np.abs(y_mm - level_mm) / pixel_mm, 0) * slant * water_mm / pixel_mm

    density = sheet(top_mm, table.shells_water_mm / 2) + sheet(bottom_mm, table.shells_water_mm / 2)
    density += table.foam_density * ((y_mm > surface_mm) & (y_mm < bottom_mm))
    density += sheet(surface_mm + 4, table.flat_top_water_mm / 2) + sheet(surface_mm + 11, table.flat_top_water_mm / 2)
    density += sheet((top_mm + bottom_mm) / 2, table.insert_water_mm) * (across < 0.45)
    density *= across < 1
    if table.blanket_water_mm:
        gap_mm = ndimage.distance_transform_edt(~body.any(axis=0), pixel_mm)
        density += ((gap_mm > 0) & (gap_mm <= 20) & (y_mm < surface_mm)) * table.blanket_water_mm / 20
    return (density * WATER_MU_PER_CM).astype(np.float32)
