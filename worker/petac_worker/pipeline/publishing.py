"""Putting a result in its folder whole or not at all, and never among or over anything else."""

import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from petac_imaging.dicom.writing.files import file_name
from petac_imaging.refusal import Refusal

REPORT = "report.json"
PREVIEW = "preview.png"
_DRAFT_PREFIX = ".petac-draft-"
_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini", "lost+found")


def check_free(folder: Path, result_id: str | None = None) -> None:
    """The folder must be absent, empty, or hold an earlier result and nothing else: the same one, if that is given."""
    if not _entries(folder):
        return
    report = _report(folder)
    if report is None or not _files(folder) <= _listed_files(report):
        raise _occupied(folder, "other files")
    if result_id not in (None, report["result_id"]):
        raise _occupied(folder, "the result of another scan, model or options")


def check_free_for_several(folder: Path) -> None:
    if not all(_report(entry) for entry in _entries(folder)):
        raise _occupied(folder, "other files")


@contextmanager
def published(folder: Path) -> Iterator[Path]:
    """A draft folder, which takes its place if the block ends without an exception."""
    # One that exists is kept, since it may be a mount point or a shell's working directory.
    exists = folder.is_dir()
    draft = (folder if exists else folder.parent) / f"{_DRAFT_PREFIX}{uuid.uuid4().hex}"
    draft.mkdir(parents=True)
    try:
        yield draft
        if not exists:
            draft.rename(folder)
            return
        check_free(folder, json.loads((draft / REPORT).read_bytes())["result_id"])
        for entry in sorted(draft.iterdir(), key=lambda path: path.name == REPORT):  # the report marks it finished
            if (target := folder / entry.name).is_dir():
                target.rename(draft / f"earlier-{entry.name}")
            entry.replace(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _entries(folder: Path) -> list[Path]:
    if folder.exists() and not folder.is_dir():
        raise Refusal("output_occupied", f"{folder} is a file. Give a new or empty folder for the output.")
    return [path for path in folder.glob("*") if not (path.name in _LITTER or path.name.startswith(_DRAFT_PREFIX))]


def _files(folder: Path) -> set[str]:
    paths = [path for entry in _entries(folder) for path in (_entries(entry) if entry.is_dir() else [entry])]
    return {path.relative_to(folder).as_posix() for path in paths}


def _report(folder: Path) -> dict[str, Any] | None:
    try:
        report = json.loads((folder / REPORT).read_bytes())
    except (OSError, ValueError):
        return None
    return report if isinstance(report, dict) and {"petac_version", "result_id", "outputs"} <= report.keys() else None


def _listed_files(report: dict[str, Any]) -> set[str]:
    listed = {REPORT, PREVIEW}
    for output in report["outputs"].values():
        listed |= {output["path"], *(f"{output['path']}/{file_name(n + 1)}" for n in range(output["files"]))}
    return listed


def _occupied(folder: Path, content: str) -> Refusal:
    return Refusal("output_occupied", f"{folder} already holds {content}. Give a new or empty folder for the output.")
