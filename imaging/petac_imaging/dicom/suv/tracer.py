"""What was injected: the tracer and its nuclide, in the many ways that scanners spell them, and the dose."""

import re
from datetime import timedelta
from typing import NamedTuple

from petac_imaging.dicom.files.header import Header
from petac_imaging.dicom.suv.evidence import DOSE_MBQ, Evidence, Supplied

EARLIEST_SCAN = timedelta(minutes=-5)  # a scan may be started just before the injection
_HOUR, _DAY = 60, 24 * 60
_AT_ONCE = EARLIEST_SCAN.total_seconds() / 60
_SHORTEST_FOR_FDG_AND_PSMA = timedelta(minutes=15)


class _Nuclide(NamedTuple):
    element: str  # a pattern for its name in full
    half_life_s: float
    codes: tuple[str, str]  # SNOMED, old and new, from CID 4020
    uptake_min: tuple[float, float]  # the shortest and the longest usual wait from the injection to a static scan


_NUCLIDES = {
    "F-18": _Nuclide("fluor(?:ine)?", 6586.2, ("C-111A1", "77004003"), (1, 4 * _HOUR)),
    "Ga-68": _Nuclide("gallium", 4062.6, ("C-131A3", "35337001"), (1, 4 * _HOUR)),
    "C-11": _Nuclide("carbon", 1221.8, ("C-105A1", "40565003"), (_AT_ONCE, 100)),
    "N-13": _Nuclide("nitrogen", 597.9, ("C-107A1", "21576001"), (_AT_ONCE, 30)),
    "O-15": _Nuclide("oxygen", 122.24, ("C-B1038", "129504001"), (_AT_ONCE, 10)),
    "Rb-82": _Nuclide("rubidium", 75.45, ("C-159A2", "79197006"), (_AT_ONCE, 8)),
    "Cu-64": _Nuclide("copper", 45723.6, ("C-127A2", "3932008"), (15, 3 * _DAY)),
    # For these two, a scan on the day of the injection more likely means that all dates were set to one.
    "Zr-89": _Nuclide("zirconium", 282276.0, ("C-168A4", "63360001"), (12 * _HOUR, 10 * _DAY)),
    "I-124": _Nuclide("iodine", 360806.0, ("C-114A5", "40937006"), (12 * _HOUR, 10 * _DAY)),
    "Y-90": _Nuclide("yttrium", 230580.0, ("C-162A7", "14691008"), (15, 5 * _DAY)),
    "Ge-68": _Nuclide("germanium", 23410080.0, ("C-128A2", "53315004"), (1, 3000 * _DAY)),
}
_FDG_CODES = ("C-B1031", "35321007")
_FDG = re.compile(r"fdg|fl[uo]+(?:ro?)?[\W_]*(?:de[s]?oxy|d[\W_]*)gl[uy][ck]os|deoxy.*fluoro.*glucos", re.I)
_PSMA = re.compile(
    r"psma|dcfpyl|dcfbc|(?<![a-z])pyl(?![a-z])|pylarify|pylclari|folastat|gozetotide|illuccix|locametz|posluma", re.I
)
_SOMATOSTATIN = re.compile(
    r"dota[\W_]*(?:tate|toc|noc)|edotreotide|octreot|netspot|detectnet|somakit|somatostatin", re.I
)
_FAPI = re.compile(r"fapi", re.I)
_NO_NAME = re.compile(r"\W*(unknown|other|none|solution|n/?a|anonymi[sz]ed|removed)?\W*", re.I)


def radiopharmaceutical(header: Header) -> Header:
    """Return the item that describes the injection. An enhanced image names its own, where there are several."""
    items = header.items("RadiopharmaceuticalInformationSequence")
    used = header.number("RadiopharmaceuticalAgentNumber")
    matching = [item for item in items if used is not None and item.number("RadiopharmaceuticalAgentNumber") == used]
    item = next(iter(matching or items), Header())
    return item.overlaid([header.only("TimezoneOffsetFromUTC")])


def tracer_of(drug: Header) -> str | None:
    """Return "FDG", "PSMA", "somatostatin" or "FAPI" where it is recognised, and otherwise the header's own name."""
    code = drug.item("RadiopharmaceuticalCodeSequence")
    names = [
        name for name in (drug.text("Radiopharmaceutical"), code.text("CodeMeaning")) if not _NO_NAME.fullmatch(name)
    ]
    # Where a scanner's list lacks a tracer, the name is typed in and the code is left at FDG.
    for tracer, spelling in {"PSMA": _PSMA, "somatostatin": _SOMATOSTATIN, "FAPI": _FAPI}.items():
        if any(map(spelling.search, names)):
            return tracer
    if any(map(_FDG.search, names)) or code.text("CodeValue") in _FDG_CODES:
        return "FDG"
    return "".join(filter(str.isprintable, names[0][:64])) if names else None


def nuclide_of(drug: Header) -> str | None:
    """Return a name such as "F-18", from the nuclide's code, its name or its half-life."""
    code = drug.item("RadionuclideCodeSequence")
    meaning = code.text("CodeMeaning")
    for name, (element, _, codes, _) in _NUCLIDES.items():
        symbol, mass = name.split("-")
        spelt = rf"\W*({mass}\W*({element}|{symbol})|({element}|{symbol})\W*{mass})\W*"
        if code.text("CodeValue") in codes or re.fullmatch(spelt, meaning, re.I):
            return name
    if not _NO_NAME.fullmatch(meaning):
        return "".join(filter(str.isprintable, meaning[:64]))
    if (seconds := drug.positive("RadionuclideHalfLife")) is None:
        return None
    return _with_half_life(seconds) or f"a nuclide with a half-life of {seconds:g} s"


def usual_uptake(drug: Header, half_life_s: float) -> tuple[timedelta, timedelta]:
    """Return the shortest and the longest usual wait from the injection to a static scan."""
    if (nuclide := _with_half_life(half_life_s)) is None:
        return timedelta(minutes=1), timedelta(seconds=4 * half_life_s)
    shortest, longest = (timedelta(minutes=minutes) for minutes in _NUCLIDES[nuclide].uptake_min)
    slow = nuclide in ("F-18", "Ga-68") and tracer_of(drug) in ("FDG", "PSMA")
    return _SHORTEST_FOR_FDG_AND_PSMA if slow else shortest, longest


def read_dose_bq(drug: Header, supplied: Supplied, evidence: Evidence) -> float | None:
    """Return the injected activity, which some headers state in MBq."""
    keyword, (low, high) = "RadionuclideTotalDose", DOSE_MBQ
    dose = drug.positive(keyword)
    if supplied.dose_mbq:
        evidence.use(keyword, f"{supplied.dose_mbq:g} MBq, supplied by the user")
        return supplied.dose_mbq * 1e6
    if dose is None:
        evidence.lack(keyword, option="--dose-mbq")
    elif low <= dose / 1e6 <= high:
        evidence.use(keyword, f"{dose / 1e6:g} MBq")
        return dose
    elif low <= dose <= high:  # Enhanced PET's unit, and some converters' too
        evidence.use(keyword, f"{dose:g}, taken as MBq")
        return dose * 1e6
    else:
        evidence.lack(keyword, f"is {dose:g}, which is no likely dose in Bq or MBq", "--dose-mbq")
    return None


def read_half_life_s(drug: Header, evidence: Evidence) -> float | None:
    """Return the stated half-life, or else that of the nuclide."""
    keyword, nuclide = "RadionuclideHalfLife", nuclide_of(drug)
    stated_s, known_s = drug.positive(keyword), _NUCLIDES[nuclide].half_life_s if nuclide in _NUCLIDES else None
    if stated_s and known_s and abs(stated_s * 60 / known_s - 1) < 0.02:
        evidence.use(keyword, f"{stated_s:g}, taken as minutes")
        return stated_s * 60
    if stated_s and 1 <= stated_s < 1e8:
        evidence.use(keyword, f"{stated_s:g} s")
        return stated_s
    if known_s:
        evidence.use("RadionuclideCodeSequence", f"{nuclide}, whose half-life is {known_s:g} s")
    else:
        evidence.lack(keyword)
    return known_s


def _with_half_life(seconds: float) -> str | None:
    return next((name for name, one in _NUCLIDES.items() if abs(seconds / one.half_life_s - 1) < 0.02), None)
