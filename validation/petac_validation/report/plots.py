"""The report's scatter plots, laid out for the template to draw as SVG.

matplotlib would take as long to import and to draw them as the network takes for two scans.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from petac_validation.report.lesions import METRICS
from petac_validation.report.rows import Row
from petac_validation.report.summary import Report
from petac_validation.statistics import limits_of_agreement, trend

LOWEST_SUV = 0.05
MOST_TICKS = 8
AGAINST_SIZE = {
    "uptake_percent": "Mean uptake error, %",
    "correction_factor_percent": "Correction factor error, %",
    "shape_only_nmse_percent": "NMSE, shape only, %",
}


@dataclass(frozen=True)
class Axis:
    """An axis with its label and its ends."""

    label: str
    low: float
    high: float
    logarithmic: bool = False

    def share(self, value: float) -> float:
        """Return where a value lies: 0 at the low end or below it, and 1 at the high end."""
        at, low, high = map(math.log if self.logarithmic else float, (max(value, self.low), self.low, self.high))
        return (at - low) / (high - low)

    @property
    def ticks(self) -> list[float]:
        """Round values between the ends."""
        if self.logarithmic:
            return [value for value in _round_values(self.low, self.high) if self.low <= value <= self.high]
        least = (self.high - self.low) / MOST_TICKS
        step = next(value for value in _round_values(least, 10 * least) if value >= least)
        return [step * number for number in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


@dataclass(frozen=True)
class Plot:
    """Points, and lines from one side to the other. Each has a class of the style sheet."""

    caption: str
    x: Axis
    y: Axis
    points: list[tuple[float, float, str]]
    lines: list[tuple[float, float, str]]  # by their y at the two ends of x


def size_plots(report: Report) -> list[Plot]:
    """Plot the scans' errors against the diameter of the body."""
    plots = []
    for column, title in AGAINST_SIZE.items():
        scans = [scan for scan in report.scans if scan.get(column) is not None]
        if len(scans) < 2:
            continue
        diameters_cm, errors = [scan["body_diameter_mm"] / 10 for scan in scans], [scan[column] for scan in scans]
        x, caption, lines = _axis("Body diameter, cm", diameters_cm), f"{title}.", [(0.0, 0.0, "guide")]
        if line := trend(diameters_cm, errors):
            lines.append((line.intercept + line.slope * x.low, line.intercept + line.slope * x.high, "dashed"))
            low, high = line.slope_interval
            caption = f"Trend: {line.slope:+.2f} for each cm (95 % interval {low:+.2f} to {high:+.2f})."
        points = list(zip(diameters_cm, errors, ("refused" if scan["refused"] else "" for scan in scans), strict=True))
        plots.append(Plot(caption, x, _axis(title, [*errors, *lines[-1][:2], 0]), points, lines))
    return plots


def lesion_plots(report: Report) -> list[Plot]:
    """Plot our SUVmax and SUVmean against the reference's, as scatter and Bland-Altman plots."""
    plots = []
    for metric, name in METRICS.items():
        error = f"{report.basis}{metric}_percent"
        if lesions := [row for row in report.lesions if row[metric] is not None and row[error] is not None]:
            plots += _agreement_plots(lesions, metric, error, name)
    return plots


def _agreement_plots(lesions: Sequence[Row], metric: str, error: str, name: str) -> list[Plot]:
    truth = np.array([row[metric] for row in lesions])
    ours = truth * [1 + row[error] / 100 for row in lesions]
    low, high = (max(end, LOWEST_SUV) for end in (min(truth.min(), ours.min()), max(truth.max(), ours.max())))
    labels = (f"CT-corrected {name}", f"petac's {name}", f"Mean of the two {name}")
    ends = low / 1.5, max(high * 1.5, low * 3.5)  # far enough apart for two ticks
    x, y, mean = (Axis(label, *ends, logarithmic=True) for label in labels)
    points = [(a, b, "") for a, b in zip(truth, ours, strict=True)]
    scatter = Plot(f"{name}, with the line of identity.", x, y, points, [(x.low, x.high, "guide")])

    differences = 200 * (ours - truth) / (ours + truth)
    levels = [(0.0, "guide")]
    caption = f"Bland-Altman plot of {name}: the difference, in per cent of the mean of the two."
    if len(lesions) > 2:
        low, high = limits_of_agreement(differences.tolist())
        levels += [(low, "dashed"), (float(differences.mean()), ""), (high, "dashed")]
        caption += f" Mean {differences.mean():+.1f} %, limits of agreement {low:+.1f} to {high:+.1f} %."
    y = _axis("petac less CT-corrected, %", [*differences, *(level for level, _ in levels)])
    points = [(a, b, "") for a, b in zip((ours + truth) / 2, differences, strict=True)]
    return [scatter, Plot(caption, mean, y, points, [(level, level, style) for level, style in levels])]


def _axis(label: str, values: Sequence[float]) -> Axis:
    margin = max(0.05 * (max(values) - min(values)), 0.5)
    return Axis(label, min(values) - margin, max(values) + margin)


def _round_values(low: float, high: float) -> list[float]:
    """Return 1, 2 and 5 times each power of ten, from below `low` to about `high`."""
    powers = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 1)
    return [digit * 10.0**power for power in powers for digit in (1, 2, 5)]
