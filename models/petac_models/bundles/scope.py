"""Whom and what a model is for, and on what evidence."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from petac_imaging.facts import Scanner

ANY = "any"
Evidence = Literal["simulated", "measured"]


class CardPart(BaseModel):
    """A misspelt field is an error: ignored, it would leave a default in force."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Entry(CardPart):
    """A tracer, a nuclide or a body region."""

    name: str
    evidence: Evidence

    def matches(self, name: str) -> bool:
        return _matches(self.name, name)


class ScannerEntry(CardPart):
    manufacturer: str = ANY
    model: str = ANY
    units: str = ANY  # Units (0054,1001) of the NAC series
    evidence: Evidence
    note: str = ""  # such as "time of flight"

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
    """An empty list sets no limit. Regions inform the reader only, since a header does not say what is in view."""

    tracers: tuple[Entry, ...] = ()
    nuclides: tuple[Entry, ...] = ()
    ages: tuple[AgeRange, ...] = ()
    scanners: tuple[ScannerEntry, ...] = ()
    regions: tuple[Entry, ...] = ()
    max_voxel_mm: float | None = None
    min_length_mm: float | None = None  # from head to foot


def _matches(wanted: str, found: str) -> bool:
    return wanted.casefold().split() in ([ANY], found.casefold().split())
