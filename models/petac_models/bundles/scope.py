"""Whom and what a model is for, and on what evidence."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from petac_imaging.facts import Scanner

ANY = "any"
LEAST_OVERLAP_MM = 50.0
Evidence = Literal["simulated", "measured"]


class CardPart(BaseModel):
    """A part of a card. A misspelt field is an error, since it would otherwise leave a default in force."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Entry(CardPart):
    """A tracer or a nuclide."""

    name: str
    evidence: Evidence

    def matches(self, name: str) -> bool:
        return _matches(self.name, name)


class Region(Entry):
    """A part of the body, with its place along the body from the middle of the lungs. The head is positive."""

    from_lungs_mm: tuple[float, float] | None = None

    def in_view(self, span_mm: tuple[float, float] | None) -> bool:
        """Return whether a scan over this span may show the region. Without either place, it may."""
        if span_mm is None or self.from_lungs_mm is None:
            return True
        return min(span_mm[1], self.from_lungs_mm[1]) - max(span_mm[0], self.from_lungs_mm[0]) > LEAST_OVERLAP_MM


class ScannerEntry(CardPart):
    """A scanner, or with the defaults any scanner."""

    manufacturer: str = ANY
    model: str = ANY
    units: str = ANY  # Units (0054,1001) of the NAC series
    evidence: Evidence
    acquisition: Literal["2D", "3D", "time of flight"] | None = None  # what the evidence is of; it sets no limit
    note: str = ""

    def matches(self, scanner: Scanner) -> bool:
        wanted, found = (
            (self.manufacturer, self.model, self.units),
            (scanner.manufacturer, scanner.model, scanner.units),
        )
        return all(map(_matches, wanted, found))

    @property
    def name(self) -> str:
        name = " ".join(part for part in (self.manufacturer, self.model) if part != ANY) or "any scanner"
        return name if self.units == ANY else f"{name} in {self.units}"


class AgeRange(CardPart):
    low_years: float = 0
    high_years: float | None = None
    evidence: Evidence

    def matches(self, age_years: float) -> bool:
        return self.low_years <= age_years and (self.high_years is None or age_years <= self.high_years)

    @property
    def name(self) -> str:
        return f"{self.low_years:g} " + (
            "years or more" if self.high_years is None else f"to {self.high_years:g} years"
        )


class Scope(CardPart):
    """The scans that a model takes. An empty list sets no limit. Regions set none either, but may give a note."""

    tracers: tuple[Entry, ...] = ()
    nuclides: tuple[Entry, ...] = ()
    ages: tuple[AgeRange, ...] = ()
    scanners: tuple[ScannerEntry, ...] = ()
    regions: tuple[Region, ...] = ()
    max_voxel_mm: float | None = None
    min_length_mm: float | None = None  # from head to foot


def _matches(wanted: str, found: str) -> bool:
    return wanted.casefold().split() in ([ANY], found.casefold().split())
