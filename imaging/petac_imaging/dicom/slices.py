"""The slices of a series: what they must have in common, and reading their values."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np

from petac_imaging.cores import in_order
from petac_imaging.dicom.files.frames import Frame
from petac_imaging.dicom.files.header import PARSE_ERRORS, named
from petac_imaging.dicom.files.instance import Instance
from petac_imaging.dicom.files.pixels import Codec, decode
from petac_imaging.dicom.files.walk import READ_ERRORS
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal

FILES_AT_ONCE = 32
_FARTHEST_MM = 1e6


@dataclass(frozen=True, slots=True)
class Slice:
    """One image of a series: a classic file, or a frame of an enhanced one."""

    instance: Instance
    index: int  # of its frame in the instance

    @property
    def frame(self) -> Frame:
        return self.instance.frames[self.index]


_SHARED: dict[str, Callable[[Slice], Hashable]] = {
    "StudyInstanceUID": lambda one: one.instance.study_uid,
    "SOPClassUID": lambda one: one.instance.modality,
    "Rows": lambda one: one.instance.layout.rows,
    "Columns": lambda one: one.instance.layout.columns,
    "Units": lambda one: one.frame.units,
    "RescaleType": lambda one: one.instance.modality != "CT" or one.frame.in_hu,
    "SUVType": lambda one: one.frame.suv_type,
    "CorrectedImage": lambda one: one.instance.kind,
}


def check_alike(slices: Sequence[Slice], label: str) -> None:
    """Refuse slices that lack their geometry or scale, or that differ in what one volume must share."""
    if len({one.instance.person_key for one in slices}) > 1:
        raise Refusal(
            "mixed_patients",
            f"{label} holds images of more than one patient: they differ in {named('PatientID')}, "
            f"{named('PatientName')} or the birth date. Correct that at the source, then send it again.",
        )
    for one in slices:
        _check_present(one, label)
    for keyword, value_of in _SHARED.items():
        if len(set(map(value_of, slices))) > 1:
            raise mixed_series(label, keyword)
    if np.ptp([one.frame.orientation for one in slices], axis=0).max() > 1e-3:
        raise mixed_series(label, "ImageOrientationPatient")
    if np.ptp([one.frame.spacing_mm for one in slices], axis=0).max() > 1e-3:
        raise mixed_series(label, "PixelSpacing")


def _check_present(one: Slice, label: str) -> None:
    frame = one.frame
    usable = {
        "StudyInstanceUID": bool(one.instance.study_uid),
        "ImagePositionPatient": len(frame.position_mm) == 3 and max(map(abs, frame.position_mm)) < _FARTHEST_MM,
        "ImageOrientationPatient": len(frame.orientation) == 6 and max(map(abs, frame.orientation)) < 2,
        "PixelSpacing": len(frame.spacing_mm) == 2
        and 0 < min(frame.spacing_mm) <= max(frame.spacing_mm) < _FARTHEST_MM,
        "RescaleSlope": frame.slope is not None and frame.slope >= 0,
        "RescaleIntercept": frame.intercept is not None,
    }
    for keyword, present in usable.items():
        if not present:
            raise bad_element(one, keyword, label)


def bad_element(one: Slice, keyword: str, label: str) -> Refusal:
    """Return the refusal of a slice in which an element is unusable."""
    return Refusal(
        "bad_element",
        f"{label} has a missing, non-finite or impossible {named(keyword)} in {one.instance.name}. "
        "Export it from the scanner again.",
    )


def mixed_series(label: str, keyword: str, remedy: str = "") -> Refusal:
    """Return the refusal of a series whose slices differ in an element, with a further remedy if there is one."""
    message = f"{label} has images that differ in {named(keyword)}. Send one reconstruction to a series."
    return Refusal("mixed_series", f"{message} {remedy}".strip())


def read_values(
    slices: Sequence[Slice], take: Callable[[int, np.ndarray], None], progress: Progress = no_progress
) -> None:
    """Call `take`, from any thread, with each slice's index and stored values. No file is decoded twice."""
    wanted: dict[int, dict[int, int]] = {}
    for place, one in enumerate(slices):
        wanted.setdefault(id(one.instance), {})[one.index] = place
    files, codecs, done = list(wanted.values()), threading.local(), 0

    def read(some: Sequence[dict[int, int]]) -> int:
        if not hasattr(codecs, "own"):
            codecs.own = stack.enter_context(Codec())
        for places in some:
            for index, stored in _frames(slices[next(iter(places.values()))].instance, sorted(places), codecs.own):
                take(places[index], stored)
        return sum(map(len, some))

    groups = [files[first : first + FILES_AT_ONCE] for first in range(0, len(files), FILES_AT_ONCE)]
    with ExitStack() as stack, closing(in_order(read, groups)) as counts:
        for count in counts:
            progress("reading", done := done + count, len(slices))


def _frames(instance: Instance, wanted: Sequence[int], codec: Codec) -> Iterator[tuple[int, np.ndarray]]:
    assert instance.pixels is not None
    try:
        frames = decode(instance.body, instance.pixels, instance.layout, codec, wanted)
        yield from zip(wanted, frames, strict=True)
    except (*READ_ERRORS, *PARSE_ERRORS) as error:
        raise Refusal(
            "damaged_pixels",
            f"{instance.series_label} has a damaged file: the {named('PixelData')} of {instance.name} cannot be "
            "decoded. Send the series again, uncompressed if this recurs.",
        ) from error
