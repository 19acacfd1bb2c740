"""Decompressing frames in a child process, because the codecs crash or hang on some damaged data."""

import faulthandler
import os
import pickle
import struct
import subprocess
import sys
from contextlib import suppress
from typing import Any, Self

from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import get_decoder

_FRAME_TIMEOUT_S = 30
_READY = b"+"
_END_OF_IMAGE = b"\xff\xd9"
_JPEG_2000_START = b"\xff\x4f\xff\x51"
_START_OF_FRAME = (0xFFC3, 0xFFF7)  # JPEG Lossless, JPEG-LS


class Codec:
    """A context manager. The child starts with the first frame, so uncompressed series never pay for it."""

    _child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._child:
            self._child.kill()
            with suppress(BrokenPipeError):
                self._child.__exit__(None, None, None)

    def decompress(self, frame: bytes, syntax: str, description: dict[str, Any]) -> bytes:
        """Little-endian values. `description` is pydicom's of one frame. Damage raises ValueError or OSError."""
        rows, columns = description["rows"], description["columns"]
        if syntax != uid.RLELossless and (
            _END_OF_IMAGE not in frame.rstrip(b"\0")[-8:] or _size(frame) != (rows, columns)
        ):
            raise ValueError("The compressed frame is cut short, or not of the size in the header.")
        child = self._child = self._child or _start()
        assert child.stdin and child.stdout
        pickle.dump((frame, str(syntax), description), child.stdin)
        child.stdin.flush()
        length = rows * columns * description["bits_allocated"] // 8
        if len(values := child.stdout.read(length)) < length:
            raise ValueError("The codec could not decode the frame.")
        return values


class NoCodec(Exception):
    """The installation is at fault, not the scan."""


def _start() -> subprocess.Popen[bytes]:
    # -P: nothing in the working directory, which may be the scan's, is imported.
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert child.stdout
    if child.stdout.read(1) != _READY:
        raise NoCodec(f"The process for DICOM codecs ended at its start, with status {child.wait()}.")
    return child


def serve() -> None:
    """The child. It ends at the first frame that fails, or when its parent closes the pipe."""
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
    """The rows and columns that a codestream declares, for which a codec would allocate without asking."""
    if (start := frame.find(_JPEG_2000_START, 0, 1024)) >= 0:
        right, bottom, left, top = struct.unpack_from(">4L", frame, start + 8)
        return bottom - top, right - left
    place = 2
    while (segment := struct.unpack_from(">HHxHH", frame, place))[0] not in _START_OF_FRAME:
        place += 1 if segment[0] == 0xFFFF else 2 + segment[1]  # a marker may follow fill bytes
    return segment[2], segment[3]
