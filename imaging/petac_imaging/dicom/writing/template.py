"""The modules that every series of ours shares, CT or PET."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np
from pydicom import Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement

from petac_imaging.dicom.kind import modality_of
from petac_imaging.dicom.writing.files import Attributes, decimal_text
from petac_imaging.volume import Grid

_MAY_BE_EMPTY = (  # type 2 in the Patient, General Study and General Equipment modules
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName", "Manufacturer"),
)


def new_template(sop_class_uid: str, series_uid: str, number: int, description: str, grid: Grid) -> Dataset:
    """Patient, study and equipment are present but empty, and each file gets its own instance UID and number."""
    now = datetime.now()
    return item(
        **dict.fromkeys(_MAY_BE_EMPTY),
        **date_and_time("InstanceCreation", now),
        **date_and_time("Content", now),
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=sop_class_uid,
        Modality=modality_of(sop_class_uid),
        StudyInstanceUID=series_uid,
        SeriesInstanceUID=series_uid,
        SeriesNumber=number,
        SeriesDescription=description,
        PositionReferenceIndicator="",
        ImageOrientationPatient=[*grid.axes[2], *grid.axes[1]],
        PixelSpacing=grid.spacing_mm[1:],
        SliceThickness=grid.spacing_mm[0],
        ReconstructionDiameter=max(grid.extent_mm[1:]),
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        Rows=grid.shape[1],
        Columns=grid.shape[2],
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        BurnedInAnnotation="NO",
    )


def put(dataset: Dataset, **values: object) -> Dataset:
    """Set elements unchecked: a PACS matches on a copied value as it is, and a warning would quote it in the log."""
    for keyword, value in values.items():
        vr = dictionary_VR(keyword)
        if vr == "DS" and value is not None and not isinstance(value, str):
            value = list(map(decimal_text, np.asarray(value, dtype=float).ravel()))
        dataset.add(DataElement(keyword, vr, value, validation_mode=config.IGNORE))
    return dataset


def item(**values: object) -> Dataset:
    return put(Dataset(), **values)


def code(value: str, scheme: str, meaning: str) -> Dataset:
    return item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)


def date_and_time(prefix: str, moment: datetime | None) -> Attributes:
    """Such as SeriesDate and SeriesTime."""
    date, time = (f"{moment:%Y%m%d}", time_text(moment)) if moment else (None, None)
    return {f"{prefix}Date": date, f"{prefix}Time": time}


def time_text(moment: datetime) -> str:
    return f"{moment:%H%M%S.%f}".removesuffix(".000000")


def placed(position_mm: Sequence[float] | np.ndarray, grid: Grid) -> Attributes:
    along = int(np.abs(grid.axes[0]).argmax())
    return {"ImagePositionPatient": np.asarray(position_mm), "SliceLocation": float(position_mm[along])}
