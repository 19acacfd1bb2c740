"""The modules that every series of ours shares, CT or PET, and what it takes over from its source.

What is taken over is an allow-list, so nothing private or unforeseen is passed on.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime

import numpy as np
from pydicom import Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement

from petac_imaging.dicom.files.header import Header
from petac_imaging.dicom.kind import modality_of
from petac_imaging.dicom.writing.files import Attributes, decimal_text
from petac_imaging.volume import Grid

_MAY_BE_EMPTY = (  # type 2 in the Patient, General Study and General Equipment modules
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName", "Manufacturer"),
)
INHERITED = (
    "PatientName",
    "PatientID",
    "IssuerOfPatientID",
    "PatientBirthDate",
    "PatientSex",
    "PatientAge",
    "PatientIdentityRemoved",
    "DeidentificationMethod",
    "LongitudinalTemporalInformationModified",
    "StudyInstanceUID",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "StudyDescription",
    "AccessionNumber",
    "ReferringPhysicianName",
    "InstitutionName",
    "TimezoneOffsetFromUTC",
    "PositionReferenceIndicator",
    "BodyPartExamined",
    "Laterality",
)
INHERITED_BY_PET = ("CollimatorType", "ReconstructionMethod", "ConvolutionKernel", "RandomsCorrectionMethod")
SCANNER = ("Manufacturer", "ManufacturerModelName", "DeviceSerialNumber", "StationName", "SoftwareVersions")
_LONGEST = 1024  # far past any of their VRs, and well within an element's 16-bit length


def new_template(sop_class_uid: str, series_uid: str, number: int, description: str, grid: Grid) -> Dataset:
    """Return the elements that all files of a new series share. Patient, study and equipment are present but empty."""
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
    """Return a data set of these elements, by keyword."""
    return put(Dataset(), **values)


def code(value: str, scheme: str, meaning: str) -> Dataset:
    """Return an item of a code sequence."""
    return item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)


def date_and_time(prefix: str, moment: datetime | None) -> Attributes:
    """Return a moment as two elements, such as SeriesDate and SeriesTime for the prefix "Series"."""
    date, time = (f"{moment:%Y%m%d}", time_text(moment)) if moment else (None, None)
    return {f"{prefix}Date": date, f"{prefix}Time": time}


def time_text(moment: datetime) -> str:
    """Return the time of day as a TM value."""
    return f"{moment:%H%M%S.%f}".removesuffix(".000000")


def placed(position_mm: Sequence[float] | np.ndarray, grid: Grid) -> Attributes:
    """Return the elements that give a slice's position."""
    along = int(np.abs(grid.axes[0]).argmax())
    return {"ImagePositionPatient": np.asarray(position_mm), "SliceLocation": float(position_mm[along])}


def copy_text(source: Header, target: Dataset, keywords: Iterable[str]) -> Dataset:
    """Copy those of the text elements that the source has."""
    return put(target, **{keyword: text[:_LONGEST] for keyword in keywords if (text := source.text(keyword))})


def copied_codes(source: Header, keyword: str) -> list[Dataset]:
    """Return copies of the complete items of a code sequence."""
    parts = ("CodeValue", "CodingSchemeDesignator", "CodeMeaning")
    return [copy_text(one, item(), parts) for one in source.items(keyword) if all(map(one.text, parts))]


def inherit(source: Header, template: Dataset) -> None:
    """Copy the source's patient and study into a template."""
    copy_text(source, template, INHERITED)
    if methods := copied_codes(source, "DeidentificationMethodCodeSequence"):
        put(template, DeidentificationMethodCodeSequence=methods)
    if not (source.text("BodyPartExamined") or source.text("Laterality")):
        put(template, Laterality="")  # required unless the body part is known to be unpaired
    if source.text("LossyImageCompression") == "01":
        put(template, LossyImageCompression="01")


def scanner_item(source: Header) -> Dataset:
    """Return the item of ContributingEquipmentSequence that names the scanner."""
    equipment = item(
        Manufacturer="unknown", PurposeOfReferenceCodeSequence=[code("109101", "DCM", "Acquisition Equipment")]
    )
    return copy_text(source, equipment, SCANNER)
