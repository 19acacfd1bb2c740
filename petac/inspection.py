"""What `petac inspect` says of each series, as data and as text."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from petac_imaging.dicom import Found, Kind, Series
from petac_imaging.refusal import Refusal
from petac_models.bundles.bundle import Bundle
from petac_models.bundles.objections import objections
from petac_models.calibration import CalibrationMatch, Setup, match_calibration

_ANSWERS = {True: "yes", False: "no", None: "not stated"}


def describe(found: Found, bundles: Mapping[str, Bundle], data_dir: Path) -> dict[str, Any]:
    """Describe each series and each skipped file, as `petac inspect --json` prints them."""
    return {
        "series": [_series(series, bundles, data_dir) for series in found.series],
        "skipped": [
            {"file": one.name, "reason": one.reason, "problem": _problem(one.refusal)} for one in found.skipped
        ],
    }


def as_text(description: Mapping[str, Any]) -> Iterator[str]:
    """Yield the lines that `petac inspect` prints for what `describe` returned."""
    for series in description["series"]:
        yield f"{series['label']}: {series['kind']} ({series['reason']})"
        yield from (f"  {name:<8}{text}" for name, text in _rows(series))
        yield ""
    faulty = [one for one in description["skipped"] if one["problem"]]
    yield from (f"{one['file']!r}: {one['problem']['message']}" for one in faulty)
    if others := len(description["skipped"]) - len(faulty):
        yield f"Other files, which are no DICOM images: {others}"


def _series(series: Series, bundles: Mapping[str, Bundle], data_dir: Path) -> dict[str, Any]:
    problem = None if series.kind is Kind.OTHER else series.problem()
    record: dict[str, Any] = {
        "label": series.label,
        "series_uid": series.uid,
        "study_uid": series.study_uid,
        "modality": series.modality,
        "kind": series.kind.value,
        "reason": series.reason,
        "files": len(series.instances),
        "whole": None if series.kind is Kind.OTHER else problem is None,
        "problem": _problem(problem),
    }
    if not record["whole"]:
        return record
    grid = series.grid
    record |= {"shape": grid.shape, "spacing_mm": grid.spacing_mm, "duplicates_dropped": series.duplicates}
    record |= {"timing": series.timing.lower(), "time_frames": len(series.stacks)}
    if series.modality == "PT":
        record |= _pet(series, bundles)
    if series.kind is Kind.NAC:
        setups = {name: Setup.of(series.facts, bundle.card.sha256) for name, bundle in bundles.items()}
        record["calibrations"] = {name: _calibration(setup, data_dir) for name, setup in setups.items()}
    return record


def _calibration(setup: Setup, data_dir: Path) -> dict[str, Any]:
    """Say whether a calibration fits the header. Whether it covers the body's size shows only in the pixels."""
    try:
        match = match_calibration(data_dir, setup)
    except Refusal as refusal:
        match = CalibrationMatch(note=refusal.message)
    found = match.calibration
    return {"fits": bool(found), "diameters_mm": found and found.diameters_mm, "note": match.note}


def _pet(series: Series, bundles: Mapping[str, Bundle]) -> dict[str, Any]:
    quantity, facts = series.quantity, series.facts
    why_not = quantity.why_no_suv()
    models = {
        name: [refusal.message for refusal in objections(bundle.card, quantity.unit, series.grid, facts)]
        if series.kind is Kind.NAC
        else ["It is no NAC PET."]
        for name, bundle in bundles.items()
    }
    return {
        "unit": quantity.unit.value,
        "tracer": facts.tracer,
        "nuclide": facts.nuclide,
        "time_of_flight": facts.time_of_flight,
        "scatter_corrected": facts.scatter_corrected,
        "scanner": asdict(facts.scanner),
        # Per unit of the rescaled values, as a viewer would apply it. It differs by slice only if decay is uncorrected.
        "suv_factor": None if why_not else quantity.true_suv_factor(series.label) * quantity.gains[0],
        "suv_factor_varies": not why_not and len(set(quantity.gains)) > 1,
        "no_suv_because": why_not or None,
        "suv_tags": quantity.evidence.used,
        "models": {name: {"takes_it": not reasons, "reasons": reasons} for name, reasons in models.items()},
    }


def _problem(refusal: Refusal | None) -> dict[str, str] | None:
    return {"code": refusal.code, "message": refusal.message} if refusal else None


def _rows(series: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield "UID", "".join(filter(str.isprintable, series["series_uid"]))
    if series["problem"]:
        yield "Whole", f"no. {series['problem']['message']}"
    if not series["whole"]:
        return
    counts, sizes = (" x ".join(f"{n:.5g}" for n in reversed(series[key])) for key in ("shape", "spacing_mm"))
    dropped = f"; duplicates dropped: {count}" if (count := series["duplicates_dropped"]) else ""
    yield "Whole", f"yes: {counts} voxels of {sizes} mm{dropped}"
    if series["time_frames"] > 1:
        yield "Frames", f"{series['time_frames']}, {series['timing']}"
    if "suv_tags" not in series:
        return
    yield "Tracer", f"{series['tracer'] or 'not stated'}, {series['nuclide'] or 'nuclide not stated'}"
    flight, scatter = (_ANSWERS[series[key]] for key in ("time_of_flight", "scatter_corrected"))
    yield "Method", f"time of flight: {flight}; corrected for scatter: {scatter}"
    if series["no_suv_because"]:
        yield "SUV", f"none: {series['no_suv_because']}"
    else:
        which = " in the first slice" if series["suv_factor_varies"] else ""
        yield "SUV", f"{series['suv_factor']:.6g} SUVbw for a rescaled value of 1{which}"
    yield from (("", f"{element}: {value}") for element, value in series["suv_tags"].items())
    for name, verdict in series["models"].items():
        yield "Model", f"{name} takes it" if verdict["takes_it"] else f"{name} does not: {' '.join(verdict['reasons'])}"
    for name, match in series.get("calibrations", {}).items():
        sizes = " for trunks of {:.0f} to {:.0f} mm".format(*match["diameters_mm"]) if match["diameters_mm"] else ""
        if said := " ".join(filter(None, [match["fits"] and f"A calibration fits{sizes}.", match["note"]])):
            yield "Site", f"With {name}: {said}"
