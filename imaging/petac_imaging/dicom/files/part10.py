"""Parsing one file as far as its pixel data, and noting where that lies, so that it need not be parsed again."""

import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO

from pydicom import uid

from petac_imaging.dicom.files.elements import UNDEFINED_LENGTH, Splitter
from petac_imaging.dicom.files.header import Header
from petac_imaging.dicom.files.walk import File
from petac_imaging.limits import MAX_HEADER_BYTES
from petac_imaging.refusal import Refusal

TRANSFER_SYNTAXES = (
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.RLELossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEGLSLossless,
    uid.JPEGLSNearLossless,
    uid.JPEG2000Lossless,
    uid.JPEG2000,
)
_PIXEL_KEYWORDS = {0x7FE00008: "FloatPixelData", 0x7FE00009: "DoubleFloatPixelData", 0x7FE00010: "PixelData"}
_USUAL_HEADER_BYTES = 2**15
_CHUNK_BYTES = 2**20
_split_meta = Splitter(until=lambda tag: tag >> 16 != 2)
_split_data_set = Splitter(until=_PIXEL_KEYWORDS.__contains__)


@dataclass(frozen=True, slots=True)
class Span:
    """Where the value of the pixel data lies, counted from the start of the (inflated) data set."""

    keyword: str
    offset: int
    length: int


@dataclass(frozen=True, slots=True)
class Body:
    """A file's data set: what follows the preamble and the file meta information."""

    file: File
    start: int
    syntax: str

    def chunks(self, offset: int, length: int) -> Iterator[bytes]:
        """Yield as much of a range of the data set as the file holds."""
        with self.file.open() as stream:
            if self.syntax == uid.DeflatedExplicitVRLittleEndian:
                stream.seek(self.start)
                yield from _inflated(stream, offset, offset + length)
            else:
                stream.seek(self.start + offset)
                yield stream.read(max(min(length, self.file.size - self.start - offset), 0))

    def read(self, offset: int, length: int) -> bytes:
        """Return as much of a range of the data set as the file holds."""
        return b"".join(self.chunks(offset, length))

    def ranges(self, offsets: Sequence[int], length: int) -> Iterator[bytes]:
        """Yield `length` bytes from each of some rising offsets, in one pass through the file, or raise EOFError."""
        if self.syntax == uid.DeflatedExplicitVRLittleEndian:
            pieces = _cut(self.chunks(offsets[0], offsets[-1] + length - offsets[0]), offsets, length)
        else:
            pieces = self._sought(offsets, length)
        for piece in pieces:
            if len(piece) < length:
                raise EOFError
            yield piece

    def _sought(self, offsets: Sequence[int], length: int) -> Iterator[bytes]:
        with self.file.open() as stream:
            for offset in offsets:
                stream.seek(self.start + offset)
                yield stream.read(length)


@dataclass(frozen=True)
class Parsed:
    """A file's headers, and the place of its pixel data."""

    meta: Header
    header: Header  # as much as could be read
    body: Body
    pixels: Span | None
    too_large: Refusal | None  # where a limit ended the reading


def parse(file: File) -> Parsed:
    """Read a file as far as its pixel data. What comes before any damage is kept, since it names the series."""
    with file.open() as stream:
        head = stream.read(_USUAL_HEADER_BYTES)
    meta, start = _file_meta(head)
    body = Body(file, start, meta.text("TransferSyntaxUID") or uid.ImplicitVRLittleEndian)
    deflated = body.syntax == uid.DeflatedExplicitVRLittleEndian
    data = body.read(0, _USUAL_HEADER_BYTES) if deflated else head[start:]
    little_endian, wanted = body.syntax != uid.ExplicitVRBigEndian, _USUAL_HEADER_BYTES
    split = _split_data_set(data, 0, little_endian)
    while not (split.stop or split.refusal) and len(data) >= wanted - start and wanted < MAX_HEADER_BYTES:
        wanted *= 32
        data = body.read(0, wanted)
        split = _split_data_set(data, 0, little_endian)
    pixels = Span(_PIXEL_KEYWORDS[stop.tag], stop.value_offset, stop.length) if (stop := split.stop) else None
    return Parsed(meta, Header(split.elements), body, pixels, split.refusal)


def stored_length(body: Body, pixels: Span, at_most: int) -> int | None:
    """Return the length of the pixel data, or None if the file ends before it does or it exceeds `at_most`."""
    if pixels.length == UNDEFINED_LENGTH:
        return _fragments_length(body, pixels.offset, at_most)
    if pixels.length > at_most:
        return None
    if body.syntax == uid.DeflatedExplicitVRLittleEndian:
        present = sum(map(len, body.chunks(pixels.offset, pixels.length)))
    else:
        present = body.file.size - body.start - pixels.offset
    return pixels.length if present >= pixels.length else None


def _file_meta(head: bytes) -> tuple[Header, int]:
    """Return the file meta information and its end. Some archives store a data set without it, or a preamble."""
    start = 132 if head[128:132] == b"DICM" else 0
    if not start and not (head[:2] in (b"\2\0", b"\x08\0") and head[3:4] == b"\0" and head[2] <= 0x18):
        raise Refusal("not_dicom", "The file is not DICOM. Send DICOM files, or a zip of them.")
    elements, end, *_ = _split_meta(head, start, little_endian=True)
    return Header(elements), end


def _fragments_length(body: Body, offset: int, at_most: int) -> int | None:
    length = 0
    with body.file.open() as stream:
        stream.seek(body.start + offset)
        while length <= at_most and len(item := stream.read(8)) == 8:
            group, element, item_length = struct.unpack("<HHL", item)
            if (group, element) != (0xFFFE, 0xE000):
                return length if (group, element) == (0xFFFE, 0xE0DD) else None
            length += 8 + item_length
            stream.seek(item_length, 1)
    return None


def _cut(chunks: Iterator[bytes], offsets: Sequence[int], length: int) -> Iterator[bytes]:
    """Yield the ranges of a stream that begins at the first offset, and keep nothing of what lies between them."""
    held, start = bytearray(), offsets[0]
    for offset in offsets:
        while True:
            passed = min(offset - start, len(held))
            del held[:passed]
            start += passed
            if len(held) >= length or (chunk := next(chunks, None)) is None:
                break
            held += chunk
        yield bytes(held[:length])


def _inflated(stream: IO[bytes], start: int, end: int) -> Iterator[bytes]:
    """Inflate a range piece by piece. pydicom would inflate the whole file, which may be a thousand times its size."""
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    position = 0
    while position < end and not inflater.eof:
        packed = inflater.unconsumed_tail or stream.read(_CHUNK_BYTES)
        chunk = inflater.decompress(packed, min(_CHUNK_BYTES, end - position))
        if not packed and not chunk:
            return
        yield chunk[max(start - position, 0) :]
        position += len(chunk)
