"""The parts of petac's own scores. docs/evaluation.md defines them."""

import numpy as np
from scipy import ndimage

from petac_imaging.body import LUNG_BELOW_HU
from petac_imaging.physics.factors import correction_factor_error
from petac_imaging.resample import resample
from petac_imaging.volume import AIR_HU, Array, Grid, Mask, Volume

HIGHEST_HU = 3000.0
TUMOUR_FRACTION_OF_MAX = 0.4


def clamped_on(ct: Volume, grid: Grid) -> Volume:
    return resample(ct.with_array(ct.array.clip(AIR_HU, HIGHEST_HU)), grid)


def lung_mask(ct: Volume, body: Mask) -> Mask:
    return body & (ct.array < LUNG_BELOW_HU)


def matching_scale(ours: Array, truth: Array, body: Mask) -> float:
    """The factor that gives our PET the truth's mean in the body."""
    return float(truth[body].sum(dtype=np.float64) / ours[body].sum(dtype=np.float64))


def ct_scores(sct: Volume, true_ct: Volume, body: Mask, ct_seen: Mask | None) -> dict[str, float | None]:
    factor = correction_factor_error(sct, completed(true_ct, sct, ct_seen))
    return {"mae_hu": mae_hu(sct, true_ct, body), "correction_factor_percent": 100 * factor}


def mae_hu(sct: Volume, true_ct: Volume, body: Mask) -> float:
    return float(np.abs(sct.array[body] - true_ct.array[body]).mean(dtype=np.float64))


def completed(true_ct: Volume, sct: Volume, ct_seen: Mask | None) -> Volume:
    """Where the CT saw nothing it takes our values, so that what lies there counts neither for nor against us."""
    return true_ct if ct_seen is None else true_ct.with_array(np.where(ct_seen, true_ct.array, sct.array))


def nmse_percent(ours: Array, truth: Array) -> float:
    return float(100 * np.square(ours - truth, dtype=np.float64).sum() / np.square(truth, dtype=np.float64).sum())


def mean_error_percent(ours: Array, truth: Array, region: Mask) -> float | None:
    """The ratio of the means, less one."""
    total = truth[region].sum(dtype=np.float64)
    return float(100 * (ours[region].sum(dtype=np.float64) / total - 1)) if total > 0 else None


def tumour_mask(truth: Array) -> Mask:
    labels, _ = ndimage.label(truth > TUMOUR_FRACTION_OF_MAX * truth.max())
    return labels == 1 + np.bincount(labels[labels > 0], minlength=2)[1:].argmax()
