"""Several models on the same exams: their figures side by side, and each one's paired difference from the first."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from petac_validation.report.rows import SHAPE_ONLY, HotSpotErrors, Row, hot_spot_errors
from petac_validation.report.summary import Report
from petac_validation.statistics import Summary, mean_interval, summarise

# The sizes of a scan's errors, without their signs, so that a negative difference always means "better".
ERRORS = {
    "mae_hu": "CT error (MAE), HU",
    "correction_factor_percent": "Correction factor, %",
    "uptake_percent": "Mean uptake, %",
    "nmse_percent": "PET error (NMSE), %",
    "lung_percent": "Lung, %",
    "hot_spots_percent": "Hot spots, %",
    "hot_spot_worst_percent": "Worst hot spot, %",
    "inserted_percent": "Inserted lesions, %",
}
_CT_COLUMNS = ("mae_hu", "correction_factor_percent")
_PET_COLUMNS = ("uptake_percent", "nmse_percent", "lung_percent", "hot_spot_worst_percent", "ma_ssim")


@dataclass(frozen=True)
class Difference:
    """How much larger one kind of error is with a model than with the first, on the scans that both have it for."""

    scans: int
    patients: int
    mean: float  # of the patients' means
    interval: tuple[float, float] | None  # 95 %; None with one patient
    better: int  # scans
    worse: int


@dataclass(frozen=True)
class ComparedModel:
    """One model's figures on the exams that every model measured, and the exams that it gives no result for."""

    name: str
    sha256: str
    measured: int
    overridden: int
    refused: list[str]  # by its checks; these scans count in the figures all the same
    left_out: dict[str, str]  # the reason, by the exam's name
    figures: dict[str, Summary]
    hot_spots: HotSpotErrors | None
    insertions: Summary | None  # of the share kept
    differences: dict[str, Difference]  # by the names in `ERRORS`; none for the first model


@dataclass(frozen=True)
class Comparison:
    """Everything that the page and the files of a comparison show."""

    date: str
    exams: int
    common: list[str]  # the exams that every model measured, but for a model that measured none
    simulated: int  # of those
    shape_only: bool  # true unless every model has a scale for every scan
    models: list[ComparedModel]
    scans: list[Row]  # one for each exam and model, measured or not


def compare(reports: Sequence[Report]) -> Comparison:
    """Compare the reports that `evaluate` gave for several models. At least one must hold a scan."""
    shape_only = any(scan.get("scale") == "none" for report in reports for scan in report.scans)
    basis = SHAPE_ONLY if shape_only else ""
    tables = [_scan_figures(report, basis) for report in reports]
    common = set.intersection(*(set(table) for table in tables if table))
    models, scans = [], []
    for number, (report, table) in enumerate(zip(reports, tables, strict=True), start=1):
        alike = sum(other.model == report.model for other in reports)
        name = report.model if alike == 1 else f"{report.model} ({number})"
        models.append(_compared(name, report, basis, common, table, tables[0] if number > 1 else {}))
        scans += [row | {"model": name} for row in table.values()]
        scans += [{"scan": exam, "model": name, "left_out": reason} for exam, reason in report.left_out.items()]
    measured = next(table for table in tables if table)
    for row in scans:  # each report numbers its own patients, so the numbers differ where exams were left out
        row["patient"] = measured.get(row["scan"], {}).get("patient")
    return Comparison(
        date=reports[0].date,
        exams=len(reports[0].scans) + len(reports[0].left_out),
        common=sorted(common),
        simulated=sum(measured[name]["simulated"] for name in common),
        shape_only=shape_only,
        models=models,
        scans=sorted(scans, key=lambda row: row["scan"]),
    )


def _scan_figures(report: Report, basis: str) -> dict[str, Row]:
    """Return the figures that are compared, by the scan's name."""
    spots = _by(report.hot_spots, "scan", f"{basis}max_percent")
    inserted = _by(report.insertions, "scan", "error_percent")
    return {
        (name := scan["scan"]): {column: scan[column] for column in ("scan", "patient", "simulated", "refused")}
        | {column: scan.get(column) for column in _CT_COLUMNS}
        | {column: scan.get(basis + column) for column in _PET_COLUMNS}
        | {"hot_spots_percent": _mean_size(spots.get(name)), "inserted_percent": _mean_size(inserted.get(name))}
        for scan in report.scans
    }


def _compared(
    name: str, report: Report, basis: str, common: set[str], table: Mapping[str, Row], first: Mapping[str, Row]
) -> ComparedModel:
    def values(rows: Iterable[Row], column: str) -> list[float | None]:
        return [row[column] for row in rows if row["scan"] in common]

    summaries = {column: summarise(values(table.values(), column)) for column in (*_CT_COLUMNS, *_PET_COLUMNS)}
    return ComparedModel(
        name=name,
        sha256=report.model_sha256,
        measured=len(table),
        overridden=report.overall.overridden,
        refused=[scan for scan, row in table.items() if row["refused"]],
        left_out=report.left_out,
        figures={column: found for column, found in summaries.items() if found},
        hot_spots=hot_spot_errors(values(report.hot_spots, f"{basis}max_percent")),
        insertions=summarise(values(report.insertions, "kept")),
        differences={column: found for column in ERRORS if (found := _difference(table, first, column))},
    )


def _difference(table: Mapping[str, Row], first: Mapping[str, Row], column: str) -> Difference | None:
    pairs = [
        {"patient": row["patient"], "change": abs(row[column]) - abs(first[name][column])}
        for name, row in table.items()
        if name in first and None not in (row[column], first[name][column])
    ]
    if not pairs:
        return None
    # A patient's second exam repeats the errors of the first, so each patient counts once.
    means = [float(np.mean(changes)) for changes in _by(pairs, "patient", "change").values()]
    better, worse = (sum(sign * pair["change"] > 0 for pair in pairs) for sign in (-1, 1))
    return Difference(len(pairs), len(means), float(np.mean(means)), mean_interval(means), better, worse)


def _by(rows: Iterable[Row], key: str, column: str) -> dict[str, list[float]]:
    values: dict[str, list[float]] = {}
    for row in rows:
        values.setdefault(row[key], []).append(row[column])
    return values


def _mean_size(errors: Sequence[float] | None) -> float | None:
    return float(np.abs(errors).mean()) if errors else None
