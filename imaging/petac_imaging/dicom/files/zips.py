"""Opening zips, in any number and with bounded memory."""

import io
import shutil
import tempfile
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO
from zipfile import ZipFile

from petac_imaging.limits import MAX_FILES, too_many_files

_DIRECTORY_ENTRY = b"PK\x01\x02"
_MAX_DIRECTORY_BYTES = 512 * MAX_FILES


class _Source(io.RawIOBase):
    """Opens its file for each read, since an export may hold more zips than a process may have files open."""

    def __init__(self, opened: Callable[[], AbstractContextManager[IO[bytes]]], size: int):
        self._opened, self._size, self._position = opened, size, 0
        self.listing = True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def read(self, size: int = -1, /) -> bytes:
        size = min(size, self._size) if size >= 0 else self._size - self._position
        # zipfile reads the directory in one piece and makes an object of each entry: count them first.
        if self.listing and size > _MAX_DIRECTORY_BYTES:
            raise too_many_files(MAX_FILES)
        with self._opened() as stream:
            stream.seek(min(self._position, self._size))
            data = stream.read(size)
        if self.listing and data.count(_DIRECTORY_ENTRY) > MAX_FILES:
            raise too_many_files(MAX_FILES)
        self._position += len(data)
        return data


def open_zip(path: Path, size: int) -> ZipFile:
    return _listed(_Source(lambda: path.open("rb"), size))


def open_inner_zip(packed: IO[bytes]) -> ZipFile:
    """From a nameless copy on disk, because seeking in a compressed entry starts it again from its beginning."""
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    with packed:
        shutil.copyfileobj(packed, copy)
    source = _Source(lambda: nullcontext(copy), copy.tell())
    weakref.finalize(source, copy.close)
    return _listed(source)


def _listed(source: _Source) -> ZipFile:
    archive = ZipFile(source)
    source.listing = False
    return archive
