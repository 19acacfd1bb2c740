"""What all the slices of one series must have, and have in common."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from petac_imaging.dicom.files.header import named
from petac_imaging.dicom.slices import Slice
from petac_imaging.refusal import Refusal

_FARTHEST_MM = 1e6
_SHARED: dict[str, Callable[[Slice], Hashable]] = {
    "StudyInstanceUID": lambda one: one.instance.study_uid,
    "FrameOfReferenceUID": lambda one: one.instance.frame_of_reference_uid,
    "SOPClassUID": lambda one: one.instance.modality,
    "Rows": lambda one: one.instance.layout.rows,
    "Columns": lambda one: one.instance.layout.columns,
    "Units": lambda one: one.frame.units,
    "SUVType": lambda one: one.frame.suv_type,
    "CorrectedImage": lambda one: one.instance.kind,
}


def check_alike(slices: Sequence[Slice], label: str) -> None:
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
            raise _mixed(label, keyword)
    if np.ptp([one.frame.orientation for one in slices], axis=0).max() > 1e-3:
        raise _mixed(label, "ImageOrientationPatient")
    if np.ptp([one.frame.spacing_mm for one in slices], axis=0).max() > 1e-3:
        raise _mixed(label, "PixelSpacing")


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
    return Refusal(
        "bad_element",
        f"{label} has a missing, non-finite or impossible {named(keyword)} in {one.instance.name}. "
        "Export it from the scanner again.",
    )


def _mixed(label: str, keyword: str) -> Refusal:
    return Refusal(
        "mixed_series", f"{label} has images that differ in {named(keyword)}. Send one reconstruction to a series."
    )
