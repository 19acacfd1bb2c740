"""The optional CSV file that gives contoured lesions their site and PSMA-RADS score."""

import re
from pathlib import Path

from petac_training.preparation.spreadsheet import Line, identifier, read_lines


class LesionTable:
    def __init__(self, path: Path | None = None) -> None:
        self._entries: dict[tuple[str, str, str], tuple[int, dict[str, str]]] = {}
        self._used: set[int] = set()
        for line in read_lines(path, ("patient_id", "roi"), ("study_uid", "site", "psma_rads")) if path else ():
            key = (
                identifier(line.required("patient_id")),
                identifier(line.required("roi")),
                line.text("study_uid") or "",
            )
            site = line.text("site")
            given = {"site": site and site.casefold(), "psma_rads": _psma_rads(line)}
            features = {name: value for name, value in given.items() if value}
            first, earlier = self._entries.setdefault(key, (line.number, features))
            if earlier != features:
                raise line.fault(
                    f"line {first} says otherwise of this lesion. Remove one, or add a `study_uid` column."
                )

    def features(self, patient_id: str, study_uid: str, roi: str) -> dict[str, str] | None:
        """None for a contour that the table does not list."""
        key = identifier(patient_id), identifier(roi)
        if (entry := self._entries.get((*key, study_uid)) or self._entries.get((*key, ""))) is None:
            return None
        self._used.add(entry[0])
        return entry[1]

    def unused_lines(self) -> list[int]:
        return [number for number, _ in self._entries.values() if number not in self._used]


def _psma_rads(line: Line) -> str | None:
    if (value := line.text("psma_rads")) is None:
        return None
    if score := re.fullmatch(r"(?:PSMA\W?RADS\W*)?([1-5])(?:[.,]0+|\W?([A-DT]))?", value.upper()):
        return score[1] + (score[2] or "")
    raise line.fault(f'`psma_rads` is "{value}". Give a score from 1 to 5, such as 4 or 3A.')
