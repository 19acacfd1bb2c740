"""Decoding an instance's stored values."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydicom import uid
from pydicom.pixels import get_decoder

from petac_imaging.dicom.files.header import Header
from petac_imaging.dicom.files.part10 import UNDEFINED_LENGTH, Body, Span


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
        """Whether pixel data of that length is what Rows, Columns and BitsAllocated describe."""
        if syntax not in uid.UncompressedTransferSyntaxes:
            return span.length == UNDEFINED_LENGTH
        return 0 <= span.length - self.frames * self.frame_bytes <= 1


def decode(body: Body, span: Span, layout: Layout) -> Iterator[np.ndarray]:
    """Each frame in turn. Raises ValueError or RuntimeError where the pixel data is damaged."""
    data = body.read(span.offset, span.length)
    if body.syntax in uid.UncompressedTransferSyntaxes:
        return iter(_native(data, span, layout, body.syntax))
    frames = get_decoder(body.syntax).iter_array(
        data,
        raw=True,
        pixel_keyword=span.keyword,
        number_of_frames=layout.frames,
        rows=layout.rows,
        columns=layout.columns,
        bits_allocated=layout.bits_allocated,
        bits_stored=layout.bits_stored,
        pixel_representation=int(layout.signed),
        samples_per_pixel=1,
        photometric_interpretation="MONOCHROME2",
    )
    return (frame for frame, _ in frames)


def _native(data: bytes, span: Span, layout: Layout, syntax: str) -> np.ndarray:
    order = ">" if syntax == uid.ExplicitVRBigEndian else "<"
    kind = "f" if span.keyword != "PixelData" else "i" if layout.signed else "u"
    shape = (layout.frames, layout.rows, layout.columns)
    stored = np.ndarray(shape, f"{order}{kind}{layout.bits_allocated // 8}", data)
    if kind != "f" and (unused := layout.bits_allocated - layout.bits_stored):
        return (stored << unused) >> unused  # the bits above BitsStored may hold anything: PS3.5 8.1.1
    return stored
