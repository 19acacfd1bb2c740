"""index.csv: a line for each scan of a batch, which says where it came from, where it went and how it fared."""

import csv
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from petac_imaging.dicom import Series
from petac_imaging.drafts import draft_of
from petac_imaging.nifti import NiftiScan
from petac_imaging.refusal import Refusal
from petac_imaging.spreadsheets import ENCODING, cell, write_rows
from petac_worker.pipeline.scans import Scan

INDEX = "index.csv"
COLUMNS = ("input", "series_uid", "folder", "outcome", "code", "message", "ac_unit", "suv_factor", "failed_checks")
_CHECK = "check_"


def is_index(path: Path) -> bool:
    """Return whether a file is a batch's index, and not somebody else's of that name."""
    return path.name == INDEX and _read(path) is not None


class Index:
    """The index in a batch's folder. It keeps the lines of earlier runs, and any column that the user has added."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / INDEX
        self._rows = {(row["input"], row["series_uid"]): row for row in _read(self.path) or []}

    def enter(
        self, scan: Scan, folder: Path, report: Mapping[str, Any] | None = None, refusal: Refusal | None = None
    ) -> None:
        """Set a scan's line. With a report and a refusal it was stopped, and with neither it is waiting."""
        outcome = ("stopped" if report else "refused") if refusal else "done" if report else "waiting"
        row = _source(scan) | {"folder": folder.name if folder.exists() else "", "outcome": outcome}
        if report:
            outputs, checks = report["outputs"], report["checks"]
            pet = outputs.get("ac") or outputs.get("suv") or {}
            row |= {"ac_unit": pet.get("unit"), "suv_factor": pet.get("suv_factor")}
            row |= {"message": " ".join([*(f"Overridden: {text}" for text in report["overridden"]), *report["notes"]])}
            row |= {"failed_checks": " ".join(check["name"] for check in checks if not check["passed"])}
            row |= {_CHECK + check["name"]: check["value"] for check in checks}
        if refusal:
            row |= {"code": refusal.code, "message": refusal.message}
        key = cell(row["input"]), cell(row["series_uid"])
        if row["series_uid"]:  # a zip or a folder around it, which an earlier run could not read, has been mended
            for path in (Path(row["input"]), *Path(row["input"]).parents):
                self._rows.pop((cell(str(path)), ""), None)
        earlier = self._rows.get(key, {}).items()
        self._rows[key] = row | {name: text for name, text in earlier if not _is_ours(name)}

    def enter_unreadable(self, refusals: Mapping[str, Refusal]) -> None:
        """Add a line for each path that may have held a scan."""
        for name, refusal in refusals.items():
            row = {"input": str(Path(name).absolute()), "series_uid": "", "outcome": "refused"}
            self._rows[cell(row["input"]), ""] = row | {"code": refusal.code, "message": refusal.message}

    def write(self) -> None:
        """Replace the file, whole or not at all."""
        with draft_of(self.path) as draft:
            write_rows(list(self._rows.values()), draft, COLUMNS)


def _is_ours(column: str) -> bool:
    return column in COLUMNS or column.startswith(_CHECK)


def _source(scan: Scan) -> dict[str, Any]:
    """Return a scan's first two cells. A spreadsheet would take a relative path such as 007 or 3-4 for a number."""
    if isinstance(scan, Series):
        paths = [Path(instance.file.name).absolute() for instance in scan.instances]
        return {"input": os.path.commonpath(paths), "series_uid": scan.uid}
    return {"input": str(scan.path.absolute()) if isinstance(scan, NiftiScan) else scan.label, "series_uid": ""}


def _read(path: Path) -> list[dict[str, Any]] | None:
    """Return an index's lines, also where a spreadsheet has saved it with semicolons, or None for any other file."""
    try:
        with path.open(encoding=ENCODING, newline="") as file:
            delimiter = ";" if ";" in file.readline() else ","
            file.seek(0)
            reader = csv.DictReader(file, delimiter=delimiter, restkey="more", restval="")
            return list(reader) if set(COLUMNS) <= set(reader.fieldnames or ()) else None
    except (OSError, ValueError, csv.Error):
        return None
