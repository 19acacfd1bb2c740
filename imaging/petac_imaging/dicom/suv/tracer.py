"""Recognising the tracer and its nuclide in the many ways that scanners spell them."""

import re

from petac_imaging.dicom.files.header import Header

# Name: the element in full, the half-life in seconds, and the SNOMED codes of CID 4020, old and new.
_NUCLIDES = {
    "F-18": ("fluor(?:ine)?", 6586.2, ("C-111A1", "77004003")),
    "Ga-68": ("gallium", 4062.6, ("C-131A3", "35337001")),
    "C-11": ("carbon", 1221.8, ("C-105A1", "40565003")),
    "N-13": ("nitrogen", 597.9, ("C-107A1", "21576001")),
    "O-15": ("oxygen", 122.24, ("C-B1038", "129504001")),
    "Rb-82": ("rubidium", 75.45, ("C-159A2", "79197006")),
    "Cu-64": ("copper", 45723.6, ("C-127A2", "3932008")),
    "Zr-89": ("zirconium", 282276.0, ("C-168A4", "63360001")),
    "I-124": ("iodine", 360806.0, ("C-114A5", "40937006")),
    "Y-90": ("yttrium", 230580.0, ("C-162A7", "14691008")),
    "Ge-68": ("germanium", 23410080.0, ("C-128A2", "53315004")),
}
_FDG_CODES = ("C-B1031", "35321007")
_FDG = re.compile(r"fdg|fl[uo]+(?:ro?)?[\W_]*(?:de[s]?oxy|d[\W_]*)gl[uy][ck]os|deoxy.*fluoro.*glucos", re.I)
_PSMA = re.compile(
    r"psma|dcfpyl|dcfbc|(?<![a-z])pyl(?![a-z])|pylarify|pylclari|folastat|gozetotide|illuccix|locametz|posluma", re.I
)
_NO_NAME = re.compile(r"\W*(unknown|other|none|solution|n/?a|anonymi[sz]ed|removed)?\W*", re.I)


def radiopharmaceutical(header: Header) -> Header:
    """The item that describes the injection. An enhanced image names its own, where there are several."""
    items = header.items("RadiopharmaceuticalInformationSequence")
    used = header.number("RadiopharmaceuticalAgentNumber")
    matching = [item for item in items if used is not None and item.number("RadiopharmaceuticalAgentNumber") == used]
    item = next(iter(matching or items), Header())
    return item.overlaid([header.only("TimezoneOffsetFromUTC")])


def tracer_of(drug: Header) -> str | None:
    code = drug.item("RadiopharmaceuticalCodeSequence")
    names = [
        name for name in (drug.text("Radiopharmaceutical"), code.text("CodeMeaning")) if not _NO_NAME.fullmatch(name)
    ]
    # Where a scanner's list lacks PSMA, the name is typed in and the code is left at FDG.
    if any(map(_PSMA.search, names)):
        return "PSMA"
    if any(map(_FDG.search, names)) or code.text("CodeValue") in _FDG_CODES:
        return "FDG"
    return "".join(filter(str.isprintable, names[0][:64])) if names else None


def nuclide_of(drug: Header) -> str | None:
    code = drug.item("RadionuclideCodeSequence")
    meaning = code.text("CodeMeaning")
    for name, (element, _, codes) in _NUCLIDES.items():
        symbol, mass = name.split("-")
        spelt = rf"\W*({mass}\W*({element}|{symbol})|({element}|{symbol})\W*{mass})\W*"
        if code.text("CodeValue") in codes or re.fullmatch(spelt, meaning, re.I):
            return name
    if not _NO_NAME.fullmatch(meaning):
        return "".join(filter(str.isprintable, meaning[:64]))
    if (seconds := drug.positive("RadionuclideHalfLife")) is None:
        return None
    near = (name for name, (_, half_life_s, _) in _NUCLIDES.items() if abs(seconds / half_life_s - 1) < 0.02)
    return next(near, f"a nuclide with a half-life of {seconds:g} s")


def known_half_life_s(nuclide: str | None) -> float | None:
    return _NUCLIDES[nuclide][1] if nuclide in _NUCLIDES else None
