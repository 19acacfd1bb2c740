"""The patient table, which attenuates but emits nothing and so cannot be seen in a PET image."""

import hashlib
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from petac_imaging.body import in_plane, patient_mask
from petac_imaging.physics.attenuation import WATER_MU_PER_CM, hu_to_mu
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.volume import AIR_HU, Array, Grid, Mask, Unit, Volume

MEASURED_PIXEL_MM = 2.5
BOARD_MM = 42.5  # the thickest solid board that is told from the patient
LEAST_FIELD_MM = 450.0  # a CT for attenuation correction has 500 or more, and a narrower one cuts the table off
AIR_BELOW_DENSITY = 0.02  # relative to water: the noise of air stays under this, and foam does not
# The cross-section of water that stops as much as the table. Real ones have 70 to 130 cm2, and a head rest less.
PLAUSIBLE_TABLE_CM2 = (10.0, 300.0)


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


@dataclass(frozen=True, eq=False)
class MeasuredTable:
    """One slice of a scanner's own table, in 1/cm. x is 0 under the patient's middle, and y at the patient's back."""

    attenuation: Volume

    @property
    def fingerprint(self) -> str:
        """Return a digest that changes whenever this table would change a result."""
        place = repr((self.attenuation.grid.shape, np.round(self.attenuation.grid.origin_mm, 1).tolist()))
        return hashlib.sha256(self.attenuation.array.round(5).tobytes() + place.encode()).hexdigest()[:24]


def measure_table(ct: Volume) -> MeasuredTable:
    """Return the table, the mattress and any board that a CT shows under its patient, averaged along the scan."""
    grid = ct.grid.upright().with_spacing((10.0, MEASURED_PIXEL_MM, MEASURED_PIXEL_MM))
    if (field_mm := grid.extent_mm[2]) < LEAST_FIELD_MM:
        raise Refusal(
            "no_table",
            f"The CT for the table is {field_mm:.0f} mm wide, too narrow to show all of it. "
            "Give a CT that was reconstructed for attenuation correction.",
        )
    body = patient_mask(resample(ct.with_array(np.maximum(ct.array, AIR_HU)), grid))
    # A solid board that touches the back is part of that mask, but thinner than any trunk.
    body = ndimage.grey_opening(body, (1, round(BOARD_MM / MEASURED_PIXEL_MM), 1))
    if body.any(axis=(1, 2)).mean() < 0.5:
        raise Refusal("no_table", "The CT for the table shows no patient. Give a CT in HU with a patient on the table.")
    free = ~ndimage.binary_dilation(body, in_plane(grid), iterations=2)
    mu = resample(ct.with_array(hu_to_mu(ct.array), Unit.MU_PER_CM), grid).array
    mean = (mu * free).sum(axis=0) / np.maximum(free.sum(axis=0), 0.15 * len(free))
    mean[mean < AIR_BELOW_DENSITY * WATER_MU_PER_CM] = 0
    hidden = free.mean(axis=0) < 0.15
    middle = round(ndimage.center_of_mass(body)[1])
    if mean[:middle].sum() > mean[middle:].sum():  # the patient lay prone
        mean, hidden, body, middle = mean[::-1], hidden[::-1], body[:, ::-1], len(mean) - 1 - middle
    mean[:middle] = 0
    # What the back hides of a flat board is as dense as the rest of its row.
    across = mean.sum(axis=0) > 0.1 * mean.sum(axis=0).max()
    for row in np.flatnonzero(hidden.any(axis=1))[-round(BOARD_MM / MEASURED_PIXEL_MM) :]:
        if (beside := across & ~hidden[row]).sum() > 0.15 * across.sum():
            mean[row, hidden[row]] = np.median(mean[row, beside])
    body = body & (mean < WATER_MU_PER_CM / 2)
    area_cm2, (least, most) = mean.sum() / WATER_MU_PER_CM * MEASURED_PIXEL_MM**2 / 100, PLAUSIBLE_TABLE_CM2
    if not least <= area_cm2 <= most:
        raise Refusal(
            "no_table",
            f"What lies under the patient in the CT for the table stops as much as {area_cm2:.0f} cm2 of water, and a "
            f"table as much as {least:g} to {most:g}. Give the scanner's own CT, with the whole table in view.",
        )
    grid = _slice_grid(_outline(body), MEASURED_PIXEL_MM)
    return MeasuredTable(Volume(np.ascontiguousarray(mean[None], np.float32), grid, Unit.MU_PER_CM))


def table_attenuation(body: Mask, pixel_mm: float, table: Table | MeasuredTable, prone: bool = False) -> Array:
    """Return one upright slice in 1/cm, with the table against the back of a body, or against its front if prone."""
    if prone:
        return table_attenuation(body[:, ::-1], pixel_mm, table)[::-1]
    outline = _outline(body)
    if not outline.any():
        return np.zeros(outline.shape, np.float32)
    if isinstance(table, MeasuredTable):
        return resample(table.attenuation, _slice_grid(outline, pixel_mm)).array[0]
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

    density: Array = sheet(top_mm, table.shells_water_mm / 2) + sheet(bottom_mm, table.shells_water_mm / 2)
    density += table.foam_density * ((y_mm > surface_mm) & (y_mm < bottom_mm))
    density += sheet(surface_mm + 4, table.flat_top_water_mm / 2) + sheet(surface_mm + 11, table.flat_top_water_mm / 2)
    density += sheet((top_mm + bottom_mm) / 2, table.insert_water_mm) * (across < 0.45)
    density *= across < 1
    if table.blanket_water_mm:
        gap_mm = ndimage.distance_transform_edt(~body.any(axis=0), pixel_mm)
        density += ((gap_mm > 0) & (gap_mm <= 20) & (y_mm < surface_mm)) * table.blanket_water_mm / 20
    return (density * WATER_MU_PER_CM).astype(np.float32)


def _outline(body: Mask) -> Mask:
    return body.mean(axis=0) > 0.05


def _slice_grid(outline: Mask, pixel_mm: float) -> Grid:
    """Return the grid of one slice on which x is 0 at the outline's middle, and y at its back."""
    rows, columns = outline.nonzero()
    origin_mm = (-columns.mean() * pixel_mm, -(float(np.percentile(rows, 99.5)) + 0.5) * pixel_mm, 0.0)
    return Grid((1, len(outline), len(outline.T)), (10.0, pixel_mm, pixel_mm), origin_mm)
