"""The figures of Dong et al. 2019 (equations 8 to 13) and of Ma et al. 2024.

docs/evaluation.md says where the papers left us to choose.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import ndimage

from petac_imaging.cores import CORES, in_order
from petac_imaging.physics.reprojection import reconstruction
from petac_imaging.volume import Array, Mask, Volume
from petac_validation.records import Lesion, Moments, Origin, ReprojectedFigures
from petac_validation.reference import Reference
from petac_validation.scores import completed, nmse_percent

NOISE_PERCENT = (5, 10, 20, 30)
EMPTY_BELOW_MEDIAN = 0.01
SSIM_WINDOW = 7
SSIM_SLICES = 24  # at a time, which stay in the processor's cache


def ncc(ours: Array, truth: Array) -> float | None:
    """Return the normalised cross-correlation, or None if either image is flat."""
    a, b = ours - ours.mean(dtype=np.float64), truth - truth.mean(dtype=np.float64)
    spread = a.std() * b.std()
    return float((a * b).mean() / spread) if spread > 0 else None


def psnr_db(ours: Array, truth: Array) -> float | None:
    """Return the peak signal-to-noise ratio. The peak is our image's, as in Dong's equation 12."""
    squared_error = np.square(ours - truth, dtype=np.float64).mean()
    peak = float(ours.max())
    return float(10 * np.log10(peak**2 / squared_error)) if squared_error > 0 and peak > 0 else None


def reprojected_figures(ours: Array, truth: Array) -> ReprojectedFigures:
    """Return Dong's four figures for the voxels of one region."""
    # Dong's equation 10 divides by each voxel, so one that is empty would decide the mean.
    active = truth > max(EMPTY_BELOW_MEDIAN * float(np.median(truth)), 0)
    return ReprojectedFigures(
        me_percent=100 * float((1 - ours[active] / truth[active]).mean(dtype=np.float64)),
        nmse_percent=nmse_percent(ours, truth),
        ncc=ncc(ours, truth),
        psnr_db=psnr_db(ours, truth),
    )


def with_noise(nac: Volume, percent: float) -> Volume:
    """Add seeded Gaussian noise whose standard deviation is `percent` of each voxel's value."""
    noise = np.random.default_rng(0).standard_normal(nac.grid.shape, dtype=np.float32)
    return nac.with_array(nac.array * np.maximum(1 + noise * (percent / 100), 0))


class Reprojection:
    """The reference PET, projected through the true CT and reconstructed with one CT or another."""

    def __init__(self, ac: Volume, ct: Volume, ct_seen: Mask | None, sct: Volume) -> None:
        ct = completed(ct, sct, ct_seen)
        self._corrected_with = reconstruction(ac, ct)
        self._truth = self._corrected_with(ct).array

    def figures(self, sct: Volume, regions: Mapping[str, Mask]) -> dict[str, ReprojectedFigures]:
        """Compare the reconstruction through `sct` with that through the true CT, in each region with activity."""
        ours = self._corrected_with(sct).array
        active = {name: mask for name, mask in regions.items() if self._truth[mask].sum() > 0}
        return {name: reprojected_figures(ours[mask], self._truth[mask]) for name, mask in active.items()}


def moments(ours: Array, truth: Array) -> Moments:
    """Return the mean products of the two images."""

    def mean_product(a: Array, b: Array) -> float:
        return float(np.multiply(a, b, dtype=np.float64).mean())

    return Moments(ours=mean_product(ours, ours), both=mean_product(ours, truth), truth=mean_product(truth, truth))


def mae_percent(ours: Array, truth: Array, gains: Sequence[float]) -> list[float]:
    """Return Ma's mean absolute error at each gain, in percent of the reference's highest value."""
    return [float(100 * np.abs(gain * ours - truth).mean(dtype=np.float64) / truth.max()) for gain in gains]


def ssim(ours: Array, truth: Array, gains: Sequence[float]) -> list[float | None]:
    """Return scikit-image's default SSIM in 3D at each gain. It is written out so that its filters run only once."""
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
    """Measure each labelled lesion in our PET, the reference PET and the CT."""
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
