"""Summarising the records of some scans as the figures of a report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Literal, get_args

from petac_validation.records import ScanRecord, Tissue
from petac_validation.report import lesions as lesion_statistics
from petac_validation.report import rows
from petac_validation.report.conclusion import Conclusion, conclude
from petac_validation.report.lesions import MetricAnalysis, Repeatability
from petac_validation.report.rows import SHAPE_ONLY, HotSpotErrors, Row
from petac_validation.statistics import Summary, summarise

SIZED_LESION_MM = (10.0, 40.0)
WORST_CASES = 3


@dataclass(frozen=True)
class Overview:
    """The summary of all scans, or of one group of them."""

    scans: int
    patients: int
    simulated: int
    refused: int  # by the checks; these scans count in every figure here, where they have images
    overridden: int
    mismatched: int  # scans whose CT lies apart from their PET
    figures: dict[str, Summary]  # by column of the scans' rows
    regions: dict[str, dict[str, Summary]]  # by region, then by column of the regions' rows
    worst_region: str | None
    sized_lesions: Repeatability | None  # SUVmax from 10 to 40 mm; a positive bias means that ours is too high
    hot_spots: HotSpotErrors | None  # of all scans together that have a scale
    shape_only_hot_spots: HotSpotErrors | None
    insertions: dict[str, Summary]  # the share kept: of "all" inserted lesions, and by tissue


@dataclass(frozen=True)
class Report:
    """Everything that the page and the files of a report show."""

    model: str
    model_sha256: str
    date: str  # on which it was made, as 2025-01-31
    conclusion: Conclusion
    setups: int  # the scanners, protocols and tracers whose scans are pooled
    shape_only: bool  # true where no scan has a scale: the region, lesion and Ma figures are then shape only
    overall: Overview
    groups: dict[str, dict[str, Overview]]  # such as groups["tracer"]["FDG"]
    ma_lesions: dict[str, dict[str, MetricAnalysis]]
    worst_scans: list[str]
    left_out: dict[str, str]  # the reason, by the exam's name
    scans: list[Row]
    regions: list[Row]
    lesions: list[Row]
    hot_spots: list[Row]
    insertions: list[Row]
    pictures: dict[str, dict[str, str]]  # of the worst scans
    table: Literal["usual", "given", "own"] | None = None  # the patient table in the correction, where that is known

    @property
    def basis(self) -> str:
        """The prefix of the columns that the tables show."""
        return SHAPE_ONLY if self.shape_only else ""


def build_report(
    records: Sequence[ScanRecord], model: str, model_sha256: str, left_out: Mapping[str, str] | None = None
) -> Report:
    """Build the report of some records. They must be of one model, and their names must differ."""
    scans: list[Row] = []
    regions: list[Row] = []
    lesions: list[Row] = []
    hot_spots: list[Row] = []
    insertions: list[Row] = []
    patients: dict[str, str] = {}
    for record in records:
        gain = rows.absolute_gain(record, records)
        patient = patients.setdefault(record.label.patient, f"patient {len(patients) + 1}")
        key = {"scan": record.label.name, "patient": patient}
        scans.append(key | rows.scan_row(record, gain))
        regions += [key | row for row in rows.region_rows(record, gain)]
        lesions += [key | row for row in rows.lesion_rows(record, gain)]
        hot_spots += [key | row for row in rows.hot_spot_rows(record, gain)]
        insertions += [key | row for row in rows.insertion_rows(record)]
    shape_only = {scan["scale"] for scan in scans if "scale" in scan} == {"none"}
    basis = SHAPE_ONLY if shape_only else ""
    worst = _worst_scans([scan for scan in scans if scan["measured"]], basis)

    def overview(members: Sequence[Row]) -> Overview:
        names = {scan["scan"] for scan in members}
        own = ([row for row in table if row["scan"] in names] for table in (regions, lesions, hot_spots, insertions))
        return _overview(basis, members, *own)

    return Report(
        model=model,
        model_sha256=model_sha256,
        date=date.today().isoformat(),
        conclusion=conclude(basis, scans, lesions, hot_spots, insertions),
        setups=len({(record.label.scanner, record.label.groups.get("tracer")) for record in records}),
        shape_only=shape_only,
        overall=overview(scans),
        groups={
            name: {value: overview(members) for value, members in sorted(values.items())}
            for name, values in _groups(records, scans).items()
        },
        ma_lesions=lesion_statistics.analyse(lesions, basis),
        worst_scans=worst,
        left_out=dict(left_out or {}),
        scans=scans,
        regions=regions,
        lesions=lesions,
        hot_spots=hot_spots,
        insertions=insertions,
        pictures={record.label.name: record.pictures for record in records if record.label.name in worst},
    )


def _groups(records: Sequence[ScanRecord], scans: Sequence[Row]) -> dict[str, dict[str, list[Row]]]:
    groups: dict[str, dict[str, list[Row]]] = {}
    some_refused = len({record.refused for record in records}) > 1
    mixed = len({record.simulated for record in records}) > 1
    for record, scan in zip(records, scans, strict=True):
        labels = dict(record.label.groups)
        labels |= {"checks": "refused" if record.refused else "passed"} if some_refused else {}
        labels |= {"scans": "simulated" if record.simulated else "real"} if mixed else {}
        for name, value in labels.items():
            groups.setdefault(name, {}).setdefault(value, []).append(scan)
    return groups


def _overview(
    basis: str,
    scans: Sequence[Row],
    regions: Sequence[Row],
    lesions: Sequence[Row],
    hot_spots: Sequence[Row],
    insertions: Sequence[Row],
) -> Overview:
    by_region: dict[str, list[Row]] = {}
    for row in regions:
        by_region.setdefault(row["region"], []).append(row)
    summaries = {name: _summaries(members) for name, members in by_region.items()}
    uptake = f"{basis}uptake_percent"
    errors = {name: abs(figures[uptake].mean) for name, figures in summaries.items() if uptake in figures}
    return Overview(
        scans=len(scans),
        patients=len({scan["patient"] for scan in scans}),
        simulated=sum(scan["simulated"] for scan in scans),
        refused=sum(scan["refused"] for scan in scans),
        mismatched=sum(bool(scan["mismatch"]) for scan in scans),
        overridden=sum(bool(scan["overridden"]) for scan in scans),
        figures=_summaries(scans),
        regions=summaries,
        worst_region=max(errors, key=errors.__getitem__, default=None),
        sized_lesions=_sized_lesions(lesions, f"{basis}suv_max_percent"),
        hot_spots=rows.hot_spot_errors(row["max_percent"] for row in hot_spots),
        shape_only_hot_spots=rows.hot_spot_errors(row[f"{SHAPE_ONLY}max_percent"] for row in hot_spots),
        insertions={
            tissue: kept
            for tissue in ("all", *get_args(Tissue))
            if (kept := summarise(row["kept"] for row in insertions if tissue in ("all", row["tissue"])))
        },
    )


def _summaries(members: Sequence[Row]) -> dict[str, Summary]:
    columns = {column: None for row in members for column, value in row.items() if isinstance(value, float)}
    return {column: found for column in columns if (found := summarise(row.get(column) for row in members))}


def _sized_lesions(lesions: Sequence[Row], error: str) -> Repeatability | None:
    low, high = SIZED_LESION_MM
    sized = [row for row in lesions if low <= row["diameter_mm"] <= high and row[error] is not None]
    if not sized:
        return None
    return lesion_statistics.repeatability([row[error] for row in sized], [row["patient"] for row in sized])


def _worst_scans(scans: Sequence[Row], basis: str) -> list[str]:
    def error(scan: Row) -> tuple[float, float]:
        return scan.get(f"{basis}nmse_percent") or scan.get(f"{SHAPE_ONLY}nmse_percent", 0), scan.get("mae_hu", 0)

    return [scan["scan"] for scan in sorted(scans, key=error, reverse=True)[:WORST_CASES]]
