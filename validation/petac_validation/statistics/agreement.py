"""Summaries of a sample, limits of agreement, and a straight-line trend."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

NORMAL_95 = 1.96


@dataclass(frozen=True)
class Summary:
    n: int
    mean: float
    sd: float | None
    median: float
    lowest: float
    highest: float


def summarise(values: Iterable[float | None]) -> Summary | None:
    """Of the values that are there."""
    x = np.array([value for value in values if value is not None], dtype=float)
    if not x.size:
        return None
    sd = float(x.std(ddof=1)) if x.size > 1 else None
    return Summary(x.size, float(x.mean()), sd, float(np.median(x)), float(x.min()), float(x.max()))


def limits_of_agreement(differences: Sequence[float]) -> tuple[float, float]:
    """Bland and Altman's: the mean, less and plus 1.96 standard deviations."""
    mean, reach = np.mean(differences), NORMAL_95 * np.std(differences, ddof=1)
    return float(mean - reach), float(mean + reach)


@dataclass(frozen=True)
class Trend:
    intercept: float
    slope: float
    slope_interval: tuple[float, float]  # 95 %


def trend(x: Sequence[float], y: Sequence[float]) -> Trend | None:
    """By least squares. None where the points cannot show one."""
    if len(x) < 3 or np.ptp(x) == 0:
        return None
    line = stats.linregress(x, y)
    reach = stats.t.ppf(0.975, len(x) - 2) * np.nan_to_num(line.stderr)
    return Trend(float(line.intercept), float(line.slope), (float(line.slope - reach), float(line.slope + reach)))
