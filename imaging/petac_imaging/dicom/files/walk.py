"""Listing the files in folders and zips, in any number and with bounded memory.

A zip is read where it lies, so an entry's name is never used as a path.
"""

import io
import re
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO
from zipfile import BadZipFile, ZipFile, ZipInfo

from petac_imaging.limits import MAX_FILES, MAX_UNPACKED_BYTES, MAX_ZIP_DEPTH, too_many_files
from petac_imaging.refusal import Refusal

# What reading a damaged file or zip entry raises. NotImplementedError is zipfile's for a feature it lacks.
READ_ERRORS = (OSError, EOFError, BadZipFile, zlib.error, NotImplementedError)
_ZIP_START = b"PK\x03\x04"
_DIRECTORY_ENTRY = b"PK\x01\x02"
_MAX_DIRECTORY_BYTES = 512 * MAX_FILES
# An archive that may hold a scan. A packed file of another kind, such as mask.nii.gz, does not match.
_OTHER_ARCHIVE = re.compile(r"\.(7z|rar|iso|tar|t[gbx]z2?)$|(^[^.]*|\d|\.(tar|dcm|ima|zip))\.(gz|bz2|xz|zst)$", re.I)


@dataclass(frozen=True, slots=True)
class File:
    """A file on disk, or an entry of a zip. Its name may hold a patient's name, so no refusal quotes it."""

    name: str
    size: int
    entry: tuple[ZipFile, ZipInfo] | None = None

    @staticmethod
    def at(path: Path) -> "File":
        """Return the file at a path."""
        return File(str(path), path.stat().st_size)

    def open(self) -> IO[bytes]:
        """Open it for reading bytes."""
        return self.entry[0].open(self.entry[1]) if self.entry else Path(self.name).open("rb")


@dataclass(frozen=True)
class Skipped:
    """A file that belongs to no series, and why."""

    name: str
    reason: str
    refusal: Refusal | None = None  # set where the file may have held a scan


@dataclass
class _Budget:
    max_files: int
    files: int = 0
    unpacked_bytes: int = 0

    def spend(self, files: int, unpacked_bytes: int = 0) -> None:
        self.files += files
        self.unpacked_bytes += unpacked_bytes
        if self.files > self.max_files:
            raise too_many_files(self.max_files)
        if self.unpacked_bytes > MAX_UNPACKED_BYTES:
            raise Refusal(
                "too_large",
                f"The zips unpack to more than the limit of {MAX_UNPACKED_BYTES // 2**30} GiB. "
                "Send fewer studies at a time.",
            )


def walk(inputs: Iterable[Path], max_files: int = MAX_FILES) -> Iterator[File | Skipped]:
    """Yield every file in the inputs and their zips, or the reason why one is passed over."""
    budget = _Budget(max_files)
    seen: set[Path] = set()
    for path in inputs:
        if not path.exists():
            raise Refusal("no_input", f"{path} does not exist. Give a folder, a DICOM file or a zip.")
        if path.is_file() and _starts_as_zip(file := File.at(path)):
            yield from _zip_entries(file, budget)
        else:
            yield from _tree(path, budget, seen)


def _tree(root: Path, budget: _Budget, seen: set[Path]) -> Iterator[File | Skipped]:
    waiting = [root]
    while waiting:
        path = waiting.pop()
        try:
            if path.is_file():  # not a pipe or a device, on which a read would hang
                budget.spend(1)
                yield from _expanded(File.at(path), budget, depth=0)
            elif path.is_dir() and (real := path.resolve()) not in seen:  # links may form a loop
                seen.add(real)
                waiting += sorted(path.iterdir(), reverse=True)
        except OSError as error:
            message = f"A folder or file cannot be read ({error.strerror}). Check its permissions."
            yield Skipped(str(path), "unreadable", Refusal("unreadable_file", message))


def _expanded(file: File, budget: _Budget, depth: int) -> Iterator[File | Skipped]:
    name = PurePosixPath(file.name.replace("\\", "/"))
    if name.name.startswith("._") or "__MACOSX" in name.parts:
        yield Skipped(file.name, "macOS metadata")
    elif name.suffix.lower() == ".zip" or (not name.suffix and not file.entry and _starts_as_zip(file)):
        yield from _zip_entries(file, budget, depth + 1)
    elif _OTHER_ARCHIVE.search(name.name):
        yield Skipped(file.name, "not a zip", Refusal("no_dicom", "An archive is not a zip. Unpack it first."))
    else:
        yield file


def _zip_entries(file: File, budget: _Budget, depth: int = 1) -> Iterator[File | Skipped]:
    if depth > MAX_ZIP_DEPTH:
        yield _bad_zip(file, f"lies inside {MAX_ZIP_DEPTH} others, which is the limit. Unpack the outer ones")
        return
    try:
        archive = _open_inner_zip(file.open()) if file.entry else _open_zip(Path(file.name), file.size)
    except (*READ_ERRORS, ValueError) as error:
        cause = getattr(error, "strerror", None)
        yield _bad_zip(
            file, f"cannot be opened ({cause}). Unpack it first" if cause else "is cut short or damaged. Send it again"
        )
        return
    entries = [entry for entry in archive.infolist() if entry.filename[-1:] not in "/\\"]
    budget.spend(len(entries), sum(entry.file_size for entry in entries))
    if any(entry.flag_bits & 1 for entry in entries):
        yield _bad_zip(file, "is protected by a password. Unpack it first")
    elif any(entry.compress_type not in (0, 8) for entry in entries):
        # zipfile unpacks bzip2 and LZMA with no bound on memory, and Deflate64 not at all.
        yield _bad_zip(file, "uses a compression other than Deflate. Unpack it first")
    else:
        for entry in entries:
            yield from _expanded(
                File(f"{file.name}/{entry.filename}", entry.file_size, (archive, entry)), budget, depth
            )


def _starts_as_zip(file: File) -> bool:
    with file.open() as stream:
        return stream.read(4) == _ZIP_START


def _bad_zip(file: File, fault: str) -> Skipped:
    return Skipped(file.name, "unreadable zip", Refusal("bad_zip", f"A zip {fault}."))


class _ZipBytes(io.RawIOBase):
    """The bytes of a zip. Each read opens the file, since an export may hold more zips than can be open at once."""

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


def _open_zip(path: Path, size: int) -> ZipFile:
    return _listed(_ZipBytes(lambda: path.open("rb"), size))


def _open_inner_zip(packed: IO[bytes]) -> ZipFile:
    """Open a zip within a zip from a nameless copy, since seeking in a compressed entry inflates it anew."""
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    with packed:
        shutil.copyfileobj(packed, copy)
    source = _ZipBytes(lambda: nullcontext(copy), copy.tell())
    weakref.finalize(source, copy.close)
    return _listed(source)


def _listed(source: _ZipBytes) -> ZipFile:
    archive = ZipFile(source)
    source.listing = False
    return archive
