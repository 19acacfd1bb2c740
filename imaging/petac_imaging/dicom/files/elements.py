"""Splitting bytes into elements and items (PS3.5 section 7), in bounded time and memory.

pydicom builds every item of a sequence at once, so a deflated file of 72 kB could cost it gigabytes. Here a sequence
stays bytes until its items are asked for. tests/imaging/dicom/test_header.py holds the outcome to pydicom's.
"""

import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from petac_imaging.limits import MAX_ENTRIES, MAX_NESTING, MAX_PARSING_STEPS
from petac_imaging.refusal import Refusal

UNDEFINED_LENGTH = 0xFFFFFFFF
_ITEM, _ITEM_END, _SEQUENCE_END = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD
_REMEMBERED_BYTES = 2**17
_VRS = {bytes((first, second)): chr(first) + chr(second) for first in range(65, 91) for second in range(65, 91)}
_LONG_VRS = {vr.value for vr in EXPLICIT_VR_LENGTH_32}
# By `little_endian`: the start of an implicit element, of an explicit one, and a long length.
_LAYOUTS = {
    little: tuple(struct.Struct(order + layout).unpack_from for layout in ("HHL", "HH2sH", "L"))
    for little, order in ((True, "<"), (False, ">"))
}


class Element(NamedTuple):
    """A data element, with its value as it is encoded."""

    tag: int
    vr: str | None  # None in implicit VR
    value: bytes
    little_endian: bool
    undefined_length: bool = False


@dataclass(frozen=True, slots=True)
class Stop:
    """The first element that was not read."""

    tag: int
    value_offset: int
    length: int


class Parser:
    """Splits the elements of one file. Past a limit, it raises a Refusal."""

    def __init__(self) -> None:
        self._steps = 0

    def spend(self, steps: int) -> None:
        """Count work on this file's header, in steps that each cost about as much as passing one element."""
        self._steps += steps
        if self._steps > MAX_PARSING_STEPS:
            raise _too_large("more in its sequences than can be read in seconds")

    def start(self, data: bytes, place: int, implicit: bool, little_endian: bool) -> tuple[int, str | None, int, int]:
        """Return the tag, the VR, the length and the offset of the value, for the element or item at `place`."""
        self.spend(1)
        without_vr, with_vr, long_length = _LAYOUTS[little_endian]
        if not implicit:
            group, number, code, length = with_vr(data, place)
            if group != 0xFFFE and (vr := _VRS.get(code)):  # some writers slip an implicit element in
                if vr in _LONG_VRS:
                    return group << 16 | number, vr, long_length(data, place + 8)[0], place + 12
                return group << 16 | number, vr, length, place + 8
        group, number, length = without_vr(data, place)
        return group << 16 | number, None, length, place + 8

    def element(self, data: bytes, place: int, implicit: bool, little_endian: bool) -> tuple[Element, int]:
        """Return the element at `place`, and where it ends. Raises struct.error if the data ends first."""
        tag, vr, length, begin = self.start(data, place, implicit, little_endian)
        if length == UNDEFINED_LENGTH:
            end = self._sequence_end(data, begin, implicit, little_endian or vr == "UN", depth=1)
            return Element(tag, vr, data[begin : end - 8], little_endian, undefined_length=True), end
        if begin + length > len(data):
            raise struct.error("The value is cut short.")
        return Element(tag, vr, data[begin : begin + length], little_endian), begin + length

    def items(self, sequence: Element) -> Iterator[list[Element]]:
        """Yield the elements of each item in turn. Damage ends an item, or the sequence."""
        data, implicit = sequence.value, sequence.vr is None
        little_endian = sequence.little_endian or sequence.vr == "UN"  # PS3.5 6.2.2
        self.spend(len(data) // 256)  # for copying and searching its values
        spans: list[tuple[int, int]] = []
        place = 0
        with suppress(struct.error):
            while place < len(data):
                tag, _, length, begin = self.start(data, place, True, little_endian)
                if tag == _SEQUENCE_END:
                    break
                undefined = length == UNDEFINED_LENGTH
                place = self._item_end(data, begin, implicit, little_endian, depth=1) if undefined else begin + length
                spans.append((begin, min(place, len(data))))
                _check_count(len(spans))
        for place, end in spans:
            elements, implicit_item = [], implicit or _looks_implicit(data, place)
            with suppress(struct.error):
                while place < end:
                    element, place = self.element(data, place, implicit_item, little_endian)
                    if element.tag == _ITEM_END:
                        break
                    elements.append(element)
                    _check_count(len(elements))
            yield elements

    def _sequence_end(self, data: bytes, place: int, implicit: bool, little_endian: bool, depth: int) -> int:
        """Return the end of the delimiter that closes a value of undefined length."""
        if depth > MAX_NESTING:
            raise _too_large(f"sequences nested deeper than the limit of {MAX_NESTING}")
        count = 0
        while True:
            tag, _, length, begin = self.start(data, place, True, little_endian)
            if tag == _SEQUENCE_END:
                return begin
            if tag != _ITEM:  # a private value of plain bytes
                delimiter = b"\xfe\xff\xdd\xe0" if little_endian else b"\xff\xfe\xe0\xdd"
                if (place := data.find(delimiter, place)) < 0:
                    raise struct.error("The value is cut short.")
            elif length == UNDEFINED_LENGTH:
                place = self._item_end(data, begin, implicit, little_endian, depth)
            else:
                place = begin + length
            _check_count(count := count + 1)

    def _item_end(self, data: bytes, place: int, implicit: bool, little_endian: bool, depth: int) -> int:
        """Return the end of the delimiter that closes an item of undefined length, or else the end of the data."""
        count, implicit = 0, implicit or _looks_implicit(data, place)
        while place < len(data):
            tag, vr, length, place = self.start(data, place, implicit, little_endian)
            if tag == _ITEM_END:
                break
            if length == UNDEFINED_LENGTH:
                place = self._sequence_end(data, place, implicit, little_endian or vr == "UN", depth + 1)
            else:
                place += length
            _check_count(count := count + 1)
        return place


class Split(NamedTuple):
    """The elements of a data set, as far as they could be read."""

    elements: list[Element]
    end: int
    stop: Stop | None  # None where damage, a limit or the end of the data came first
    refusal: Refusal | None  # of the limit


class Splitter:
    """Splits data sets as far as the first tag for which `until` holds. Any thread may use it.

    Nine in ten of a slice's elements are those of the slice before, byte for byte, so it remembers the last file's.
    """

    def __init__(self, until: Callable[[int], bool]) -> None:
        self._until = until
        # For each encoding: by an element's first eight bytes, all its bytes and the element.
        self._last: dict[tuple[bool, bool], dict[bytes, tuple[bytes, Element]]] = {}

    def __call__(self, data: bytes, place: int, little_endian: bool) -> Split:
        """Return the elements from `place` on."""
        implicit, parser, stop, refusal = _looks_implicit(data, place), Parser(), None, None
        last, these = self._last.get((implicit, little_endian), {}), {}
        elements: list[Element] = []
        try:
            while True:
                known = last.get(first_bytes := data[place : place + 8])
                if not (known and data.startswith(known[0], place)):
                    tag, _, length, begin = parser.start(data, place, implicit, little_endian)
                    if self._until(tag):
                        stop = Stop(tag, begin, length)
                        break
                    element, end = parser.element(data, place, implicit, little_endian)
                    known = data[place : min(end, place + _REMEMBERED_BYTES)], element
                    place = end
                else:
                    place += len(known[0])
                these[first_bytes] = known
                elements.append(known[1])
                _check_count(len(elements))
        except struct.error:
            pass
        except Refusal as too_large:
            refusal = too_large.with_traceback(None)
        if stop and place < _REMEMBERED_BYTES:
            self._last[implicit, little_endian] = these
        return Split(elements, place, stop, refusal)


def _looks_implicit(data: bytes, place: int) -> bool:
    """Tell the VR encoding from a data set's first element, since some writers name one and use the other."""
    return data[place + 4 : place + 6] not in _VRS


def _check_count(count: int) -> None:
    if count > MAX_ENTRIES:
        raise _too_large(f"more than the limit of {MAX_ENTRIES:,} items in a sequence, or elements in an item")


def _too_large(excess: str) -> Refusal:
    return Refusal("too_large", f"A file's header has {excess}. Export the series as one file a slice.")
