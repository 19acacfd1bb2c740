"""The linear model with a random intercept for each patient, `y ~ features + (1 | patient)`, as R's lme4 fits it.

Its likelihood has one free parameter, so a bounded search always finds the maximum. A general optimiser fails on the
case that is usual with few lesions, no variance between patients.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, stats

Floats = NDArray[np.floating]


@dataclass(frozen=True)
class Fit:
    coefficients: Floats  # the intercept first
    errors: Floats
    between_variance: float
    within_variance: float
    deviance: float

    @property
    def variance(self) -> float:
        return self.between_variance + self.within_variance


def fit(
    values: ArrayLike, patients: Sequence[str], features: ArrayLike | None = None, *, restricted: bool = True
) -> Fit:
    """By REML, or by maximum likelihood. It needs more values than coefficients."""
    y = np.asarray(values, dtype=float)
    x = np.ones((len(y), 1)) if features is None else np.column_stack([np.ones(len(y)), features])
    _, patient, sizes = np.unique(patients, return_inverse=True, return_counts=True)
    data = np.column_stack([x, y])
    means = np.stack([np.bincount(patient, column) / sizes for column in data.T], axis=1)[patient]
    freedom = len(y) - x.shape[1] * restricted

    def at(correlation: float) -> Fit:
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
        return Fit(coefficients, errors, ratio * within, within, float(deviance))

    if len(sizes) in (1, len(y)):  # the two variances cannot be told apart
        return at(0.0)
    # The likelihood can have two maxima, so the search starts from the best of a coarse scan.
    start = min(np.linspace(0, 0.98, 50), key=lambda correlation: at(correlation).deviance)
    bounds = (max(start - 0.02, 0), min(start + 0.02, 1 - 1e-9))
    best = optimize.minimize_scalar(lambda c: at(c).deviance, bounds=bounds, options={"xatol": 1e-10})
    return at(float(best.x))


def anova_p(values: ArrayLike, patients: Sequence[str], features: ArrayLike) -> float:
    """The likelihood-ratio test against the model without the features, as R's `anova` does it."""
    base, full = fit(values, patients, restricted=False), fit(values, patients, features, restricted=False)
    return float(stats.chi2.sf(base.deviance - full.deviance, len(full.coefficients) - 1))


def intraclass_correlation(first: ArrayLike, second: ArrayLike, patients: Sequence[str]) -> float | None:
    """Of two measurements of each lesion, from `value ~ 1 + (1 | patient / lesion)`.

    The pairs' differences and means are independent: the first give the residual variance, the second the rest.
    """
    residual = float(np.square(np.subtract(first, second)).mean() / 2)
    lesions = max(fit(np.add(first, second) / 2, patients).variance - residual / 2, 0.0)
    return lesions / (lesions + residual) if lesions + residual > 1e-200 else None
