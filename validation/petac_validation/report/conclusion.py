"""Whether a model is good enough on some scans, by the limits that a calibration must meet."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from petac_imaging.volume import Triple
from petac_validation.acceptance import (
    LEAST_HOT_SPOTS,
    LEAST_PATIENTS,
    WIDEST_HOT_SPOT_LIMITS_PERCENT,
    WIDEST_LIMITS_PERCENT,
    is_mostly_mismatched,
    lie_within,
)
from petac_validation.report.rows import Row
from petac_validation.scale import LOWEST_RATIO, ratio_limits_percent
from petac_validation.statistics import Summary, summarise

WORST_LESIONS = 5


@dataclass(frozen=True)
class Finding:
    """One kind of error against its limit."""

    count: int
    limits_percent: tuple[float, float] | None  # of agreement; None with fewer than three values
    worst_percent: float
    allowed_percent: tuple[float, float]
    beyond: int  # the single values that lie outside what is allowed
    within: bool | None  # None where the values are too few to tell


@dataclass(frozen=True)
class WorstLesion:
    """A lesion whose highest value is far from the reference's."""

    scan: str
    kind: str  # such as "hot spot" or "contoured lesion"
    site: str | None
    position_mm: Triple | None
    suv_max: float | None  # the reference's
    error_percent: float
    beyond: bool  # the limit for hot spots
    mismatched: bool


@dataclass(frozen=True)
class Conclusion:
    """The judgement of the scans that passed the checks, since only those would reach a reader."""

    verdict: Literal["within", "outside", "undecided"]
    enough: bool  # patients and hot spots
    passed: int
    mismatched: int  # of those that passed
    mostly_mismatched: bool
    patients: int  # who have a corrected PET and a sound reference
    hot_spots_counted: int  # in those exams
    uptake: Finding | None
    hot_spots: Finding | None
    insertions: Finding | None
    lung_percent: Summary | None  # it has no limit
    worst_lesions: list[WorstLesion]


def conclude(
    basis: str, scans: Sequence[Row], lesions: Sequence[Row], hot_spots: Sequence[Row], insertions: Sequence[Row]
) -> Conclusion:
    """Judge the rows of a report. `basis` is the prefix of their columns.

    The limits of agreement rest on the exams with a sound reference, as a calibration's do, and a patient's exams
    share the weight of one. The worst values are those of every scan that passed the checks.
    """
    passed = {scan["scan"]: scan for scan in scans if not scan["refused"]}
    mismatched = {name for name, scan in passed.items() if scan["mismatch"]}
    with_pet = {name: scan["patient"] for name, scan in passed.items() if scan.get(f"{basis}nmse_percent") is not None}
    sound = {name: patient for name, patient in with_pet.items() if name not in mismatched}
    exams = Counter(sound.values())
    weights = {name: 1 / exams[patient] for name, patient in sound.items()}

    def errors(rows: Sequence[Row], column: str) -> list[Row]:
        return [row | {"error": row[column]} for row in rows if row["scan"] in passed and row.get(column) is not None]

    spots, inserted = errors(hot_spots, f"{basis}max_percent"), errors(insertions, "error_percent")
    drawn = [row for row in errors(lesions, f"{basis}suv_max_percent") if row["origin"] != "automatic"]
    uptake = _finding(errors(scans, "uptake_percent"), weights, WIDEST_LIMITS_PERCENT)
    of_spots, of_inserted = (_finding(rows, weights, WIDEST_HOT_SPOT_LIMITS_PERCENT) for rows in (spots, inserted))
    spots_counted = sum(row["scan"] in sound for row in spots)
    enough = len(exams) >= LEAST_PATIENTS and spots_counted >= LEAST_HOT_SPOTS
    mostly_mismatched = is_mostly_mismatched(len(mismatched), len(passed))
    outside = mostly_mismatched or any(one and one.within is False for one in (uptake, of_spots, of_inserted))
    return Conclusion(
        verdict="outside" if outside else "within" if enough and uptake else "undecided",
        enough=enough,
        passed=len(passed),
        mismatched=len(mismatched),
        mostly_mismatched=mostly_mismatched,
        patients=len(exams),
        hot_spots_counted=spots_counted,
        uptake=uptake,
        hot_spots=of_spots,
        insertions=of_inserted,
        lung_percent=summarise(scan.get(f"{basis}lung_percent") for scan in passed.values()),
        worst_lesions=[_lesion(row, row["scan"] in mismatched) for row in _worst_rows(spots, drawn, inserted)],
    )


def _finding(rows: Sequence[Row], weights: Mapping[str, float], allowed_percent: tuple[float, float]) -> Finding | None:
    if not rows:
        return None
    sound = [row for row in rows if row["scan"] in weights]
    errors = [row["error"] for row in sound]
    limits = ratio_limits_percent(1 + np.array(errors) / 100, [weights[row["scan"]] for row in sound])
    within = lie_within(limits or errors, allowed_percent)
    return Finding(
        count=len(rows),
        limits_percent=limits,
        worst_percent=max(rows, key=_factor_off)["error"],
        allowed_percent=allowed_percent,
        beyond=sum(not lie_within([row["error"]], allowed_percent) for row in rows),
        within=None if within and not limits else within,
    )


def _worst_rows(spots: Sequence[Row], drawn: Sequence[Row], inserted: Sequence[Row]) -> list[Row]:
    """Return the worst of the exams' own lesions, and the worst inserted one."""
    own: dict[tuple[str, float], Row] = {}
    for row in (*spots, *drawn):  # a contoured lesion that is a hot spot too has the same error, and is listed once
        own.setdefault((row["scan"], round(row["error"], 4)), {}).update(row)
    worst = sorted(own.values(), key=_factor_off, reverse=True)[:WORST_LESIONS]
    return worst + sorted(inserted, key=_factor_off, reverse=True)[:1]


def _factor_off(row: Row) -> float:
    """A lesion at half its height is as wrong as one at twice."""
    return abs(math.log(max(1 + row["error"] / 100, LOWEST_RATIO)))


def _lesion(row: Row, mismatched: bool) -> WorstLesion:
    return WorstLesion(
        scan=row["scan"],
        kind="inserted lesion" if "kept" in row else f"{row['origin']} lesion" if "origin" in row else "hot spot",
        site=row.get("site") or row.get("tissue"),
        position_mm=(row["x_mm"], row["y_mm"], row["z_mm"]) if "x_mm" in row else None,
        suv_max=row.get("suv_max"),
        error_percent=row["error"],
        beyond=not lie_within([row["error"]], WIDEST_HOT_SPOT_LIMITS_PERCENT),
        mismatched=mismatched,
    )
