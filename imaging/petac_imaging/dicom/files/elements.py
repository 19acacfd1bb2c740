"""Splitting bytes into elements with pydicom, but for those that the last file had too, byte for byte.

Nine in ten of a slice's elements are those of the slice before.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO

from pydicom.dataelem import DataElement, RawDataElement
from pydicom.filereader import data_element_generator

from petac_imaging.dicom.files.header import PARSE_ERRORS

UNDEFINED_LENGTH = 0xFFFFFFFF
_REMEMBERED_BYTES = 2**17
Element = RawDataElement | DataElement


@dataclass(frozen=True, slots=True)
class Stop:
    """The first element that was not read."""

    tag: int
    value_offset: int
    length: int


class Splitter:
    """Reads as far as the first tag for which `until` holds. Any thread may use it."""

    def __init__(self, until: Callable[[int], bool]) -> None:
        self._until = until
        # For each encoding: by an element's first eight bytes, all its bytes and the element.
        self._last: dict[tuple[bool, bool], dict[bytes, tuple[bytes, Element]]] = {}

    def __call__(self, data: bytes, place: int, little_endian: bool) -> tuple[list[Element], int, Stop | None]:
        """The elements from `place` on, and where they end. Damage ends them, with no `Stop`."""
        # From the first element, since some writers name one VR encoding and use the other.
        implicit = not (data[place + 4 : place + 6].isalpha() and data[place + 4 : place + 6].isupper())
        stream, stops = BytesIO(data), []

        def stop_when(tag: int, vr: str | None, length: int) -> bool:
            if self._until(int(tag)):
                stops.append(Stop(int(tag), stream.tell(), length))
            return bool(stops)

        parser = data_element_generator(stream, implicit, little_endian, stop_when)
        last, these, elements = self._last.get((implicit, little_endian), {}), {}, []
        with suppress(StopIteration, *PARSE_ERRORS):
            while True:
                known = last.get(start := data[place : place + 8])
                if not (known and data.startswith(known[0], place)):
                    stream.seek(place)
                    if _cut_short(element := next(parser)):
                        break
                    known = data[place : stream.tell()], element
                these[start] = known
                elements.append(known[1])
                place += len(known[0])
        # Of a damaged file, the last sequence may lack its end, and so look like the start of a sound one.
        if stops and place <= _REMEMBERED_BYTES:
            self._last[implicit, little_endian] = these
        return elements, place, next(iter(stops), None)


def _cut_short(element: Element) -> bool:
    return isinstance(element, RawDataElement) and len(element.value or b"") < element.length != UNDEFINED_LENGTH
