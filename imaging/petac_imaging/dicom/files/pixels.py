"""Decoding an instance's stored values."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydicom import uid
from pydicom.encaps import generate_frames

from petac_imaging.dicom.files.codec import Codec
from petac_imaging.dicom.files.elements import UNDEFINED_LENGTH
from petac_imaging.dicom.files.header import Header
from petac_imaging.dicom.files.part10 import Body, Span


@dataclass(frozen=True, slots=True)
class Layout:
    frames: int
    rows: int
    columns: int
    bits_allocated: int
    bits_stored: int
    signed: bool

    @classmethod
    def of(cls, header: Header) -> Self:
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


def decode(body: Body, span: Span, layout: Layout, codec: Codec) -> Iterator[np.ndarray]:
    """Each frame in turn."""
    data = body.read(span.offset, span.length)
    if body.syntax in uid.UncompressedTransferSyntaxes:
        yield from _values(data, layout.frames, span, layout, ">" if body.syntax == uid.ExplicitVRBigEndian else "<")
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
    for frame in generate_frames(data, number_of_frames=layout.frames):
        yield _values(codec.decompress(frame, body.syntax, description), 1, span, layout, "<")[0]


def _values(data: bytes, frames: int, span: Span, layout: Layout, order: str) -> np.ndarray:
    kind = "f" if span.keyword != "PixelData" else "i" if layout.signed else "u"
    stored = np.ndarray((frames, layout.rows, layout.columns), f"{order}{kind}{layout.bits_allocated // 8}", data)
    if kind != "f" and (unused := layout.bits_allocated - layout.bits_stored):
        return (stored << unused) >> unused  # the bits above BitsStored may hold anything: PS3.5 8.1.1
    return stored
