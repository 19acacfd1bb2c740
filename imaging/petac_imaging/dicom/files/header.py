"""A forgiving view of a DICOM header.

Values are taken from pydicom's raw elements. That is several times faster than its conversion, it takes what breaks the
rules of a VR (a wrong VR, a decimal comma, too many characters), and it raises no warning that quotes a patient's data.
"""

import math
import re
import struct
from collections.abc import Iterable, Sequence
from datetime import date, datetime, timedelta
from functools import cache

from pydicom.charset import convert_encodings, decode_bytes
from pydicom.datadict import dictionary_has_tag, dictionary_VR, tag_for_keyword
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.tag import Tag
from pydicom.valuerep import TEXT_VR_DELIMS
from pydicom.values import convert_SQ

Key = str | int
"""A keyword, or the tag of a private element."""

# What pydicom raises on bytes that are not the data set they claim to be.
PARSE_ERRORS = (
    EOFError,
    OSError,
    ValueError,
    LookupError,
    TypeError,
    struct.error,
    RecursionError,
    NotImplementedError,
)
_BINARY = {"US": "H", "SS": "h", "UL": "L", "SL": "l", "FL": "f", "FD": "d"}
_TIME = re.compile(r"([01]\d|2[0-3]):?([0-5]\d)(?::?([0-6]\d(?:\.\d*)?))?")  # an hour alone is too coarse
_DATE_TIME = re.compile(r"(\d{8})([\d.]+)([+-]\d{4})?")


class Header:
    """An absent, empty or unreadable element reads as "", None or no items."""

    def __init__(self, elements: Iterable[RawDataElement | DataElement] = (), character_set: Sequence[str] = ()):
        self.elements = {int(element.tag): element for element in elements}
        self._character_set = character_set
        self._character_set = self.texts("SpecificCharacterSet") or character_set

    def __bool__(self) -> bool:
        return bool(self.elements)

    def overlaid(self, others: Iterable["Header"]) -> "Header":
        merged = Header(character_set=self._character_set)
        for header in (self, *others):
            merged.elements.update(header.elements)
        return merged

    def only(self, key: Key) -> "Header":
        return Header([self.elements[_tag(key)]] if _tag(key) in self.elements else [])

    def text(self, key: Key) -> str:
        value = self._bytes(key)
        if value.isascii() and b"\x1b" not in value:
            return value.decode().strip(" \0")
        if any(self._character_set) and list(self._character_set) not in (["ISO_IR 6"], ["ISO_IR 192"]):
            return decode_bytes(value, convert_encodings(list(self._character_set)), TEXT_VR_DELIMS).strip(" \0")
        try:  # anonymisers drop or overwrite the declaration; Latin-1 text is next to never valid UTF-8
            return value.decode().strip(" \0")
        except UnicodeDecodeError:
            return value.decode("latin-1").strip(" \0")

    def texts(self, key: Key) -> list[str]:
        text = self.text(key)
        return [part.strip() for part in text.split("\\")] if text else []

    def numbers(self, key: Key) -> tuple[float, ...]:
        element, value = self.elements.get(_tag(key)), self._bytes(key)
        if not isinstance(element, RawDataElement) or not value:
            return ()
        try:
            if code := _BINARY.get(_vr(element)):
                order = "<" if element.is_little_endian else ">"
                numbers = [float(number) for (number,) in struct.iter_unpack(order + code, value)]
            else:
                numbers = [float(part) for part in value.strip(b" \0").replace(b",", b".").split(b"\\")]
        except (ValueError, struct.error):
            return ()
        return tuple(numbers) if all(map(math.isfinite, numbers)) else ()

    def number(self, key: Key) -> float | None:
        return next(iter(self.numbers(key)), None)

    def positive(self, key: Key) -> float | None:
        """Scanners write 0 for "not known"."""
        number = self.number(key)
        return number if number is not None and number > 0 else None

    def items(self, key: Key) -> list["Header"]:
        element = self.elements.get(_tag(key))
        if isinstance(element, DataElement):  # a sequence of undefined length, which pydicom parses as it goes
            datasets = element.value
        elif element is not None and _vr(element) == "SQ":
            unknown = element.VR == "UN"  # always implicit VR little endian: PS3.5 6.2.2
            try:
                datasets = convert_SQ(
                    element.value or b"", element.is_implicit_VR or unknown, element.is_little_endian or unknown
                )
            except PARSE_ERRORS:
                return []
        else:
            return []
        return [Header(dataset.values(), self._character_set) for dataset in datasets]

    def item(self, key: Key) -> "Header":
        return next(iter(self.items(key)), Header())

    def private(self, group: int, creator: str, offset: int, vendor: str) -> int:
        """The tag of a private element, or 0. Where an anonymiser dropped its creator, the usual block counts."""
        for block in range(0x10, 0x20):
            if self.text(group << 16 | block).casefold() == creator.casefold():
                return group << 16 | block << 8 | offset
        if not self.text(group << 16 | 0x10) and self.made_by(vendor):
            return group << 16 | 0x1000 | offset
        return 0

    def made_by(self, vendor: str) -> bool:
        return self.text("Manufacturer").upper().startswith(vendor)

    def date(self, key: Key) -> datetime | None:
        return _midnight(self.text(key))

    def time(self, key: Key) -> timedelta | None:
        return time_of_day(self.text(key))

    def date_time(self, key: Key) -> datetime | None:
        """In the time zone of the header's other times."""
        match = _DATE_TIME.fullmatch(self.text(key))
        if not match or (day := _midnight(match[1])) is None or (time := time_of_day(match[2])) is None:
            return None
        zone = self.text("TimezoneOffsetFromUTC")
        if match[3] and re.fullmatch(r"[+-]\d{4}", zone):
            time += _utc_offset(zone) - _utc_offset(match[3])
        return day + time

    def _bytes(self, key: Key) -> bytes:
        element = self.elements.get(_tag(key))
        return element.value if element is not None and isinstance(element.value, bytes) else b""


def named(key: Key) -> str:
    """An element as messages name it: `PatientWeight (0010,1030)`."""
    return f"{key} {Tag(key)}" if isinstance(key, str) else f"private element {Tag(key)}"


def time_of_day(text: str) -> timedelta | None:
    match = _TIME.fullmatch(text)
    return timedelta(hours=int(match[1]), minutes=int(match[2]), seconds=float(match[3] or 0)) if match else None


def _midnight(text: str) -> datetime | None:
    try:
        day = date.fromisoformat(text.replace(".", "").replace("-", "")[:8])
    except ValueError:
        return None
    # Anonymisers write 00010101 and 99991231, next to which date arithmetic overflows.
    return datetime(day.year, day.month, day.day) if 1000 < day.year < 9000 else None


def _utc_offset(text: str) -> timedelta:
    return timedelta(hours=int(text[:3]), minutes=int(text[0] + text[3:]))


@cache
def _tag(key: Key) -> int:
    if isinstance(key, int):
        return key or -1
    if (tag := tag_for_keyword(key)) is None:
        raise AttributeError(f"{key} is not a DICOM keyword.")
    return tag


def _vr(element: RawDataElement) -> str:
    if element.VR not in (None, "UN"):
        return str(element.VR)
    return dictionary_VR(element.tag)[:2] if dictionary_has_tag(element.tag) else "UN"
