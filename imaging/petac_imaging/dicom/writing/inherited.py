"""What a new series takes over from its source. An allow-list, so nothing private or unforeseen is passed on."""

from collections.abc import Iterable

from pydicom import Dataset

from petac_imaging.dicom.files.header import Header
from petac_imaging.dicom.writing.template import code, item, put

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


def copy_text(source: Header, target: Dataset, keywords: Iterable[str]) -> Dataset:
    return put(target, **{keyword: text[:_LONGEST] for keyword in keywords if (text := source.text(keyword))})


def copied_codes(source: Header, keyword: str) -> list[Dataset]:
    """The complete items of a code sequence."""
    parts = ("CodeValue", "CodingSchemeDesignator", "CodeMeaning")
    return [copy_text(one, item(), parts) for one in source.items(keyword) if all(map(one.text, parts))]


def inherit(source: Header, template: Dataset) -> None:
    copy_text(source, template, INHERITED)
    if methods := copied_codes(source, "DeidentificationMethodCodeSequence"):
        put(template, DeidentificationMethodCodeSequence=methods)
    if not (source.text("BodyPartExamined") or source.text("Laterality")):
        put(template, Laterality="")  # required unless the body part is known to be unpaired
    if source.text("LossyImageCompression") == "01":
        put(template, LossyImageCompression="01")


def scanner_item(source: Header) -> Dataset:
    equipment = item(
        Manufacturer="unknown", PurposeOfReferenceCodeSequence=[code("109101", "DCM", "Acquisition Equipment")]
    )
    return copy_text(source, equipment, SCANNER)
