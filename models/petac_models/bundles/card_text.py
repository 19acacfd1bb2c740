"""Cards as plain text, for the terminal."""

from collections.abc import Iterable, Mapping
from textwrap import fill

from petac_models.bundles.card import Card
from petac_models.bundles.scope import AgeRange, Entry, ScannerEntry

TAKES = {
    "relative": "NAC PET in any units",
    "suv": "NAC PET in true SUV (calibrated series only)",
    "scanner-suv": "NAC PET from the scanners below only",
}
EVIDENCE = {"simulated": "simulated", "measured": "real"}


def table(cards: Mapping[str, Card]) -> str:
    """Return the table of `petac models list`, with a row for each card."""
    rows = [("NAME", "VERSION", "INPUT", "OUTPUTS", "HASH")]
    rows += [(name, c.version, c.input_scale, ",".join(c.outputs), c.sha256[:12]) for name, c in cards.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def page(card: Card) -> str:
    """Return a whole card as `petac models show` prints it."""
    scope, tiling = card.scope, card.tiling
    spacing = " x ".join("the scan's own" if mm is None else f"{mm:g} mm" for mm in tiling.spacing_mm)
    sections = {
        "Takes": [TAKES[card.input_scale], *(f"from the header: {hint}" for hint in card.hints)],
        "Gives": [f"{' and '.join(card.outputs)}; the PET by the {card.correction} method"],
        "Tracers": _entries(scope.tracers),
        "Nuclides": _entries(scope.nuclides),
        "Ages": _entries(scope.ages),
        "Scanners": _entries(scope.scanners),
        "Regions": _entries(scope.regions),
        "Trained on": [card.trained_on],
        "Figures": [
            f"{f.name}: {f.value:g} {f.unit} ({EVIDENCE[f.evidence]} scans: {f.scans}) {f.method}" for f in card.figures
        ],
        "Limits": card.limits,
        "Credits": card.credits,
        "Grid": [f"{spacing} (z, y, x), in patches of {' x '.join(map(str, tiling.patch))}"],
        "Hash": [card.sha256],
    }
    lines = [f"{card.name}, version {card.version}", fill(card.description, 100), ""]
    for title, items in sections.items():
        for index, item in enumerate(filter(None, items)):
            lines.append(fill(item, 100, initial_indent=f"{'' if index else title:12}", subsequent_indent=" " * 14))
    return "\n".join(lines)


def _entries(entries: Iterable[Entry | ScannerEntry | AgeRange]) -> list[str]:
    return [
        f"{', '.join(filter(None, (entry.name, getattr(entry, 'note', ''))))} ({EVIDENCE[entry.evidence]} scans)"
        for entry in entries
    ]
