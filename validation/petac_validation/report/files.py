"""The report on disk: one page, the same figures as JSON, and its rows as CSV."""

import csv
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from petac_validation.report.page import render_html
from petac_validation.report.rows import Row
from petac_validation.report.summary import Report

FORMAT_VERSION = 2


def write_report(report: Report, folder: Path) -> Path:
    """Returns the page's path."""
    folder.mkdir(parents=True, exist_ok=True)
    content = {"format_version": FORMAT_VERSION} | asdict(report)
    del content["pictures"]
    (folder / "report.json").write_text(json.dumps(content, indent=1, allow_nan=False), encoding="utf-8")
    for name in ("scans", "regions", "lesions", "hot_spots", "insertions"):
        _write_rows(content[name], folder / f"{name}.csv")
    page = folder / "report.html"
    page.write_text(render_html(report), encoding="utf-8")
    return page


def _write_rows(rows: Sequence[Row], path: Path) -> None:
    columns = {"scan": None, "patient": None} | {column: None for row in rows for column in row}
    # With a byte order mark, without which Excel misreads UTF-8.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}"
    # A spreadsheet would run such text as a formula.
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
