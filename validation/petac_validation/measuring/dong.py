"""The figures of Dong et al. 2019, by their equations 8 to 13. docs/evaluation.md says where we had to choose."""

from collections.abc import Mapping

import numpy as np

from petac_imaging.physics.reprojection import reconstruct_with
from petac_imaging.volume import Array, Mask, Volume
from petac_validation.records import ReprojectedFigures
from petac_validation.scores import completed, nmse_percent

NOISE_PERCENT = (5, 10, 20, 30)
EMPTY_BELOW_MEDIAN = 0.01


def ncc(ours: Array, truth: Array) -> float | None:
    a, b = ours - ours.mean(dtype=np.float64), truth - truth.mean(dtype=np.float64)
    spread = a.std() * b.std()
    return float((a * b).mean() / spread) if spread > 0 else None


def psnr_db(ours: Array, truth: Array) -> float | None:
    """The peak is our image's, as in equation 12."""
    squared_error = np.square(ours - truth, dtype=np.float64).mean()
    peak = float(ours.max())
    return float(10 * np.log10(peak**2 / squared_error)) if squared_error > 0 and peak > 0 else None


def compare(ours: Array, truth: Array) -> ReprojectedFigures:
    """Of the voxels of one region."""
    # Equation 10 divides by each voxel, so one that is empty would decide the mean.
    active = truth > max(EMPTY_BELOW_MEDIAN * float(np.median(truth)), 0)
    return ReprojectedFigures(
        me_percent=100 * float((1 - ours[active] / truth[active]).mean(dtype=np.float64)),
        nmse_percent=nmse_percent(ours, truth),
        ncc=ncc(ours, truth),
        psnr_db=psnr_db(ours, truth),
    )


def with_noise(nac: Volume, percent: float) -> Volume:
    """Gaussian, with a standard deviation of that share of each voxel's value."""
    noise = np.random.default_rng(0).standard_normal(nac.grid.shape, dtype=np.float32)
    return nac.with_array(nac.array * np.maximum(1 + noise * (percent / 100), 0))


class Reprojection:
    """The reference PET, projected through the true CT and reconstructed with one CT or another."""

    def __init__(self, ac: Volume, ct: Volume, ct_seen: Mask | None, sct: Volume) -> None:
        self._ac, self._ct = ac, completed(ct, sct, ct_seen)
        self._truth = reconstruct_with(ac, self._ct, self._ct).array

    def figures(self, sct: Volume, regions: Mapping[str, Mask]) -> dict[str, ReprojectedFigures]:
        ours = reconstruct_with(self._ac, self._ct, sct).array
        active = {name: mask for name, mask in regions.items() if self._truth[mask].sum() > 0}
        return {name: compare(ours[mask], self._truth[mask]) for name, mask in active.items()}
