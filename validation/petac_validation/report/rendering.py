"""The report as an HTML page, as text for a terminal, and as JSON and CSV files."""

import csv
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from petac_validation.report import plots, published
from petac_validation.report.rows import SHAPE_ONLY, Row
from petac_validation.report.summary import Report

SCORES = (
    ("mae_hu", "Synthetic CT, MAE in the body, HU", ".0f"),
    ("bone_dice", "Bone, Dice", ".2f"),
    ("correction_factor_percent", "Correction factor, %", "+.1f"),
    ("worst_slab_percent", "Correction factor, worst 12 cm, %", "+.1f"),
    ("uptake_percent", "Mean uptake in the body, %", "+.1f"),
    *(
        (basis + column, name, form)
        for basis in ("", SHAPE_ONLY)
        for column, name, form in (
            ("nmse_percent", "Corrected PET, NMSE, %", ".1f"),
            ("lung_percent", "Lung, %", "+.1f"),
        )
    ),
)
FORMAT_VERSION = 2


def render_html(report: Report) -> str:
    """Return the report as one HTML page, with no script and nothing to fetch."""
    return _render("report.html", report, size_plots=plots.size_plots(report), lesion_plots=plots.lesion_plots(report))


def render_text(report: Report) -> str:
    """Return the scores alone, for a terminal."""
    return _render("scores.txt", report)


def _render(template: str, report: Report, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": _number, "count": _count}
    values |= {"report": report, "overall": report.overall, "basis": report.basis, "published": published}
    return environment.get_template(template).render(values, all_scores=SCORES)


def _number(value: float | None, form: str = ".1f") -> str:
    return "\N{EN DASH}" if value is None else format(value, form)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def write_report(report: Report, folder: Path) -> Path:
    """Write the page, the JSON file and the CSV files to a folder, and return the page's path."""
    folder.mkdir(parents=True, exist_ok=True)
    content = {"format_version": FORMAT_VERSION} | asdict(report)
    del content["pictures"]
    (folder / "report.json").write_text(json.dumps(content, indent=1, allow_nan=False), encoding="utf-8")
    for name in ("scans", "regions", "lesions", "hot_spots", "insertions"):
        _write_rows(getattr(report, name), folder / f"{name}.csv")
    page = folder / "report.html"
    page.write_text(render_html(report), encoding="utf-8")
    return page


def _write_rows(rows: Sequence[Row], path: Path) -> None:
    columns = {"scan": None, "patient": None} | {column: None for row in rows for column in row}
    # Excel misreads UTF-8 without a byte order mark.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}"
    # A spreadsheet would run such text as a formula.
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
