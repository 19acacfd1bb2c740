"""Decoding an instance's stored values. Compressed frames go to a child process, since codecs crash on some damage."""

import atexit
import faulthandler
import os
import pickle
import struct
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels import get_decoder

from petac_imaging.cores import CORES
from petac_imaging.dicom.files.elements import UNDEFINED_LENGTH
from petac_imaging.dicom.files.header import Header
from petac_imaging.dicom.files.part10 import Body, Span

_FRAME_TIMEOUT_S = 30
_READY = b"+"
_END_OF_IMAGE = b"\xff\xd9"
_JPEG_2000_START = b"\xff\x4f\xff\x51"
_START_OF_FRAME = (0xFFC3, 0xFFF7)  # JPEG Lossless, JPEG-LS


# Starting a child costs as much as decoding fifty slices, so one that has answered every frame serves the next series.
_idle: list[subprocess.Popen[bytes]] = []


class Codec:
    """A context manager that decompresses frames. It takes a child process at the first frame, if there is one."""

    _child: subprocess.Popen[bytes] | None = None
    _sound = True  # it has answered every frame, so nothing is left in its pipe

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        child, self._child = self._child, None
        if child and self._sound and len(_idle) < CORES:
            _idle.append(child)
        elif child:
            _end(child)

    def decompress(self, frame: bytes, syntax: str, description: dict[str, Any]) -> bytes:
        """Return a frame's values in little endian. `description` holds pydicom's decoding options.

        Damage raises ValueError or OSError.
        """
        rows, columns = description["rows"], description["columns"]
        if syntax != uid.RLELossless and (
            _END_OF_IMAGE not in frame.rstrip(b"\0")[-8:] or _size(frame) != (rows, columns)
        ):
            raise ValueError("The compressed frame is cut short, or not of the size in the header.")
        child = self._child = self._child or _take()
        was_sound, self._sound = self._sound, False
        assert child.stdin and child.stdout
        pickle.dump((frame, str(syntax), description), child.stdin)
        child.stdin.flush()
        length = rows * columns * description["bits_allocated"] // 8
        if len(values := child.stdout.read(length)) < length:
            raise ValueError("The codec could not decode the frame.")
        self._sound = was_sound
        return values


class NoCodec(Exception):
    """The process for codecs does not start. The installation is at fault, not the scan."""


def _take() -> subprocess.Popen[bytes]:
    with suppress(IndexError):
        while (child := _idle.pop()).poll() is not None:  # as after a Ctrl-C, which reaches the children too
            _end(child)
        return child
    return _start()


def _end(child: subprocess.Popen[bytes]) -> None:
    child.kill()
    with suppress(BrokenPipeError):
        child.__exit__(None, None, None)


@atexit.register
def _end_idle() -> None:
    while _idle:
        _end(_idle.pop())


if hasattr(os, "register_at_fork"):  # two processes on one pipe would get each other's slices
    os.register_at_fork(after_in_child=_idle.clear)


def _start() -> subprocess.Popen[bytes]:
    # -P: nothing in the working directory, which may be the scan's, is imported.
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert child.stdout
    if child.stdout.read(1) != _READY:
        raise NoCodec(f"The process for DICOM codecs ended at its start, with status {child.wait()}.")
    return child


def serve() -> None:
    """Decode frames as the child process, until one fails or the parent closes the pipe."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the codecs print
    reply = _READY
    while True:
        replies.write(reply)
        replies.flush()
        frame, syntax, description = pickle.load(sys.stdin.buffer)
        faulthandler.dump_traceback_later(_FRAME_TIMEOUT_S, exit=True)
        values, _ = get_decoder(syntax).as_array(encapsulate([frame]), raw=True, **description)
        faulthandler.cancel_dump_traceback_later()
        values = values.reshape(description["rows"], description["columns"])
        reply = values.astype(f"<{values.dtype.kind}{description['bits_allocated'] // 8}").tobytes()


def _size(frame: bytes) -> tuple[int, int]:
    """Return the rows and columns that a codestream declares, for which a codec would allocate without asking."""
    if (start := frame.find(_JPEG_2000_START, 0, 1024)) >= 0:
        right, bottom, left, top = struct.unpack_from(">4L", frame, start + 8)
        return bottom - top, right - left
    place = 2
    while (segment := struct.unpack_from(">HHxHH", frame, place))[0] not in _START_OF_FRAME:
        place += 1 if segment[0] == 0xFFFF else 2 + segment[1]  # a marker may follow fill bytes
    return segment[2], segment[3]


@dataclass(frozen=True, slots=True)
class Layout:
    """The size and the number format of an instance's pixels."""

    frames: int
    rows: int
    columns: int
    bits_allocated: int
    bits_stored: int
    signed: bool

    @classmethod
    def of(cls, header: Header) -> Self:
        """Read the layout from a header."""
        bits = int(header.positive("BitsAllocated") or 0)
        return cls(
            frames=int(header.positive("NumberOfFrames") or 1),
            rows=int(header.positive("Rows") or 0),
            columns=int(header.positive("Columns") or 0),
            bits_allocated=bits,
            bits_stored=min(int(header.positive("BitsStored") or bits), bits),
            signed=header.number("PixelRepresentation") == 1,
        )

    @property
    def frame_bytes(self) -> int:
        return self.rows * self.columns * self.bits_allocated // 8

    def holds(self, span: Span, syntax: str) -> bool:
        """Tell whether pixel data of that length is what Rows, Columns and BitsAllocated describe."""
        if syntax not in uid.UncompressedTransferSyntaxes:
            return span.length == UNDEFINED_LENGTH
        # Some writers pad the pixels. A spare row or column means instead that the matrix is misstated.
        spare = span.length - self.frames * self.frame_bytes
        row, column = (count * self.bits_allocated // 8 for count in (self.columns, self.rows))
        return spare in (0, 1) or (0 < spare < row + column and spare % row != 0 and spare % column != 0)


def decode(
    body: Body, span: Span, layout: Layout, codec: Codec, wanted: Sequence[int] | None = None
) -> Iterator[np.ndarray]:
    """Yield the stored values of each frame in turn, or of those whose indices `wanted` lists in rising order."""
    indices = range(layout.frames) if wanted is None else wanted
    if body.syntax in uid.UncompressedTransferSyntaxes:
        order, size = ">" if body.syntax == uid.ExplicitVRBigEndian else "<", layout.frame_bytes
        for data in body.ranges([span.offset + index * size for index in indices], size):
            yield _values(data, span, layout, order)
        return
    description = {
        "number_of_frames": 1,
        "rows": layout.rows,
        "columns": layout.columns,
        "bits_allocated": layout.bits_allocated,
        "bits_stored": layout.bits_stored,
        "pixel_representation": int(layout.signed),
        "pixel_keyword": span.keyword,
        "samples_per_pixel": 1,
        "photometric_interpretation": "MONOCHROME2",
    }
    unwanted = set(range(layout.frames)).difference(indices)
    frames = generate_frames(body.read(span.offset, span.length), number_of_frames=layout.frames)
    for index, frame in enumerate(frames):
        if index not in unwanted:
            yield _values(codec.decompress(frame, body.syntax, description), span, layout, "<")


def _values(data: bytes, span: Span, layout: Layout, order: str) -> np.ndarray:
    kind = "f" if span.keyword != "PixelData" else "i" if layout.signed else "u"
    stored = np.ndarray((layout.rows, layout.columns), f"{order}{kind}{layout.bits_allocated // 8}", data)
    if kind != "f" and (unused := layout.bits_allocated - layout.bits_stored):
        return (stored << unused) >> unused  # the bits above BitsStored may hold anything: PS3.5 8.1.1
    return stored
