"""The Wilcoxon signed-rank test for clustered data: Rosner, Glynn and Lee, Biometrics 2006."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

LEAST_PATIENTS = 3


def clustered_signed_rank_p(differences: ArrayLike, patients: Sequence[str]) -> float | None:
    """Two-sided, by the normal approximation. Differences of zero are dropped. None with too few patients."""
    d = np.asarray(differences, dtype=float)
    _, patient, sizes = np.unique(np.asarray(patients)[d != 0], return_inverse=True, return_counts=True)
    if len(sizes) < LEAST_PATIENTS:
        return None
    ranks = np.sign(d[d != 0]) * stats.rankdata(np.abs(d[d != 0]))
    sums = np.bincount(patient, ranks).astype(float)
    if np.ptp(sizes) > 0:  # a patient with many lesions counts for less than their number, as far as they are alike
        sums /= 1 + (sizes - 1) * _correlation(ranks, patient, sizes)
    spread = np.linalg.norm(sums)
    return float(2 * stats.norm.sf(abs(sums.sum()) / spread)) if spread > 0 else 1.0


def _correlation(ranks: np.ndarray, patient: np.ndarray, sizes: np.ndarray) -> float:
    """Of signed ranks within a patient, by one-way analysis of variance, with the paper's correction for its bias."""
    count, total = len(sizes), len(ranks)
    means = np.bincount(patient, ranks) / sizes
    within = np.square(ranks - means[patient]).sum() / (total - count)
    typical_size = (total - sizes @ sizes / total) / (count - 1)
    between = (sizes @ np.square(means - ranks.mean()) / (count - 1) - within) / typical_size
    if between <= 0:
        return 0.0
    estimate = between / (between + within)
    return float(min(estimate * (1 + (1 - estimate**2) / (count - 2.5)), 1))
