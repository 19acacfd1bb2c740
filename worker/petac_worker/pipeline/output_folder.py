"""The output folder: a result is put there whole or not at all, and never among or over anything else.

The picture and the report of a stopped scan are no result. They never keep a later run out of the folder.
"""

import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from petac_imaging.dicom.writing.files import file_name
from petac_imaging.drafts import DRAFT_PREFIX
from petac_imaging.refusal import Refusal
from petac_worker.pipeline.index import is_index

REPORT = "report.json"
PREVIEW = "preview.png"
_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini", ".~lock.index.csv#", "lost+found")


def check_free(folder: Path, result_id: str | None = None) -> None:
    """Refuse a folder that holds anything but an earlier result: the one with `result_id`, if that is given."""
    if not (entries := _entries(folder)):
        return
    report = read_report(folder)
    if report is None or not _files(folder, entries) <= _listed_files(report):
        raise _occupied(folder, "other files")
    if result_id not in (None, report["result_id"]):
        raise _occupied(folder, "the result of another scan, model or options")


def make_room_for_several(folder: Path) -> None:
    """Refuse a folder that holds anything but folders of results. Remove what one stopped scan has left in it."""
    if not all(read_report(entry) for entry in _entries(folder)):
        raise _occupied(folder, "other files")
    _remove_stop(folder)


def finished_report(folder: Path) -> dict[str, Any] | None:
    """Return the report of the result in a folder, unless one of its files is missing, or empty after a power cut."""
    if (report := read_report(folder)) is None or "stopped" in report:
        return None
    sizes = [path.stat().st_size for name in _listed_files(report) if (path := folder / name).is_file()]
    return report if all(sizes) and len(sizes) == 2 + sum(one["files"] for one in report["outputs"].values()) else None


def holds_result(folder: Path) -> bool:
    """Return whether the folder holds a result, or any other file that must not be replaced."""
    return bool(_entries(folder))


@contextmanager
def publishing(folder: Path, result_id: str | None) -> Iterator[Path]:
    """Yield a draft folder, whose content becomes that of `folder` if the block ends without an exception.

    Unlike `draft_of`, this keeps a folder that exists, which may be a mount point or a shell's working directory.
    It does not sync: a job's result is synced when the job is published.
    """
    exists = folder.is_dir()
    draft = (folder if exists else folder.parent) / f"{DRAFT_PREFIX}{uuid.uuid4().hex}"
    draft.mkdir(parents=True)
    try:
        yield draft
        if not exists:
            draft.rename(folder)
            return
        check_free(folder, result_id or "no result")  # another run may have written there in the meantime
        _remove_stop(folder)
        for entry in sorted(draft.iterdir(), key=lambda path: path.name == REPORT):  # the report marks it finished
            if (target := folder / entry.name).is_dir():
                target.rename(draft / f"earlier-{entry.name}")
            entry.replace(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write_report(folder: Path, report: dict[str, Any]) -> dict[str, Any]:
    """Write report.json, and return its content as a reader of that file gets it."""
    text = json.dumps(report, indent=2)
    (folder / REPORT).write_text(text + "\n", encoding="utf-8")
    return json.loads(text)


def _entries(folder: Path) -> list[Path]:
    """Return what the folder holds, without litter, drafts, an index, and what stopped scans have left."""
    if folder.exists() and not folder.is_dir():
        raise Refusal("output_occupied", f"{folder} is a file. Give a new or empty folder for the output.")
    ignored = (*_LITTER, REPORT, PREVIEW) if _is_stopped(folder) else _LITTER
    entries = [path for path in folder.glob("*") if not (path.name in ignored or path.name.startswith(DRAFT_PREFIX))]
    return [path for path in entries if not (is_index(path) or (_is_stopped(path) and not _entries(path)))]


def _files(folder: Path, entries: list[Path]) -> set[str]:
    paths = [path for entry in entries for path in (_entries(entry) if entry.is_dir() else [entry])]
    return {path.relative_to(folder).as_posix() for path in paths}


def read_report(folder: Path) -> dict[str, Any] | None:
    """Return the report in a folder, or None if it holds none of petac's."""
    try:
        report = json.loads((folder / REPORT).read_bytes())
    except (OSError, ValueError):
        return None
    return report if isinstance(report, dict) and {"petac_version", "result_id", "outputs"} <= report.keys() else None


def _is_stopped(folder: Path) -> bool:
    return "stopped" in (read_report(folder) or {})


def _remove_stop(folder: Path) -> None:
    if _is_stopped(folder):
        for name in (PREVIEW, REPORT):
            (folder / name).unlink(missing_ok=True)


def _listed_files(report: dict[str, Any]) -> set[str]:
    listed = {REPORT, PREVIEW}
    for output in report["outputs"].values():
        listed.add(output.get("data_path", output["path"]))  # Interfile has its values in a second file
        listed |= {output["path"], *(f"{output['path']}/{file_name(n + 1)}" for n in range(output["files"]))}
    return listed


def _occupied(folder: Path, content: str) -> Refusal:
    return Refusal("output_occupied", f"{folder} already holds {content}. Give a new or empty folder for the output.")
