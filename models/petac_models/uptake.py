"""From what a network predicts to the corrected PET, by each of a card's three routes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from petac_imaging.physics.attenuation import attenuation
from petac_imaging.physics.reprojection import correct_by_physics
from petac_imaging.physics.table import MeasuredTable, Table
from petac_imaging.resample import resample, resample_deferred, scaled
from petac_imaging.volume import Array, Grid, Unit, Volume, mapped
from petac_models import detail
from petac_models.model import Prediction


@dataclass(frozen=True)
class Uptake:
    """The parts of the formula in `detail` for one scan. Each is computed once, if a check or the result needs it."""

    route: str
    prediction: Prediction
    prone: bool

    def corrected(self, nac: Volume, table: MeasuredTable | None = None) -> Volume:
        """Return the corrected PET on the grid of `nac`. But for the direct route, its detail is that image's own."""
        if self.route == "direct":
            return resample_deferred(self.estimate, nac.grid)
        return self.by_formula(nac, self.prediction.nac, self.estimate.array, table)

    def by_formula(self, nac: Volume, measured: Volume, estimate: Array, table: MeasuredTable | None) -> Volume:
        """Apply the formula with this scan's gain. `measured` is `nac` on the model's grid, where `estimate` lies."""
        gain = self.gain
        fine_gain = resample(Volume(gain, self.grid, Unit.PROPORTIONAL), measured.grid).array
        smooth = detail.smooth_part(estimate, measured.array, fine_gain, measured.grid.spacing_mm)
        if table:
            # Every model corrects for the usual table, so another table scales all of its result.
            change = self._physical_gain(table) / self.physical_gain
            gain, smooth = gain * change, smooth * change
        return scaled(nac, Volume(gain, self.grid, Unit.PROPORTIONAL), Volume(smooth, self.grid, nac.unit))

    @cached_property
    def grid(self) -> Grid:
        """The coarse grid of the gains. It is upright, as every model's grid is."""
        return self.prediction.nac.grid.with_spacing((detail.VOXEL_MM, detail.VOXEL_MM, detail.VOXEL_MM))

    @cached_property
    def estimate(self) -> Volume:
        """The model's own corrected PET, on the model's grid."""
        found = self.prediction
        if self.route == "direct" and found.pet:
            return found.pet
        if self.route == "ratio" and found.log_ratio:
            return scaled(found.nac, mapped(found.log_ratio, np.exp), found.offset)
        assert found.sct, "a card's channels always suit its route"
        return correct_by_physics(found.nac, found.sct, self.prone)

    @cached_property
    def gain(self) -> Array:
        """The factor on the NAC's detail.

        It is the physical gain, unless a ratio model has no CT or no offset. Its ratio is then all of its correction,
        and is blurred so that it cannot cancel a lesion either.
        """
        found = self.prediction
        if self.route == "ratio" and found.log_ratio and not (found.sct and found.offset):
            return np.exp(detail.blurred(found.log_ratio.array, found.nac.grid.spacing_mm))
        return self.physical_gain

    @cached_property
    def mu_per_cm(self) -> Array:
        assert self.prediction.sct, "only a model with a synthetic CT is asked for its attenuation"
        return attenuation(self.prediction.sct, self.grid).array

    @cached_property
    def physical_gain(self) -> Array:
        """One over the mean survival through the synthetic CT and the usual table."""
        return self._physical_gain(Table())

    def _physical_gain(self, table: Table | MeasuredTable) -> Array:
        return detail.physical_gain(self.mu_per_cm, table, self.prone)
