"""Checks of a result, against evidence that it was not fitted to. They are made on a coarse grid.

Agreement between the measured NAC and one simulated from the result is deliberately absent: where the activity is
fitted to make them agree, lungs filled with water score better than the true map.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from petac_imaging.body import filled, in_plane
from petac_imaging.facts import ScanFacts
from petac_imaging.physics.attenuation import WATER_MU_PER_CM
from petac_imaging.resample import resample
from petac_imaging.volume import Array, Grid, Mask, Volume
from petac_models.checks.check import Definition
from petac_models.detail import VOXEL_MM
from petac_models.uptake import Uptake

PIXEL_CM2 = VOXEL_MM**2 / 100
SLAB_SLICES = round(100 / VOXEL_MM)  # a local fault is looked for in every 10 cm of the scan
TRUNK_AREA_CM2 = 330.0
WHOLE_TRUNK_MM = 700.0  # no stretch of a body is this long and as thick as a trunk without taking in the lungs
LEAST_LUNG_ML = 250.0  # more than the sinuses or most stomachs hold


@dataclass(frozen=True)
class CoarseResult:
    """What the checks look at, on voxels of 1 cm."""

    uptake: Uptake
    facts: ScanFacts

    @property
    def grid(self) -> Grid:
        return self.uptake.grid

    @cached_property
    def density(self) -> Array:
        """Attenuation relative to water, which is about g/mL."""
        return self.uptake.mu_per_cm / WATER_MU_PER_CM

    @cached_property
    def body(self) -> Mask:
        return filled(self.density > 0.45, in_plane(self.grid))

    @cached_property
    def skin(self) -> Mask:
        return self.body & ~ndimage.binary_erosion(self.body, in_plane(self.grid))

    @cached_property
    def lung(self) -> Mask:
        return ndimage.binary_opening(self.body & (self.density < 0.55))

    @cached_property
    def whole_trunk(self) -> bool:
        area_cm2 = self.body.sum(axis=(1, 2)) * PIXEL_CM2
        return bool((area_cm2 > TRUNK_AREA_CM2).sum() * VOXEL_MM >= WHOLE_TRUNK_MM)

    def in_body(self, volume: Volume) -> Array:
        """Return a volume's values in the body."""
        return resample(volume, self.grid).array[self.body]

    def span_from_lungs_mm(self) -> tuple[float, float] | None:
        """Return how far the body reaches below and above the middle of the lungs, or None if none are in view."""
        if self.lung.sum() * self.grid.voxel_ml < LEAST_LUNG_ML:
            return None
        slices = np.flatnonzero(self.body.any(axis=(1, 2))) - np.median(self.lung.nonzero()[0])
        return float(slices[0] * VOXEL_MM), float(slices[-1] * VOXEL_MM)


def body_area_cm2(result: CoarseResult) -> float:
    """Return the largest cross-section of the synthetic CT."""
    return float(result.body.sum(axis=(1, 2)).max() * PIXEL_CM2)


def corrected_already(result: CoarseResult) -> float:
    """Return the share of the body in which the network, trained on both kinds, takes its input for a corrected PET."""
    return _mean(result.in_body(result.uptake.prediction.extras["corrected_logit"]) > 0)


def lung_litres(result: CoarseResult) -> float | None:
    """Return the volume of the lungs, where the scan is sure to hold them."""
    return float(result.lung.sum() * result.grid.voxel_ml / 1000) if result.whole_trunk else None


def tissue_density(result: CoarseResult) -> float:
    """Return the median density away from skin and lung. Between fat and muscle, nobody's is far from water's."""
    deep = ndimage.binary_erosion(result.density > 0.6, in_plane(result.grid))
    return float(np.median(result.density[deep])) if deep.any() else 0.0


def mass_to_weight(result: CoarseResult) -> float | None:
    """Return the mass in view over the patient's weight. Less than a whole trunk can be any small share."""
    weight_kg = result.facts.weight_kg
    return float(result.density.sum() * result.grid.voxel_ml / 1000 / weight_kg) if weight_kg else None


def trunk_to_weight(result: CoarseResult) -> float | None:
    """Return `mass_to_weight`, where a whole trunk is in view."""
    return mass_to_weight(result) if result.whole_trunk else None


def silent_tissue(result: CoarseResult) -> float:
    """Return the largest share of soft tissue, in any slab, that has next to no activity and reaches the skin.

    A brain, a cyst or a dead tumour may be silent too, but living tissue encloses it.
    """
    tissue = (result.density > 0.8) & (result.density < 1.15)
    if not tissue.any():
        return 1.0
    uptake = resample(result.uptake.estimate, result.grid).array
    silent = tissue & (uptake <= 0.12 * np.median(uptake[tissue]))
    exposed = ndimage.binary_propagation(silent & result.skin, mask=silent) & ~result.skin
    return float((_by_slab(exposed) / np.maximum(_by_slab(tissue), 100)).max())


def dark_skin(result: CoarseResult) -> float:
    """Return the largest share of the outline, in any slab, that is dark and has brighter tissue some 5 cm under it.

    That is how an outline looks that was drawn through the halo. True skin is bright in a NAC. Where a hot organ or an
    arm shades it, what lies under it is dark too.
    """
    nac, skin, neighbours = (
        resample(result.uptake.prediction.nac, result.grid).array,
        result.skin,
        in_plane(result.grid),
    )

    def mean_at_depth(first: int, last: int, width: int) -> Array:
        outer, inner = (ndimage.binary_erosion(result.body, neighbours, n) if n else result.body for n in (first, last))
        layer, size = (outer & ~inner).astype(np.float32), (3, width, width)
        return ndimage.uniform_filter(nac * layer, size) / (ndimage.uniform_filter(layer, size) + 1e-6)

    brightness = ndimage.maximum_filter(ndimage.uniform_filter1d(nac, 3, axis=0), (1, 3, 3))
    usual = [np.median(plane[edge]) if edge.any() else 0 for plane, edge in zip(brightness, skin, strict=True)]
    dark = skin & (brightness < 0.45 * np.reshape(usual, (-1, 1, 1)))
    buried = mean_at_depth(4, 6, 13) > 1.2 * mean_at_depth(0, 3, 9)
    return float((_by_slab(dark & buried) / np.maximum(_by_slab(skin), 40)).max())


def overcorrected_cm2(result: CoarseResult) -> float | None:
    """Return the largest area of deep tissue, in any slab, where the physical gain far exceeds the network's own.

    That is how lung or air looks where the synthetic CT has filled it. The two gains differ by a factor from scan to
    scan, which is measured at the skin.
    """
    log_ratio = result.uptake.prediction.log_ratio
    if log_ratio is None or not result.skin.any():
        return None
    excess = result.uptake.physical_gain / np.exp(resample(log_ratio, result.grid).array)
    deep = ndimage.binary_erosion(result.density > 0.8, in_plane(result.grid), iterations=2)
    return float(_by_slab(deep & (excess > 1.8 * np.median(excess[result.skin]))).max() * PIXEL_CM2)


def expected_error_hu(result: CoarseResult) -> float:
    """Return the network's own estimate of its mean error in the body."""
    return 1000 * _mean(result.in_body(result.uptake.prediction.extras["attenuation_error"]))


def expected_uptake_error(result: CoarseResult) -> float:
    """Return the network's own estimate of the corrected PET's mean error, as a share."""
    return _mean(result.in_body(result.uptake.prediction.extras["uptake_error"]))


def _by_slab(mask: Mask) -> np.ndarray:
    """Return the mean number of voxels a slice in the slab around each slice."""
    return ndimage.uniform_filter1d(mask.sum(axis=(1, 2), dtype=float), SLAB_SLICES)


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if values.size else 0.0


_USE_CT = "This model cannot be trusted on this scan: correct it with a CT or an MR."
_WEIGHT = "Check PatientWeight (0010,1030); if it is right, correct this scan with a CT or an MR."

RESULT_CHECKS: tuple[Definition[CoarseResult], ...] = (
    Definition(body_area_cm2, "no_body", "No body is in view", "Send the patient's NAC series."),
    Definition(
        corrected_already,
        "already_corrected",
        "The header says NAC, but the image looks attenuation-corrected already",
        "Send the series that was reconstructed without attenuation correction.",
    ),
    *(
        Definition(measure, "implausible_result", cause, remedy)
        for measure, cause, remedy in (
            (lung_litres, "The synthetic CT's lungs have no plausible volume", _USE_CT),
            (silent_tissue, "The synthetic CT has tissue where there is no activity", _USE_CT),
            (dark_skin, "The synthetic CT has skin where the image shows none", _USE_CT),
            (overcorrected_cm2, "The synthetic CT has tissue where the correction assumes lung or air", _USE_CT),
            (tissue_density, "The synthetic CT is not as dense as a body", _USE_CT),
            (mass_to_weight, "The synthetic CT weighs more than the patient", _WEIGHT),
            (trunk_to_weight, "The synthetic CT is too light for the patient", _WEIGHT),
            (expected_error_hu, "The network is unsure of the synthetic CT", _USE_CT),
            (expected_uptake_error, "The network is unsure of the uptake", _USE_CT),
        )
    ),
)
