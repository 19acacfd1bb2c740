"""Writing a file or a folder so that a reader, or a restart after a power cut, finds it whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DRAFT_PREFIX = ".petac-draft-"


@contextmanager
def draft_of(target: Path) -> Iterator[Path]:
    """Yield an unused path beside `target`, at which the block writes a file or a folder.

    If the block ends without an exception, the draft is synced to disk and renamed to `target`. Otherwise it is
    removed. A file replaces an earlier file; a folder replaces only an empty folder.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f"{DRAFT_PREFIX}{uuid.uuid4().hex}")
    try:
        yield draft
        for path in (*draft.rglob("*"), draft):
            sync(path)
        draft.replace(target)
        sync(target.parent)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
        else:
            draft.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Flush a file's content, or a folder's list of names, to disk."""
    if os.name == "nt" and path.is_dir():  # Windows cannot open a folder
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
