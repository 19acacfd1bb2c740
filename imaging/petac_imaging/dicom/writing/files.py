"""Writing the files of a series from one template, which is encoded once."""

import struct
import uuid
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.datadict import dictionary_VR
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.tag import Tag

from petac_imaging.progress import Progress, no_progress

Value = str | int | float | Sequence[float] | np.ndarray | Mapping[str, "Value"] | None
Attributes = dict[str, Value]
"""What differs from slice to slice, by keyword. A mapping is a sequence of one item; None leaves an element empty."""

_PREAMBLE = bytes(128) + b"DICM"


def derived_uid(*parts: object) -> str:
    """The same parts always give the same UID, under the root for UUIDs."""
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, f'petac {parts!r}').int}"


def decimal_text(number: float) -> str:
    """At most the 16 characters of a DS."""
    return f"{number + 0.0:.9g}"


def file_name(number: int) -> str:
    return f"{number:04}.dcm"


def write_files(
    template: Dataset, slices: Iterable[Attributes], folder: Path, count: int, progress: Progress = no_progress
) -> list[Path]:
    """In Explicit VR Little Endian."""
    meta, shared = _encoded(template.file_meta), _encoded(template)
    meta.pop(Tag("FileMetaInformationGroupLength"), None)
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for number, attributes in enumerate(slices, start=1):
        uid = derived_uid(str(template.SeriesInstanceUID), number)
        own_meta = _joined(meta, {"MediaStorageSOPInstanceUID": uid})
        body = _joined(shared, attributes | {"SOPInstanceUID": uid, "InstanceNumber": number})
        paths.append(folder / file_name(number))
        paths[-1].write_bytes(
            _PREAMBLE + _joined({}, {"FileMetaInformationGroupLength": len(own_meta)}) + own_meta + body
        )
        progress(f"writing {template.Modality}", number, count)
    return paths


def _encoded(dataset: Dataset) -> dict[int, bytes]:
    encoded = {}
    for element in dataset:
        stream = DicomBytesIO()
        stream.is_little_endian, stream.is_implicit_VR = True, False
        write_data_element(stream, element, dataset.get("SpecificCharacterSet"))
        encoded[int(element.tag)] = stream.getvalue()
    return encoded


def _joined(shared: Mapping[int, bytes], attributes: Mapping[str, Value]) -> bytes:
    elements = dict(shared)
    for keyword, value in attributes.items():
        tag, vr = _definition(keyword)
        data = _value(vr, value)
        layout = "<HH2s2xL" if vr in ("OW", "SQ") else "<HH2sH"
        elements[tag] = struct.pack(layout, tag >> 16, tag & 0xFFFF, vr.encode(), len(data)) + data
    return b"".join(elements[tag] for tag in sorted(elements))


def _value(vr: str, value: Value) -> bytes:
    """By hand, since pydicom's elements would cost ten times as much as writing the file."""
    if value is None:
        return b""
    if isinstance(value, Mapping):
        item = _joined({}, value)
        return struct.pack("<HHL", 0xFFFE, 0xE000, len(item)) + item
    if vr in ("US", "UL", "OW"):
        return np.asarray(value).astype("<u4" if vr == "UL" else "<u2", copy=False).tobytes()
    text = "\\".join(map(decimal_text, np.atleast_1d(value))) if vr == "DS" else str(value)
    data = text.encode()
    return data + (b"\0" if vr == "UI" else b" ") * (len(data) % 2)


@cache
def _definition(keyword: str) -> tuple[int, str]:
    return int(Tag(keyword)), dictionary_VR(keyword)[-2:]
