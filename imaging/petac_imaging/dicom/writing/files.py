"""Writing the files of a series from one template, which is encoded once."""

import struct
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.datadict import dictionary_VR
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.tag import Tag
from pydicom.uid import ExplicitVRLittleEndian

from petac_imaging.cores import in_order
from petac_imaging.progress import Progress, no_progress
from petac_imaging.volume import Array, Box, Volume, slabs

Value = str | int | float | Sequence[float] | np.ndarray | dict[str, "Value"] | None
Attributes = dict[str, Value]
"""What differs from slice to slice, by keyword. A dict is a sequence of one item; None leaves an element empty."""

IMPLEMENTATION_UID = "2.25.217964482579012495305454838554068440825"
_META_VERSION = b"\2\0\1\0OB\0\0\2\0\0\0\0\1"  # the whole element
_PREAMBLE = bytes(128) + b"DICM"
_LONG = ("OW", "SQ")  # of the VRs here, those with a length of four bytes


def derived_uid(*parts: object) -> str:
    """Return a UID under the root for UUIDs. The same parts always give the same one."""
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, f'petac {parts!r}').int}"


def decimal_text(number: float) -> str:
    """Return a number as a DS value, of at most 16 characters."""
    return f"{number + 0.0:.9g}"


def file_name(number: int) -> str:
    """Return the name of a slice's file."""
    return f"{number:04}.dcm"


def write_files(
    template: Dataset,
    volume: Volume,
    attributes: Callable[[int, Array], Attributes],
    folder: Path,
    progress: Progress = no_progress,
    first: int = 0,
) -> list[Path]:
    """Write one file a slice, in Explicit VR Little Endian, and return their paths.

    `attributes` gives what differs by slice. It is called with the slice's index and values, from any thread.
    `first` is the number of files that earlier time frames have written.
    """
    shared, sop_class_uid = _encoded(template), str(template.SOPClassUID)
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / file_name(first + index + 1) for index in range(volume.grid.shape[0])]
    series_uid, stage = str(template.SeriesInstanceUID), f"writing {template.Modality}"

    def write(box: Box) -> int:
        for index, values in enumerate(volume.part(box), box[0].start):
            uid = derived_uid(series_uid, number := first + index + 1)
            body = _elements(shared, attributes(index, values) | {"SOPInstanceUID": uid, "InstanceNumber": number})
            paths[index].write_bytes(b"".join([file_start(sop_class_uid, uid, ExplicitVRLittleEndian), *body]))
        return box[0].stop

    with closing(in_order(write, slabs(volume.grid))) as written:
        for count in written:
            progress(stage, count, len(paths))
    return paths


def file_start(sop_class_uid: str, sop_instance_uid: str, syntax: str) -> bytes:
    """Return the preamble and the file meta information."""
    attributes: Attributes = {
        "MediaStorageSOPClassUID": sop_class_uid,
        "MediaStorageSOPInstanceUID": sop_instance_uid,
        "TransferSyntaxUID": syntax,
        "ImplementationClassUID": IMPLEMENTATION_UID,
    }
    meta = b"".join([_META_VERSION, *_elements({}, attributes)])
    return b"".join([_PREAMBLE, *_elements({}, {"FileMetaInformationGroupLength": len(meta)}), meta])


def _encoded(dataset: Dataset) -> dict[int, bytes]:
    encoded = {}
    for element in dataset:
        stream = DicomBytesIO()
        stream.is_little_endian, stream.is_implicit_VR = True, False
        write_data_element(stream, element, dataset.get("SpecificCharacterSet"))
        encoded[int(element.tag)] = stream.getvalue()
    return encoded


def _elements(shared: Mapping[int, bytes], attributes: Mapping[str, Value]) -> list[bytes]:
    elements = dict(shared)
    for keyword, value in attributes.items():
        tag, vr, start = _definition(keyword)
        data = _value(vr, value)
        elements[tag] = b"".join([start, len(data).to_bytes(4 if vr in _LONG else 2, "little"), data])
    return [elements[tag] for tag in sorted(elements)]


def _value(vr: str, value: Value) -> bytes | memoryview:
    """Encode a value by hand, since pydicom's elements would cost ten times as much as writing the file."""
    if value is None:
        return b""
    if isinstance(value, dict):
        item = b"".join(_elements({}, value))
        return struct.pack("<HHL", 0xFFFE, 0xE000, len(item)) + item
    if vr in ("US", "UL", "OW"):
        return np.ascontiguousarray(value).astype("<u4" if vr == "UL" else "<u2", copy=False).data.cast("B")
    if vr == "DS":
        value = "\\".join(map(decimal_text, [value] if isinstance(value, int | float) else np.ravel(value).tolist()))
    data = str(value).encode()
    return data + (b"\0" if vr == "UI" else b" ") * (len(data) % 2)


@cache
def _definition(keyword: str) -> tuple[int, str, bytes]:
    """Return a keyword's tag, its VR, and the bytes that come before its length."""
    tag, vr = Tag(keyword), dictionary_VR(keyword)[-2:]
    return int(tag), vr, struct.pack("<HH2s2x" if vr in _LONG else "<HH2s", tag.group, tag.element, vr.encode())
