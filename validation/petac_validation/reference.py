"""What a result is compared with: the CT-corrected PET, the CT and any contours, on one upright grid."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import ndimage

from petac_imaging.body import body_mask, outline_of_uptake, trunk_diameter_mm, without_table
from petac_imaging.physics.attenuation import hu_to_mu, mu_to_hu
from petac_imaging.physics.table import MeasuredTable, measure_table
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.volume import AIR_HU, Array, Grid, Mask, Unit, Volume
from petac_validation.scores import clamped_on

PADDING_BELOW_HU = -1500.0
LEAST_OVERLAP = 0.5
TABLE_ABOVE_HU = -950.0  # foam lies above this, and the noise of air below
LEAST_TABLE_CM2 = 10.0  # of water, in a cross-section; the usual table has about 60


@dataclass(frozen=True, eq=False)
class Reference:
    """The truth of one exam. All its volumes and masks lie on `grid`, which is upright."""

    grid: Grid
    ac: Volume | None
    ct: Volume | None  # the patient only
    ct_seen: Mask | None = None  # None where the CT saw everything
    suv_factor: float | None = None  # the NAC series'; it serves `ac` too where that is in Bq/mL
    simulated: bool = False  # whether it is of no real patient
    table: Array | None = None  # the exam's own patient table in 1/cm: on `grid`, or one slice for all
    regions: Mapping[str, Mask] = field(default_factory=dict)  # found automatically where there are none
    lesion_labels: np.ndarray | None = None  # the hot spots stand in where there are none
    lesions: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)  # "site", "psma_rads", "diameter_mm"

    @cached_property
    def body(self) -> Mask:
        """The voxels that are scored: the body in the CT, or else the outline of the corrected PET."""
        if self.ct is not None:
            body = body_mask(self.ct) if self.ct_seen is None else body_mask(self.ct) & self.ct_seen
        else:
            # A quarter of the typical uptake keeps the fat.
            body = outline_of_uptake(self.ac, 0.25) if self.ac is not None else np.zeros(self.grid.shape, bool)
        if not body.any() or (self.ac is not None and not self.ac.array[body].sum() > 0):
            raise Refusal(
                "empty_reference", "The reference shows no body with activity in it. Check its CT and corrected PET."
            )
        return body

    @property
    def body_diameter_mm(self) -> float:
        """The diameter of a circle with the trunk's area."""
        return trunk_diameter_mm(self.body, self.grid)

    def measured_table(self) -> MeasuredTable:
        """Return the exam's own table as `correct` takes one, or refuse an exam that shows none."""
        if self.ct is None or self.table is None:
            raise Refusal("no_table", "The exam has no CT that shows its table. Give --table a CT of this scanner.")
        first, last = np.flatnonzero(self.body.any(axis=(1, 2)))[[0, -1]].tolist()
        hu = mu_to_hu(hu_to_mu(self.ct.array) + self.table)[first : last + 1]
        return measure_table(Volume(hu, self.grid.box((first, 0, 0), (len(hu), *self.grid.shape[1:])), Unit.HU))

    def suv_per(self, unit: Unit) -> float | None:
        """Return the SUVbw for one of `unit`, or None where that is unknown."""
        return {Unit.SUV_BW: 1.0, Unit.BQ_PER_ML: self.suv_factor}.get(unit)

    def known_scale(self, unit: Unit) -> float | None:
        """Return the factor from our PET's unit to the reference's, or None where only a fit can give it."""
        if self.ac is None:
            return None
        if unit is self.ac.unit and unit is not Unit.PROPORTIONAL:
            return 1.0
        ours, theirs = self.suv_per(unit), self.suv_per(self.ac.unit)
        return ours / theirs if ours and theirs else None


def build_reference(
    nac_grid: Grid,
    ac: Volume | None,
    ct: Volume | None,
    suv_factor: float | None = None,
    ac_suv_factor: float | None = None,
) -> Reference:
    """Bring a scanner's own series to the part of the NAC's grid that the corrected PET covers.

    `suv_factor` is the NAC's. Where the corrected PET's is known too, that becomes Bq/mL at the NAC's reference time.
    """
    grid = nac_grid.upright()
    if ac is not None:
        grid = _covered(grid, ac)
        ac = resample(ac, grid)
        ac_suv_factor = 1.0 if ac.unit is Unit.SUV_BW else ac_suv_factor
        if suv_factor and ac_suv_factor and ac.unit is not Unit.PROPORTIONAL:
            unit = Unit.SUV_BW if suv_factor == 1 else Unit.BQ_PER_ML  # 1 for a NAC that is in SUV itself
            ac = ac.with_array(ac.array * (ac_suv_factor / suv_factor), unit)
        if ac.unit is Unit.BQ_PER_ML:
            suv_factor = suv_factor or ac_suv_factor
    if ct is None:
        return Reference(grid, ac, None, suv_factor=suv_factor)
    seen = resample(ct.with_array(field_of_view(ct), Unit.LABEL), grid).array > 0
    if not seen.any():
        raise Refusal("reference_apart", "The CT does not overlap the PET. Check that they are of the same exam.")
    ct = clamped_on(ct, grid)
    patient = without_table(ct)
    return Reference(grid, ac, patient, None if seen.all() else seen, suv_factor, table=_table(ct, patient, seen))


def field_of_view(ct: Volume) -> Mask:
    """Return the voxels in which the CT measured something.

    GE pads outside the reconstruction circle with a value far below air. Others pad with air itself, which only the
    lack of noise tells from measured air.
    """
    along = int(np.abs(np.asarray(ct.grid.axes)[:, 2]).argmax())
    varies = np.ptp(ct.array, axis=along, keepdims=True) > 0
    centred = np.ogrid[tuple(slice(1 - count, count, 2) for count in varies.shape)]
    radius = sum(np.square(offset / count) for offset, count in zip(centred, varies.shape, strict=True))
    return (varies | (radius <= 1)) & (ct.array > PADDING_BELOW_HU)


def _table(ct: Volume, patient: Volume, seen: Mask) -> Array | None:
    """Return the attenuation of what the CT shows around the patient, or None if that is too little for a table."""
    around = np.where((patient.array == AIR_HU) & (ct.array > TABLE_ABOVE_HU), ct.array, AIR_HU)
    pixel_cm2 = ct.grid.spacing_mm[1] * ct.grid.spacing_mm[2] / 100
    water_cm2 = (1 - around / AIR_HU).sum(axis=(1, 2)) * pixel_cm2
    return hu_to_mu(around) if np.median(water_cm2[seen.any(axis=(1, 2))]) >= LEAST_TABLE_CM2 else None


def _covered(grid: Grid, ac: Volume) -> Grid:
    inside = resample(ac.with_array(np.ones_like(ac.array), Unit.LABEL), grid).array > 0
    if inside.any(axis=(1, 2)).mean() < LEAST_OVERLAP:
        raise Refusal(
            "reference_apart",
            "The corrected PET covers less than half of the NAC's length. Give the one made from the same acquisition.",
        )
    z, y, x = ndimage.find_objects(inside.view(np.uint8))[0]
    return grid.box((z.start, y.start, x.start), (z.stop - z.start, y.stop - y.start, x.stop - x.start))
