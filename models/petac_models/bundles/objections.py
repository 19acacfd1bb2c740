"""Whether a scan lies within a model's card, and on what evidence."""

from collections.abc import Iterable, Iterator, Sequence

from petac_imaging.facts import ScanFacts
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Grid, Unit
from petac_models.bundles.card import Card
from petac_models.bundles.scope import AgeRange, Entry, ScannerEntry

REMEDY = "Choose another model, or override the card."


def objections(card: Card, unit: Unit, grid: Grid, facts: ScanFacts) -> list[Refusal]:
    """Return every way in which the scan lies outside the card. What the header does not say is no objection."""
    return [*scale_objections(card, unit, facts), *_patient_objections(card, facts), *_geometry_objections(card, grid)]


def unconfirmed(card: Card, facts: ScanFacts) -> list[str]:
    """Return a note for each of the card's limits that the header gives no way to check."""
    scope = card.scope
    limits: dict[str, tuple[object, Sequence[Entry | AgeRange]]] = {
        "tracer": (facts.tracer, scope.tracers),
        "nuclide": (facts.nuclide, scope.nuclides),
        "patient's age": (facts.age_years, scope.ages),
    }
    return [
        f"The header does not give the {subject}; this model is for {_listed(entries)}."
        for subject, (found, entries) in limits.items()
        if found is None and entries
    ]


def simulated_only(card: Card, facts: ScanFacts, span_from_lungs_mm: tuple[float, float] | None) -> list[str]:
    """Return a note that names whatever in this scan the model has been tested on in simulation alone, if anything."""
    scope, tracer, nuclide, age_years = card.scope, facts.tracer, facts.nuclide, facts.age_years
    acquisition = "2D" if facts.septa else "time of flight" if facts.time_of_flight else "3D"
    scanners = [one for one in scope.scanners if one.matches(facts.scanner) and one.acquisition in (None, acquisition)]
    subjects: dict[str, Sequence[Entry | ScannerEntry | AgeRange]] = {
        f"the tracer {tracer}": [one for one in scope.tracers if tracer and one.matches(tracer)],
        f"the nuclide {nuclide}": [one for one in scope.nuclides if nuclide and one.matches(nuclide)],
        "patients of this age": [one for one in scope.ages if age_years is not None and one.matches(age_years)],
        "this type of scanner": scanners,
    }
    subjects |= {f"the {one.name}": [one] for one in scope.regions if one.in_view(span_from_lungs_mm)}
    named = [name for name, entries in subjects.items() if {entry.evidence for entry in entries} == {"simulated"}]
    return [f"Accuracy rests on simulation alone for: {'; '.join(named)}."] if named else []


def suv_per_unit(card: Card, unit: Unit, facts: ScanFacts) -> float:
    """Return the factor that turns the scan's values into the card's input scale. No override can stand in for it."""
    if card.input_scale == "relative" or unit is Unit.SUV_BW:
        return 1.0
    if facts.suv_factor is None:
        raise Refusal(
            "no_suv",
            f"Model {card.name} takes SUV, but the series lacks a usable weight, dose or injection time. "
            "`petac inspect` names the tag; mend it, or choose a model with relative input.",
        )
    return facts.suv_factor


def scale_objections(card: Card, unit: Unit, facts: ScanFacts) -> Iterator[Refusal]:
    """Yield each reason why the scan's values might not mean what they meant in training."""
    if card.input_scale == "suv" and unit is Unit.PROPORTIONAL:
        yield Refusal(
            "not_calibrated",
            f"Model {card.name} takes true SUV, but the series is in proportional units. "
            "Choose a model with relative input.",
        )
    else:
        try:
            suv_per_unit(card, unit, facts)
        except Refusal as refusal:
            yield refusal
    scanner, scanners = facts.scanner, card.scope.scanners
    if scanners and not any(entry.matches(scanner) for entry in scanners):
        found = f"{scanner.manufacturer} {scanner.model}".strip() or "an unnamed scanner"
        yield _outside(card, "scanner", _listed(scanners), f"this series is from {found} in {scanner.units or unit}")


def _patient_objections(card: Card, facts: ScanFacts) -> Iterator[Refusal]:
    scope = card.scope
    for subject, found, entries in (
        ("tracer", facts.tracer, scope.tracers),
        ("nuclide", facts.nuclide, scope.nuclides),
    ):
        if found is not None and entries and not any(entry.matches(found) for entry in entries):
            yield _outside(card, subject, _listed(entries), f'the {subject} is "{found}"')
    if facts.age_years is not None and scope.ages and not any(ages.matches(facts.age_years) for ages in scope.ages):
        yield _outside(card, "age", f"patients of {_listed(scope.ages)}", "the patient's age is outside that")
    if facts.on_side:
        found = "this one lay on one side, and the correction would put the table behind the back"
        yield _outside(card, "position", "patients who lie supine or prone", found)


def _geometry_objections(card: Card, grid: Grid) -> Iterator[Refusal]:
    scope, voxel_mm, length_mm = card.scope, max(grid.spacing_mm), grid.upright().extent_mm[0]
    if scope.max_voxel_mm is not None and voxel_mm > scope.max_voxel_mm:
        yield _outside(card, "geometry", f"voxels up to {scope.max_voxel_mm:g} mm", f"these reach {voxel_mm:.3g} mm")
    if scope.min_length_mm is not None and length_mm < scope.min_length_mm:
        wanted = f"scans at least {scope.min_length_mm:g} mm long"
        yield _outside(card, "geometry", wanted, f"this one covers {length_mm:.0f} mm")


def _outside(card: Card, subject: str, wanted: str, found: str) -> Refusal:
    return Refusal(f"{subject}_outside_card", f"Model {card.name} is for {wanted}, but {found}. {REMEDY}")


def _listed(entries: Iterable[Entry | ScannerEntry | AgeRange]) -> str:
    return " or ".join(dict.fromkeys(entry.name for entry in entries))
