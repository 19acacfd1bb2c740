"""Checks of a result, against evidence that it was not fitted to. They are made on a coarse grid.

Agreement between the measured NAC and one simulated from the result is deliberately absent: where the activity is
fitted to make them agree, lungs filled with water score better than the true map.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from petac_imaging.body import filled, in_plane
from petac_imaging.facts import ScanFacts
from petac_imaging.physics.attenuation import WATER_MU_PER_CM
from petac_imaging.physics.factors import attenuation, mean_survival, projection_grid
from petac_imaging.physics.projector import projector
from petac_imaging.physics.table import Table, table_attenuation
from petac_imaging.resample import resample
from petac_imaging.volume import Array, Grid, Mask, Volume
from petac_models.checks.check import Definition
from petac_models.model import Prediction

VOXEL_MM = 10.0
TRUNK_AREA_CM2 = 330.0
WHOLE_TRUNK_MM = 700.0  # no stretch of an adult is this long and as thick as a trunk without taking in the lungs
SILENT_SHARE = 0.15


@dataclass(frozen=True)
class CoarseResult:
    prediction: Prediction
    corrected: Callable[[], Volume]  # called only if a check needs it
    facts: ScanFacts

    @cached_property
    def grid(self) -> Grid:
        return projection_grid(self.prediction.nac.grid, VOXEL_MM)

    @cached_property
    def density(self) -> Array:
        """Attenuation relative to water, which is about g/mL."""
        assert self.prediction.sct, "a card with checks of the attenuation map has an sct channel"
        return attenuation(self.prediction.sct, self.grid).array / WATER_MU_PER_CM

    @cached_property
    def body(self) -> Mask:
        return filled(self.density > 0.45, in_plane(self.grid))

    @cached_property
    def uptake(self) -> Array:
        return resample(self.corrected(), self.grid).array

    @cached_property
    def whole_trunk(self) -> bool:
        area_cm2 = self.body.sum(axis=(1, 2)) * VOXEL_MM**2 / 100
        return bool((area_cm2 > TRUNK_AREA_CM2).sum() * VOXEL_MM >= WHOLE_TRUNK_MM)

    def in_body(self, volume: Volume) -> Array:
        return resample(volume, self.grid).array[self.body]


def body_area_cm2(result: CoarseResult) -> float:
    return float(result.body.sum(axis=(1, 2)).max() * VOXEL_MM**2 / 100)


def corrected_already(result: CoarseResult) -> float:
    """The share of the body in which the network, trained on both kinds, takes its input for a corrected PET."""
    return float((result.in_body(result.prediction.extras["corrected_logit"]) > 0).mean())


def lung_litres(result: CoarseResult) -> float | None:
    if not result.whole_trunk:
        return None
    lung = ndimage.binary_opening(result.body & (result.density < 0.55))
    return float(lung.sum() * result.grid.voxel_ml / 1000)


def tissue_density(result: CoarseResult) -> float:
    """The median, away from skin and lung. Between fat and muscle, no adult's is far from water's."""
    deep = ndimage.binary_erosion(result.density > 0.6, in_plane(result.grid))
    return float(np.median(result.density[deep])) if deep.any() else 0.0


def mass_to_weight(result: CoarseResult) -> float | None:
    """The mass in view over the patient's weight. Less than a whole trunk can be any small share."""
    weight_kg = result.facts.weight_kg
    return float(result.density.sum() * result.grid.voxel_ml / 1000 / weight_kg) if weight_kg else None


def trunk_to_weight(result: CoarseResult) -> float | None:
    return mass_to_weight(result) if result.whole_trunk else None


def silent_tissue(result: CoarseResult) -> float:
    """The largest share of soft tissue, in any 10 cm of the scan, that holds next to no activity."""
    tissue = (result.density > 0.85) & (result.density < 1.15)
    if not tissue.any():
        return 1.0
    silent = tissue & (result.uptake < SILENT_SHARE * np.median(result.uptake[tissue]))
    silent_count, count = (
        ndimage.uniform_filter1d(mask.sum(axis=(1, 2), dtype=float), 10) for mask in (silent, tissue)
    )
    return float((silent_count / np.maximum(count, 100)).max())


def gain_agreement(result: CoarseResult) -> float:
    """The network's gain over the gain that its attenuation map implies: two estimates of one quantity."""
    assert result.prediction.log_ratio, "a card with this check has a log ratio channel"
    mu = result.density * WATER_MU_PER_CM + table_attenuation(result.body, VOXEL_MM, Table(), result.facts.prone)
    survival = mean_survival(projector(result.grid.shape[2], VOXEL_MM, 16, 1), mu)
    # Where the image is brightest the gain is best determined, and matters most.
    weights = result.in_body(result.prediction.nac).clip(0) * (result.density[result.body] > 0.8) + 1e-30
    gain = np.exp(result.in_body(result.prediction.log_ratio))
    return float(np.average(gain * survival[result.body], weights=np.sqrt(weights)))


def expected_error_hu(result: CoarseResult) -> float:
    return float(1000 * result.in_body(result.prediction.extras["attenuation_error"]).mean())


def expected_uptake_error(result: CoarseResult) -> float:
    return float(result.in_body(result.prediction.extras["uptake_error"]).mean())


_IMPLAUSIBLE = "implausible_result"
_USE_CT = "This model cannot be trusted on this scan: correct it with a CT or an MR."
_WEIGHT = "Check PatientWeight (0010,1030); if it is right, correct this scan with a CT or an MR."

RESULT_CHECKS = (
    Definition(
        "body_area_cm2", body_area_cm2, "no_body", "No adult's body is in view", "Send the patient's NAC series."
    ),
    Definition(
        "corrected_already",
        corrected_already,
        "already_corrected",
        "The header says NAC, but the image looks attenuation-corrected already",
        "Send the series that was reconstructed without attenuation correction.",
    ),
    Definition("lung_litres", lung_litres, _IMPLAUSIBLE, "The synthetic CT's lungs have no plausible volume", _USE_CT),
    Definition(
        "silent_tissue", silent_tissue, _IMPLAUSIBLE, "The synthetic CT has tissue where there is no activity", _USE_CT
    ),
    Definition("tissue_density", tissue_density, _IMPLAUSIBLE, "The synthetic CT is not as dense as a body", _USE_CT),
    Definition(
        "mass_to_weight", mass_to_weight, _IMPLAUSIBLE, "The synthetic CT weighs more than the patient", _WEIGHT
    ),
    Definition(
        "trunk_to_weight", trunk_to_weight, _IMPLAUSIBLE, "The synthetic CT is too light for the patient", _WEIGHT
    ),
    Definition(
        "gain_agreement", gain_agreement, _IMPLAUSIBLE, "The synthetic CT and the corrected PET disagree", _USE_CT
    ),
    Definition(
        "expected_error_hu", expected_error_hu, _IMPLAUSIBLE, "The network is unsure of the synthetic CT", _USE_CT
    ),
    Definition(
        "expected_uptake_error", expected_uptake_error, _IMPLAUSIBLE, "The network is unsure of the uptake", _USE_CT
    ),
)
