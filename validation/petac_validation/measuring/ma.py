"""The voxel figures of Ma et al. 2024, over the whole image, and the values of each lesion."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from petac_imaging.cores import CORES, in_order
from petac_imaging.volume import Array, Volume
from petac_validation.records import Lesion, Moments, Origin
from petac_validation.reference import Reference

SSIM_WINDOW = 7
SSIM_SLICES = 24  # at a time, which stay in the processor's cache


def moments(ours: Array, truth: Array) -> Moments:
    def mean_product(a: Array, b: Array) -> float:
        return float(np.multiply(a, b, dtype=np.float64).mean())

    return Moments(ours=mean_product(ours, ours), both=mean_product(ours, truth), truth=mean_product(truth, truth))


def mae_percent(ours: Array, truth: Array, gains: Sequence[float]) -> list[float]:
    """Of the reference's highest value."""
    return [float(100 * np.abs(gain * ours - truth).mean(dtype=np.float64) / truth.max()) for gain in gains]


def ssim(ours: Array, truth: Array, gains: Sequence[float]) -> list[float | None]:
    """scikit-image's default SSIM in 3D, at each gain. It is written out so that the five filters run only once."""
    if min(truth.shape) < SSIM_WINDOW:
        return [None] * len(gains)
    peak, margin = truth.max(), SSIM_WINDOW - 1
    parts = [slice(first, first + SSIM_SLICES + margin) for first in range(0, len(truth) - margin, SSIM_SLICES)]
    sums = in_order(lambda where: _ssim_sums(ours[where] / peak, truth[where] / peak, gains), parts, CORES)
    return (np.sum(list(sums), axis=0) / np.prod(np.subtract(truth.shape, margin))).tolist()


def _ssim_sums(x: Array, y: Array, gains: Sequence[float]) -> list[float]:
    inner = (slice(SSIM_WINDOW // 2, -(SSIM_WINDOW // 2)),) * 3
    mx, my, xx, yy, xy = (ndimage.uniform_filter(a, SSIM_WINDOW)[inner] for a in (x, y, x * x, y * y, x * y))
    sample = SSIM_WINDOW**3 / (SSIM_WINDOW**3 - 1)
    mxx, myy, mxy = mx * mx, my * my, mx * my
    vx, vy, vxy = sample * (xx - mxx), sample * (yy - myy), sample * (xy - mxy)
    c1, c2 = 0.01**2, 0.03**2

    def at(gain: float) -> float:
        brightness = (2 * gain * mxy + c1) / (gain**2 * mxx + myy + c1)
        structure = (2 * gain * vxy + c2) / (gain**2 * vx + vy + c2)
        return float((brightness * structure).sum(dtype=np.float64))

    return [at(gain) for gain in gains]


def lesion_values(ours: Array, truth: Volume, reference: Reference, labels: np.ndarray, origin: Origin) -> list[Lesion]:
    suv_factor = reference.suv_per(truth.unit)
    lesions = []
    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        if box is None or not truth.array[box][inside := labels[box] == label].sum() > 0:
            continue
        generated, true = ours[box][inside], truth.array[box][inside]
        seen = inside if reference.ct_seen is None else inside & reference.ct_seen[box]
        hu = reference.ct.array[box][seen] if reference.ct is not None and seen.any() else None
        given = reference.lesions.get(label, {})
        volume_ml = float(inside.sum() * truth.grid.voxel_ml)
        lesions.append(
            Lesion(
                origin=origin,
                max_ratio=generated.max() / true.max(),
                mean_ratio=generated.mean() / true.mean(),
                suv_max=suv_factor and suv_factor * true.max(),
                suv_mean=suv_factor and suv_factor * true.mean(),
                volume_ml=volume_ml,
                diameter_mm=given.get("diameter_mm") or 10 * np.cbrt(6 * volume_ml / np.pi),
                hu_mean=None if hu is None else hu.mean(),
                hu_max=None if hu is None else hu.max(),
                site=given.get("site"),
                psma_rads=given.get("psma_rads"),
            )
        )
    return lesions
