"""Statistics for repeated measures. The tests hold each against R or a published example."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # it loads `stats` and `optimize` at their first use, which a report of one patient never comes to
from numpy.typing import ArrayLike, NDArray
from scipy import special

NORMAL_95 = 1.96
Floats = NDArray[np.floating]
LEAST_PATIENTS = 3


@dataclass(frozen=True)
class Summary:
    """The size, the centre and the spread of a sample."""

    n: int
    mean: float
    sd: float | None
    median: float
    lowest: float
    highest: float


def summarise(values: Iterable[float | None]) -> Summary | None:
    """Summarise the values that are not None. Return None if there are none."""
    x = np.array([value for value in values if value is not None], dtype=float)
    if not x.size:
        return None
    sd = float(x.std(ddof=1)) if x.size > 1 else None
    return Summary(x.size, float(x.mean()), sd, float(np.median(x)), float(x.min()), float(x.max()))


def limits_of_agreement(differences: Sequence[float], weights: Sequence[float] | None = None) -> tuple[float, float]:
    """Return Bland and Altman's limits: the mean, less and plus 1.96 standard deviations."""
    mean, reach = np.average(differences, weights=weights), NORMAL_95 * np.cov(differences, aweights=weights) ** 0.5
    return float(mean - reach), float(mean + reach)


def mean_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """Return the 95 % confidence interval of the mean by Student's t, or None for a single value."""
    if len(values) < 2:
        return None
    mean, reach = np.mean(values), special.stdtrit(len(values) - 1, 0.975) * np.std(values, ddof=1) / len(values) ** 0.5
    return float(mean - reach), float(mean + reach)


@dataclass(frozen=True)
class Trend:
    """A straight line through a sample."""

    intercept: float
    slope: float
    slope_interval: tuple[float, float]  # 95 %


def trend(x: Sequence[float], y: Sequence[float]) -> Trend | None:
    """Fit a straight line by least squares. Return None if the points are too few or share one x."""
    if len(x) < 3 or np.ptp(x) == 0:
        return None
    line = scipy.stats.linregress(x, y)
    reach = special.stdtrit(len(x) - 2, 0.975) * np.nan_to_num(line.stderr)
    return Trend(float(line.intercept), float(line.slope), (float(line.slope - reach), float(line.slope + reach)))


@dataclass(frozen=True)
class MixedModel:
    """A fitted linear model with a random intercept for each patient."""

    coefficients: Floats  # the intercept first
    errors: Floats
    between_variance: float
    within_variance: float
    deviance: float

    @property
    def variance(self) -> float:
        """The variances between and within patients together."""
        return self.between_variance + self.within_variance


def fit_mixed_model(
    values: ArrayLike, patients: Sequence[str], features: ArrayLike | None = None, *, restricted: bool = True
) -> MixedModel:
    """Fit `values ~ features + (1 | patient)` as R's lme4 does, by REML or by maximum likelihood.

    It needs more values than coefficients. The likelihood has one free parameter, so a bounded search always finds the
    maximum. A general optimiser fails where there is no variance between patients, which is usual with few lesions.
    """
    y = np.asarray(values, dtype=float)
    x = np.ones((len(y), 1)) if features is None else np.column_stack([np.ones(len(y)), features])
    _, patient, sizes = np.unique(patients, return_inverse=True, return_counts=True)
    data = np.column_stack([x, y])
    means = np.stack([np.bincount(patient, column) / sizes for column in data.T], axis=1)[patient]
    freedom = len(y) - x.shape[1] * restricted

    def at(correlation: float) -> MixedModel:
        ratio = correlation / (1 - correlation)
        # Taking this share of each patient's mean away leaves independent errors.
        whitened = data - (1 - (1 + ratio * sizes[patient, None]) ** -0.5) * means
        design, response = whitened[:, :-1], whitened[:, -1]
        information = design.T @ design
        coefficients = np.linalg.solve(information, design.T @ response)
        within = max(float(np.square(response - design @ coefficients).sum()) / freedom, 1e-300)
        deviance = freedom * np.log(2 * np.pi * np.e * within) + np.log1p(ratio * sizes).sum()
        deviance += restricted * np.linalg.slogdet(information).logabsdet
        errors = np.sqrt(within * np.diag(np.linalg.inv(information)))
        return MixedModel(coefficients, errors, ratio * within, within, float(deviance))

    if len(sizes) in (1, len(y)):  # the two variances cannot be told apart
        return at(0.0)
    # The likelihood can have two maxima, so the search starts from the best of a coarse scan.
    start = min(np.linspace(0, 0.98, 50), key=lambda correlation: at(correlation).deviance)
    bounds = (max(start - 0.02, 0), min(start + 0.02, 1 - 1e-9))
    best = scipy.optimize.minimize_scalar(lambda c: at(c).deviance, bounds=bounds, options={"xatol": 1e-10})
    return at(float(best.x))


def anova_p(values: ArrayLike, patients: Sequence[str], features: ArrayLike) -> float:
    """Return the p of the likelihood-ratio test against the model without the features, as R's `anova` does."""
    base, full = (
        fit_mixed_model(values, patients, restricted=False),
        fit_mixed_model(values, patients, features, restricted=False),
    )
    return float(special.chdtrc(len(full.coefficients) - 1, max(base.deviance - full.deviance, 0)))


def intraclass_correlation(first: ArrayLike, second: ArrayLike, patients: Sequence[str]) -> float | None:
    """Return the ICC of two measurements of each lesion, from `value ~ 1 + (1 | patient / lesion)`.

    The pairs' differences and means are independent: the first give the residual variance, the second the rest.
    """
    residual = float(np.square(np.subtract(first, second)).mean() / 2)
    lesions = max(fit_mixed_model(np.add(first, second) / 2, patients).variance - residual / 2, 0.0)
    return lesions / (lesions + residual) if lesions + residual > 1e-200 else None


def clustered_signed_rank_p(differences: ArrayLike, patients: Sequence[str]) -> float | None:
    """Return the two-sided p of the signed-rank test for clustered data (Rosner, Glynn and Lee, Biometrics 2006).

    It uses the normal approximation, and drops differences of zero. With too few patients it returns None.
    """
    d = np.asarray(differences, dtype=float)
    _, patient, sizes = np.unique(np.asarray(patients)[d != 0], return_inverse=True, return_counts=True)
    if len(sizes) < LEAST_PATIENTS:
        return None
    ranks = np.sign(d[d != 0]) * scipy.stats.rankdata(np.abs(d[d != 0]))
    sums = np.bincount(patient, ranks).astype(float)
    if np.ptp(sizes) > 0:  # a patient with many lesions counts for less than their number, as far as they are alike
        sums /= 1 + (sizes - 1) * _correlation(ranks, patient, sizes)
    spread = np.linalg.norm(sums)
    return float(2 * special.ndtr(-abs(sums.sum()) / spread)) if spread > 0 else 1.0


def _correlation(ranks: np.ndarray, patient: np.ndarray, sizes: np.ndarray) -> float:
    """Estimate the correlation of signed ranks within a patient by one-way ANOVA, with the paper's bias correction."""
    count, total = len(sizes), len(ranks)
    means = np.bincount(patient, ranks) / sizes
    within = np.square(ranks - means[patient]).sum() / (total - count)
    typical_size = (total - sizes @ sizes / total) / (count - 1)
    between = (sizes @ np.square(means - ranks.mean()) / (count - 1) - within) / typical_size
    if between <= 0:
        return 0.0
    estimate = between / (between + within)
    return float(min(estimate * (1 + (1 - estimate**2) / (count - 2.5)), 1))
