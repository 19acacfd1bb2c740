"""A report or a comparison as an HTML page, as text for a terminal, and as JSON and CSV files."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from petac_imaging.spreadsheets import write_rows
from petac_models.checks.result import RESULT_CHECKS
from petac_models.checks.scan import SCAN_CHECKS
from petac_validation.acceptance import LEAST_HOT_SPOTS, LEAST_PATIENTS
from petac_validation.report import plots, published
from petac_validation.report.comparison import ERRORS, Comparison
from petac_validation.report.rows import SHAPE_ONLY, Row
from petac_validation.report.summary import Report

FIRST_COLUMNS = ("scan", "patient")  # of every CSV file
# The column, the name, the format and the meaning of each score.
SCORES = (
    ("uptake_percent", "Mean uptake in the body, %", "+.1f", "The error in SUV over the whole body"),
    *(
        (basis + column, *rest)
        for basis in ("", SHAPE_ONLY)
        for column, *rest in (
            ("lung_percent", "Lung, %", "+.1f", "The error of the mean uptake in the lungs"),
            ("nmse_percent", "Corrected PET, NMSE, %", ".1f", "Squared errors over the squared reference; 0 is best"),
        )
    ),
    ("mae_hu", "Synthetic CT, MAE in the body, HU", ".0f", "The mean absolute error against the CT"),
    ("bone_dice", "Bone, Dice", ".2f", "The overlap of the two CTs' bone; 1 is best"),
    ("correction_factor_percent", "Correction factor, %", "+.1f", "The error in SUV that the synthetic CT alone gives"),
    ("worst_slab_percent", "Correction factor, worst 12 cm, %", "+.1f", "The same, in the worst part of the scan"),
)
FORMAT_VERSION = 2


def render_html(report: Report, links: Mapping[str, str] | None = None) -> str:
    """Return the report as one HTML page, with no script and nothing to fetch. `links` are by the scan's name."""
    drawn = {"size_plots": plots.size_plots(report), "lesion_plots": plots.lesion_plots(report)}
    return _render_report("report.html", report, links=links or {}, published=published, **drawn)


def render_text(report: Report) -> str:
    """Return the conclusion and the scores, for a terminal."""
    return _render_report("scores.txt", report)


def render_comparison(comparison: Comparison) -> str:
    """Return a comparison for a terminal, with its tables in Markdown."""
    return _render("comparison.txt", comparison=comparison)


def write_report(report: Report, folder: Path) -> Path:
    """Write the page, the JSON file and the CSV files to a folder, and return the page's path."""
    folder.mkdir(parents=True, exist_ok=True)
    content = asdict(report)
    del content["pictures"]
    _write_json(content, folder / "report.json")
    for name in ("scans", "regions", "lesions", "hot_spots", "insertions"):
        write_rows(getattr(report, name), folder / f"{name}.csv", FIRST_COLUMNS)
    page = folder / "report.html"
    page.write_text(render_html(report), encoding="utf-8")
    return page


def write_comparison(comparison: Comparison, reports: Sequence[Report], folder: Path) -> Path:
    """Write a comparison to a folder, with each model's report in a folder of its own, and return the page's path."""
    pages = [write_report(report, folder / f"model-{number}") for number, report in enumerate(reports, start=1)]
    _write_json(asdict(comparison), folder / "comparison.json")
    write_rows(comparison.scans, folder / "comparison.csv", FIRST_COLUMNS)
    page, links = folder / "comparison.html", [one.relative_to(folder).as_posix() for one in pages]
    page.write_text(_render("comparison.html", comparison=comparison, links=links, reports=reports), encoding="utf-8")
    return page


def _render_report(template: str, report: Report, **values: object) -> str:
    return _render(template, report=report, overall=report.overall, basis=report.basis, **values)


def _render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": _number, "count": _count, "causes": _causes, "negated": published.negated}
    environment.globals |= {"all_scores": SCORES, "compared_errors": ERRORS}
    environment.globals |= {"least_patients": LEAST_PATIENTS, "least_hot_spots": LEAST_HOT_SPOTS}
    return environment


def _number(value: float | None, form: str = ".1f") -> str:
    if value is None:
        return "\N{EN DASH}"
    return format(value if float(format(value, form)) else 0, form)  # never -0.0


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _causes(failed_checks: str) -> str:
    """Return what the failure of some checks means, in place of their names."""
    causes = {check.name: check.cause for check in SCAN_CHECKS} | {check.name: check.cause for check in RESULT_CHECKS}
    found = (causes.get(name, name.replace("_", " ").capitalize()) for name in failed_checks.split(", "))
    return " ".join(f"{cause}." for cause in dict.fromkeys(found))


def _write_json(content: Row, path: Path) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION} | content, indent=1, allow_nan=False)
    path.write_text(text, encoding="utf-8")
