"""A forgiving view of a DICOM header.

Values are converted from their bytes when they are asked for. That is several times faster than pydicom's conversion,
it takes what breaks the rules of a VR (a wrong VR, a decimal comma, too many characters), and it raises no warning that
quotes a patient's data.
"""

import math
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, timedelta
from functools import cache, lru_cache
from itertools import islice

from pydicom.charset import convert_encodings, decode_bytes
from pydicom.datadict import dictionary_has_tag, dictionary_VR, tag_for_keyword
from pydicom.tag import Tag
from pydicom.valuerep import TEXT_VR_DELIMS

from petac_imaging.dicom.files.elements import Element, Parser

Key = str | int
"""A keyword, or the tag of a private element."""

# What pydicom raises on bytes that are not the data set or the pixels that they claim to be.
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
# An enhanced image's shared values are read once for each frame, so their cost is bounded. No real one comes near.
_LONGEST_TEXT, _LONGEST_NUMBERS, _FEW_ITEMS = 10_240, 1024, 32
_BINARY = {"US": "H", "SS": "h", "UL": "L", "SL": "l", "FL": "f", "FD": "d"}
_TIME = re.compile(r"([01]\d|2[0-3]):?([0-5]\d)(?::?([0-6]\d(?:\.\d*)?))?")  # an hour alone is too coarse
_DATE_TIME = re.compile(r"(\d{8})([\d.]+)([+-]\d{4})?")


class Header:
    """The elements of a data set or an item. One that is absent, empty or unreadable reads as "", None or no items."""

    def __init__(self, elements: Iterable[Element] = (), parent: "Header | None" = None):
        self.elements = {element.tag: element for element in elements}
        self._parser: Parser = parent._parser if parent is not None else Parser()  # one for a file, to bound its cost
        self._character_set: Sequence[str] = parent._character_set if parent is not None else ()
        self._character_set = self.texts("SpecificCharacterSet") or self._character_set

    def __bool__(self) -> bool:
        return bool(self.elements)

    def overlaid(self, others: Iterable["Header"]) -> "Header":
        """Return this header with the elements of others added, a later one replacing an earlier."""
        merged = Header(parent=self)
        for header in (self, *others):
            merged.elements.update(header.elements)
        return merged

    def only(self, key: Key) -> "Header":
        """Return a header that holds just this element."""
        return Header([self.elements[_tag(key)]] if _tag(key) in self.elements else [])

    def text(self, key: Key) -> str:
        """Return a value as text, without padding."""
        value = self._bytes(key)[:_LONGEST_TEXT]
        if value.isascii() and b"\x1b" not in value:
            return value.decode().strip(" \0")
        self._parser.spend(len(value))
        if any(self._character_set) and list(self._character_set) not in (["ISO_IR 6"], ["ISO_IR 192"]):
            return decode_bytes(value, convert_encodings(list(self._character_set)), TEXT_VR_DELIMS).strip(" \0")
        try:  # anonymisers drop or overwrite the declaration; Latin-1 text is next to never valid UTF-8
            return value.decode().strip(" \0")
        except UnicodeDecodeError:
            return value.decode("latin-1").strip(" \0")

    def texts(self, key: Key) -> list[str]:
        """Return each of the texts of a multi-valued element."""
        text = self.text(key)
        return [part.strip() for part in text.split("\\")] if text else []

    def numbers(self, key: Key) -> tuple[float, ...]:
        """Return the numbers of an element, or none if any is unreadable or not finite."""
        element, value = self.elements.get(_tag(key)), self._bytes(key)
        if element is None or not 0 < len(value) <= _LONGEST_NUMBERS:
            return ()
        try:
            if code := _BINARY.get(_vr(element)):
                order = "<" if element.little_endian else ">"
                numbers = [float(number) for (number,) in struct.iter_unpack(order + code, value)]
            else:
                numbers = [float(part) for part in value.strip(b" \0").replace(b",", b".").split(b"\\")]
        except (ValueError, struct.error):
            return ()
        return tuple(numbers) if all(map(math.isfinite, numbers)) else ()

    def number(self, key: Key) -> float | None:
        """Return the first number of an element."""
        return next(iter(self.numbers(key)), None)

    def positive(self, key: Key) -> float | None:
        """Return the first number if it is above 0. Scanners write 0 for "not known"."""
        number = self.number(key)
        return number if number is not None and number > 0 else None

    def all_items(self, key: Key) -> Iterator["Header"]:
        """Yield every item of a sequence. Each is split only when its turn comes."""
        element = self.elements.get(_tag(key))
        if element is not None and (_vr(element) == "SQ" or (_vr(element) == "UN" and element.undefined_length)):
            yield from (Header(elements, self) for elements in self._parser.items(element))

    def items(self, key: Key) -> list["Header"]:
        """Return the items of a sequence that has only a few in any real file."""
        return list(islice(self.all_items(key), _FEW_ITEMS))

    def item(self, key: Key) -> "Header":
        """Return the first item of a sequence, or an empty header."""
        return next(self.all_items(key), None) or Header()

    def private(self, group: int, creator: str, offset: int, vendor: str) -> int:
        """Return the tag of a private element, or 0. If its creator was removed, the usual block counts."""
        for block in range(0x10, 0x20):
            if self.text(group << 16 | block).casefold() == creator.casefold():
                return group << 16 | block << 8 | offset
        if not self.text(group << 16 | 0x10) and self.made_by(vendor):
            return group << 16 | 0x1000 | offset
        return 0

    def made_by(self, vendor: str) -> bool:
        """Tell whether Manufacturer begins with a name, given in capitals."""
        return self.text("Manufacturer").upper().startswith(vendor)

    def date(self, key: Key) -> datetime | None:
        """Return the midnight that begins the day of a DA or DT element."""
        return _midnight(self.text(key))

    def time(self, key: Key) -> timedelta | None:
        """Return the time of day of a TM element."""
        return time_of_day(self.text(key))

    def date_time(self, key: Key) -> datetime | None:
        """Return a DT element as a moment in the time zone of the header's other times."""
        match = _DATE_TIME.fullmatch(self.text(key))
        if not match or (day := _midnight(match[1])) is None or (time := time_of_day(match[2])) is None:
            return None
        zone = self.text("TimezoneOffsetFromUTC")
        if match[3] and re.fullmatch(r"[+-]\d{4}", zone):
            time += _utc_offset(zone) - _utc_offset(match[3])
        return day + time

    def _bytes(self, key: Key) -> bytes:
        element = self.elements.get(_tag(key))
        return b"" if element is None else element.value


def named(key: Key) -> str:
    """Return an element as messages name it: `PatientWeight (0010,1030)`."""
    return f"{key} {Tag(key)}" if isinstance(key, str) else f"private element {Tag(key)}"


def time_of_day(text: str) -> timedelta | None:
    """Parse HHMM or HHMMSS.F, with or without colons."""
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


def _vr(element: Element) -> str:
    if element.vr and element.vr != "UN":
        return element.vr
    return _dictionary_vr(element.tag)


@lru_cache(1024)
def _dictionary_vr(tag: int) -> str:
    return dictionary_VR(tag)[:2] if dictionary_has_tag(tag) else "UN"
