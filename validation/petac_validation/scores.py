"""petac's own scores of a synthetic CT and a corrected PET. docs/evaluation.md defines them."""

import numpy as np

from petac_imaging.body import BONE_ABOVE_HU, LUNG_BELOW_HU, body_mask
from petac_imaging.physics.attenuation import attenuation, projection_grid
from petac_imaging.physics.projector import projector
from petac_imaging.resample import resample
from petac_imaging.volume import AIR_HU, Array, Grid, Mask, Unit, Volume

HIGHEST_HU = 3000.0
SOFT_TISSUE_ABOVE_HU = -30.0
PROJECTION_MM = 5.0
SLAB_MM = 120.0


def clamped_on(ct: Volume, grid: Grid) -> Volume:
    """Clamp a CT to -1000..3000 HU, blur it to the grid's voxel size, and resample it to that grid."""
    # Only the cubic way blurs with a Gaussian as wide as the new voxels. A sharper truth would add 4 HU to the MAE.
    blurred = resample(ct.with_array(ct.array.clip(AIR_HU, HIGHEST_HU)), grid, cubic=True)
    return blurred.with_array(blurred.array.clip(AIR_HU, HIGHEST_HU))


def lung_mask(ct: Volume, body: Mask) -> Mask:
    """Return the part of the body below -500 HU."""
    return body & (ct.array < LUNG_BELOW_HU)


def ct_scores(sct: Volume, true_ct: Volume, body: Mask, ct_seen: Mask | None) -> dict[str, float | None]:
    """Score a synthetic CT against the true CT of the patient alone. Both lie on one upright grid."""
    whole, worst_slab = correction_factor_errors(sct, completed(true_ct, sct, ct_seen))
    return {
        "mae_hu": mae_hu(sct, true_ct, body),
        "bone_dice": bone_dice(sct, true_ct, ct_seen),
        "correction_factor_percent": 100 * whole,
        "worst_slab_percent": 100 * worst_slab,
    }


def mae_hu(sct: Volume, true_ct: Volume, body: Mask) -> float:
    """Return the mean absolute error in the body."""
    return float(np.abs(sct.array[body] - true_ct.array[body]).mean(dtype=np.float64))


def bone_dice(sct: Volume, true_ct: Volume, ct_seen: Mask | None) -> float | None:
    """Return the Dice coefficient of the two CTs' bone within the CT's field of view, or None if neither has any."""
    ours, truth = ((ct.array > BONE_ABOVE_HU) & (True if ct_seen is None else ct_seen) for ct in (sct, true_ct))
    total = ours.sum() + truth.sum()
    return float(2 * (ours & truth).sum() / total) if total else None


def correction_factor_errors(sct: Volume, true_ct: Volume) -> tuple[float, float]:
    """Return the relative error of the attenuation correction factors in the whole scan, and in its worst 12 cm.

    The error is exp(line integral of our attenuation less the patient's), averaged over in-plane lines weighted by
    their length in the body, less one. It shows as about the same error in SUV. A slab may begin at any slice.
    """
    grid = projection_grid(true_ct.grid, PROJECTION_MM)
    system = projector(grid.shape[2], PROJECTION_MM)
    body = resample(true_ct.with_array(body_mask(true_ct), Unit.PROPORTIONAL), grid).array
    length = system.line_integrals(system.columns(body))
    difference = attenuation(sct, grid).array - attenuation(true_ct, grid).array
    errors = length * np.expm1(system.line_integrals(system.columns(difference)))
    error, weight = (values.sum(axis=(0, 1, 2), dtype=np.float64) for values in (errors, length))
    error, weight = error[weight > 0], weight[weight > 0]
    if not weight.size:
        return np.nan, np.nan
    window = np.ones(min(round(SLAB_MM / PROJECTION_MM), len(weight)))
    slabs = np.convolve(error, window, "valid") / np.convolve(weight, window, "valid")
    return float(error.sum() / weight.sum()), float(max(slabs, key=abs))


def completed(true_ct: Volume, sct: Volume, ct_seen: Mask | None) -> Volume:
    """Fill what the CT did not see with our values, so that it counts neither for nor against us."""
    return true_ct if ct_seen is None else true_ct.with_array(np.where(ct_seen, true_ct.array, sct.array))


def matching_scale(ours: Array, truth: Array, body: Mask) -> float:
    """Return the factor that gives our PET the truth's mean in the body."""
    return float(truth[body].sum(dtype=np.float64) / ours[body].sum(dtype=np.float64))


def nmse_percent(ours: Array, truth: Array) -> float:
    """Return the sum of squared errors, in percent of the sum of the squared truth."""
    return float(100 * np.square(ours - truth, dtype=np.float64).sum() / np.square(truth, dtype=np.float64).sum())


def mean_ratio(ours: Array, truth: Array, region: Mask) -> float | None:
    """Return our mean in a region over the truth's, or None where the truth has no activity there."""
    total = truth[region].sum(dtype=np.float64)
    return float(ours[region].sum(dtype=np.float64) / total) if total > 0 else None
