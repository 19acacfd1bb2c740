"""Reading a CSV file as people and spreadsheets save it."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import TypeVar

from petac_imaging.refusal import Refusal

Choice = TypeVar("Choice")
MAX_BYTES = 32 * 2**20
_NOT_GIVEN = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "unknown"}


@dataclass(frozen=True)
class CsvLine:
    """One line of a CSV file. Its methods refuse a bad cell, and name the line."""

    path: Path
    number: int
    cells: Mapping[str, str]

    def text(self, column: str) -> str | None:
        """Return a cell's tidied text, or None if it is empty or says something like "n/a"."""
        value = _tidy(self.cells.get(column, ""))
        return None if value.casefold() in _NOT_GIVEN else value

    def required(self, column: str) -> str:
        """Return a cell's text, and refuse an empty one."""
        if (value := self.text(column)) is None:
            raise self.fault(f"`{column}` is empty. Fill it in, or remove the line.")
        return value

    def file(self, column: str) -> Path:
        """Return a cell as a path from the CSV file's folder. It is not tidied, since it must match the file's name."""
        self.required(column)
        return (self.path.parent / self.cells[column].replace("\\", "/").replace("\0", "")).resolve()

    def positive(self, column: str, highest: float) -> float | None:
        """Return a cell as a number above 0 and up to `highest`, or None if it is empty.

        A point and a comma both mark decimals. No column reaches a thousand, so neither can separate thousands.
        """
        if (value := self.text(column)) is None:
            return None
        number = float(value.replace(",", ".")) if re.fullmatch(r"\+?\d*[.,]?\d+([eE][-+]?\d+)?", value) else math.nan
        if not 0 < number <= highest:
            raise self.fault(f'`{column}` is "{value}". Give a plain number above 0 and up to {highest:g}.')
        return number

    def choice(self, column: str, choices: Mapping[str, Choice]) -> Choice | None:
        """Return the choice that a cell names, whatever its case and punctuation, or None if it is empty."""
        if (value := self.text(column)) is None:
            return None
        for name, choice in choices.items():
            if _plain(name) == _plain(value):
                return choice
        raise self.fault(f'`{column}` is "{value}". Give one of: {", ".join(choices)}.')

    def fault(self, cause: str) -> Refusal:
        """Return a refusal that names this file and line."""
        return Refusal("bad_csv", f"{self.path.name}, line {self.number}: {cause}")


def identifier(text: str) -> str:
    """Return an ID or a name without case and leading zeros, which people and spreadsheets change."""
    digits = re.fullmatch(r"0*(\d+)(?:[.,]0+)?", text := _tidy(text))
    return digits[1] if digits else text.casefold()


def read_lines(path: Path, required: Sequence[str], optional: Sequence[str]) -> list[CsvLine]:
    """Return the lines below the first one that names the required columns. Unknown columns are ignored."""
    text = _text(path)
    columns = {_plain(name): name for name in (*required, *optional)}
    for delimiter in ",;\t|":
        rows = _rows(text, delimiter)
        for index, (number, cells) in enumerate(rows):
            header = [columns.get(_plain(cell), cell) for cell in cells]
            if set(required) <= set(header):
                _check_header(CsvLine(path, number, {}), header, list(columns.values()))
                return _lines(path, header, [row for row in rows[index + 1 :] if row[1] != cells])
    raise Refusal(
        "bad_csv",
        f"{path.name} has no line that names the columns {' and '.join(required)}, or a quote in it is not closed. "
        "Mend that, and save it as CSV.",
    )


def _text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise Refusal("too_large", f"{path.name} is over the limit of {MAX_BYTES // 2**20} MiB. Split it.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise Refusal("bad_csv", f'{path.name} is not UTF-8 text. Save it as "CSV UTF-8".') from error


def _rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error:  # with this delimiter, a quote stays open
        return []
    return [(number, cells) for number, cells in rows if any(cells)]


def _check_header(line: CsvLine, header: Sequence[str], known: Sequence[str]) -> None:
    for name in header:
        if name in known and header.count(name) > 1:
            raise line.fault(f"the column `{name}` stands twice. Remove one.")
        # Passing over a misspelt column would silently drop its values.
        if name not in known and (meant := get_close_matches(name.casefold(), set(known) - set(header), cutoff=0.78)):
            raise line.fault(f'there is a column "{name}". Rename it `{meant[0]}`, or something unlike that.')


def _lines(path: Path, header: Sequence[str], rows: Sequence[tuple[int, list[str]]]) -> list[CsvLine]:
    lines = []
    for number, cells in rows:
        if cells[0].startswith("#") and not any(cells[1:]):
            continue
        lines.append(line := CsvLine(path, number, dict(zip(header, cells, strict=False))))
        if any(cells[len(header) :]):
            raise line.fault(f"it has more cells than the {len(header)} columns. Quote a value that holds a separator.")
    if not lines:
        raise Refusal("bad_csv", f"{path.name} has nothing under its column names. Add a line.")
    return lines


def _tidy(text: str) -> str:
    """Make texts that look the same equal, despite non-breaking spaces, full-width letters and unseen characters."""
    spaced = " ".join(unicodedata.normalize("NFKC", text).split())
    return "".join(filter(str.isprintable, spaced))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", _tidy(name).casefold())
