"""What a run was trained on, for its card. Nothing here identifies a patient or a folder."""

from typing import Any

from petac_imaging.volume import Unit
from petac_training.cohort import Exam
from petac_training.patches.source import exam_key
from petac_training.recipe import merge
from petac_training.runs.folder import RunRecord

ADULT_YEARS = 18


def summary(exam: Exam) -> dict[str, Any]:
    """Return what a run's record keeps of one training exam."""
    facts, scanner = exam.facts, exam.facts.scanner
    return {
        "key": exam_key(exam),
        "evidence": "simulated" if exam.simulated else "measured",
        "calibrated": exam.units["nac"] is not Unit.PROPORTIONAL,
        "scanner": {name: value for name in ("manufacturer", "model", "units") if (value := getattr(scanner, name))},
        "tracer": facts.tracer,
        "nuclide": facts.nuclide,
        "age_from_years": None if facts.age_years is None else min(int(facts.age_years), ADULT_YEARS),
    }


def trained_on(record: RunRecord, steps: int) -> str:
    """Describe the run's training, after that of its first weights."""
    simulated = sum(exam["evidence"] == "simulated" for exam in record.exams)
    counts = {"simulated": simulated, "real": len(record.exams) - simulated}
    exams = " and ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
    own = f"{steps:,} step{'s' * (steps > 1)} on {exams} exam{'s' * (len(record.exams) > 1)}."
    return " Then ".join([*record.started_from, own])


def input_scale(record: RunRecord, in_suv: bool) -> str:
    """Return the card's `input_scale`. It is true SUV only if every training exam was calibrated."""
    if not in_suv:
        return "relative"
    return "suv" if all(exam["calibrated"] for exam in record.exams) else "scanner-suv"


def scope(record: RunRecord, in_suv: bool) -> dict[str, Any]:
    """Return the card's scope: the cohort's tracers, nuclides, ages and scanners.

    Simulated exams stand for any scanner.
    """
    found: dict[str, list[dict[str, Any]]] = {"tracers": [], "nuclides": [], "ages": [], "scanners": []}
    tied_to_scanners = input_scale(record, in_suv) == "scanner-suv"
    for exam in record.exams:
        any_scanner = exam["evidence"] == "simulated" and not tied_to_scanners
        entries = {
            "tracers": {"name": exam["tracer"]},
            "nuclides": {"name": exam["nuclide"]},
            "ages": {"low_years": exam["age_from_years"]},
            "scanners": {} if any_scanner else exam["scanner"],
        }
        for name, entry in entries.items():
            if None not in entry.values() and (entry := entry | {"evidence": exam["evidence"]}) not in found[name]:
                found[name].append(entry)
    youngest_last = sorted(found["ages"], key=lambda entry: entry["low_years"], reverse=True)
    return found | {"ages": list({entry["evidence"]: entry for entry in youngest_last}.values())}


def over_inherited(inherited: dict[str, Any], card: dict[str, Any]) -> dict[str, Any]:
    """Lay a [card] table over the inherited one. Its `limits` are added to the inherited ones."""
    merged = merge(inherited, card)
    if isinstance(own := card.get("limits"), list):  # anything else is refused when the card is checked
        merged["limits"] = [*(limit for limit in inherited.get("limits", []) if limit not in own), *own]
    return merged
