"""Writing CSV files that a spreadsheet opens safely."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

ENCODING = "utf-8-sig"  # Excel misreads UTF-8 without a byte order mark


def write_rows(rows: Sequence[Mapping[str, object]], path: Path, first_columns: Iterable[str] = ()) -> None:
    """Write a line for each row, under `first_columns` and then every other key that a row has."""
    columns = dict.fromkeys([*first_columns, *(column for row in rows for column in row)])
    with path.open("w", encoding=ENCODING, newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(cell, columns))
        writer.writerows([cell(row.get(column)) for column in columns] for row in rows)


def cell(value: object) -> str:
    """Return a value as `write_rows` writes it. Text that a spreadsheet would run as a formula gets a leading quote."""
    if not isinstance(value, str):
        return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    text = value.encode(errors="backslashreplace").decode()  # a file's name need not be Unicode
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
