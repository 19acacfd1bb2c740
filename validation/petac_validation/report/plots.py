"""The report's plots, as data URLs. They use no global state of matplotlib, so a server's threads can draw them."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from petac_validation.report.lesions import METRICS
from petac_validation.report.rows import Row
from petac_validation.report.summary import Report
from petac_validation.statistics import limits_of_agreement, trend

BLUE, RED, GREY = "#1f5fa8", "#b3372f", "#777777"
AGAINST_SIZE = {
    "uptake_percent": "Mean uptake error, %",
    "correction_factor_percent": "Correction factor error, %",
    "shape_only_nmse_percent": "NMSE, shape only, %",
}


@dataclass(frozen=True)
class Plot:
    """A picture as a data URL, with its caption."""

    caption: str
    url: str


def size_plots(report: Report) -> list[Plot]:
    """Plot the scans' errors against the diameter of the body."""
    plots = []
    for column, title in AGAINST_SIZE.items():
        scans = [scan for scan in report.scans if scan.get(column) is not None]
        if len(scans) < 2:
            continue
        diameters_cm, errors = [scan["body_diameter_mm"] / 10 for scan in scans], [scan[column] for scan in scans]
        figure, axes = _axes("Body diameter, cm", title)
        axes.axhline(0, color=GREY, linewidth=0.8)
        axes.scatter(diameters_cm, errors, s=22, c=[RED if scan["refused"] else BLUE for scan in scans], alpha=0.8)
        caption = f"{title}."
        if line := trend(diameters_cm, errors):
            ends = np.array([min(diameters_cm), max(diameters_cm)])
            axes.plot(ends, line.intercept + line.slope * ends, color=BLUE, linewidth=1, linestyle="--")
            low, high = line.slope_interval
            caption = f"Trend: {line.slope:+.2f} for each cm (95 % interval {low:+.2f} to {high:+.2f})."
        plots.append(Plot(caption, _data_url(figure)))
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
    ends = (max(min(truth.min(), ours.min()), 0.05) / 1.5, 1.5 * max(truth.max(), ours.max()))
    scatter, axes = _axes(f"CT-corrected {name}", f"Our {name}")
    axes.plot(ends, ends, color=GREY, linewidth=0.8)
    axes.scatter(truth, ours, s=14, color=BLUE, alpha=0.6)
    _logarithmic(axes, ends, both=True)

    differences = 200 * (ours - truth) / (ours + truth)
    bland_altman, axes = _axes(f"Mean of the two {name}", "Ours less CT-corrected, %")
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.scatter((ours + truth) / 2, differences, s=14, color=BLUE, alpha=0.6)
    _logarithmic(axes, ends, both=False)
    caption = f"Bland-Altman plot of {name}."
    if len(lesions) > 2:
        low, high = limits_of_agreement(differences.tolist())
        for level, style in ((low, "--"), (differences.mean(), "-"), (high, "--")):
            axes.axhline(level, color=BLUE, linewidth=1, linestyle=style)
        caption += f" Mean {differences.mean():+.1f} %, limits of agreement {low:+.1f} to {high:+.1f} %."
    return [Plot(f"{name}, with the line of identity.", _data_url(scatter)), Plot(caption, _data_url(bland_altman))]


def _axes(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.4, 3.3))
    axes = figure.add_axes((0.16, 0.15, 0.81, 0.81), xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _logarithmic(axes: Axes, ends: tuple[float, float], both: bool) -> None:
    axes.set(xscale="log", xlim=ends)
    if both:
        axes.set(yscale="log", ylim=ends)
    for axis in (axes.xaxis, axes.yaxis) if both else (axes.xaxis,):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axis.set_minor_formatter(NullFormatter())


def _data_url(figure: Figure) -> str:
    encoded = io.BytesIO()
    figure.savefig(encoded, format="png", dpi=170, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(encoded.getvalue()).decode()
