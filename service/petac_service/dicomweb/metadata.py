"""The headers of result files as DICOM JSON (PS3.18 F), many times as fast as by pydicom's data sets.

Most elements of a slice are those of the slice before, so each is converted once. pydicom converts all but the few
kinds that differ from slice to slice. tests/service/test_query_retrieve.py holds the outcome to pydicom's.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pydicom.charset import convert_encodings
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.tag import Tag

from petac_imaging.dicom import File
from petac_imaging.dicom.files.elements import Element, Parser
from petac_imaging.dicom.files.part10 import parse

FILES_AT_ONCE = 100  # each piece of a reply costs a change of thread
# How one value of these kinds is written. petac writes only finite numbers, for which `repr` gives JSON.
_PLAIN_TEXT: dict[str | None, Callable[[str], str]] = {
    "UI": json.dumps,
    "DS": lambda text: repr(float(text)),
    "IS": lambda text: repr(int(text)),
}


def json_array(files: list[Path]) -> Iterator[str]:
    """Yield the pieces of a JSON array that holds the header of each file."""
    converter = _Converter()
    for first in range(0, len(files), FILES_AT_ONCE):
        yield ("," if first else "[") + ",".join(map(converter.header, files[first : first + FILES_AT_ONCE]))
    yield "]"


class _Converter(dict[Element, str]):
    """The JSON of each element that has been met. An invalid one has none, and is left out."""

    character_set = ""

    def header(self, path: Path) -> str:
        header = parse(File.at(path)).header
        if (character_set := header.text("SpecificCharacterSet")) != self.character_set or len(self) > 10_000:
            self.clear()
            self.character_set = character_set
        return self._object(header.elements.values())

    def _object(self, elements: Iterable[Element]) -> str:
        return "{" + ",".join(filter(None, map(self.__getitem__, elements))) + "}"

    def __missing__(self, element: Element) -> str:
        try:
            text = f'"{element.tag:08X}":{self._attribute(element)}'
        except ValueError:
            text = ""
        return self.setdefault(element, text)

    def _attribute(self, element: Element) -> str:
        tag, vr, value, *_ = element
        if vr == "SQ":
            values = map(self._object, Parser().items(element))
        elif vr in _PLAIN_TEXT and (text := value.decode("latin-1").strip(" \0")):
            values = map(_PLAIN_TEXT[vr], text.split("\\"))
        elif vr == "US" and len(value) == 2:
            values = map(str, [int.from_bytes(value, "little")])
        else:
            raw = RawDataElement(Tag(tag), vr, len(value), value, 0, is_implicit_VR=False, is_little_endian=True)
            converted = convert_raw_data_element(raw, encoding=convert_encodings(self.character_set.split("\\")))
            return json.dumps(converted.to_json_dict(None, 0))
        return f'{{"vr":"{vr}","Value":[{",".join(values)}]}}'
