"""What a series is, judged from its header."""

import re
from enum import StrEnum

from pydicom import uid

from petac_imaging.dicom.files.frames import Frame
from petac_imaging.dicom.files.header import Header

PET_SOP_CLASSES = (
    uid.PositronEmissionTomographyImageStorage,
    uid.EnhancedPETImageStorage,
    uid.LegacyConvertedEnhancedPETImageStorage,
)
CT_SOP_CLASSES = (uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)
MANUFACTURER = "petac"
WARNING = "SYNTHETIC, NOT FOR DIAGNOSIS"

_NO_VOLUME = {"LOCALIZER", "REPROJECTION", "PROJECTION", "PROJECTION IMAGE", "MIP", "MAX_IP", "SCREEN SAVE"}
SAYS_NAC = re.compile(r"(?<![a-z])(wb|pet|pt|3d|2d)?(nac|non?[\W_]*(ct)?(ac(?![a-z])|att|corr)|un[\W_]?corr)", re.I)
_SAYS_CORRECTED = re.compile(r"(?<![a-z])((ct|mr|m|wb)?ac(?![a-z])|corrected)", re.I)
_SAYS_MIP = re.compile(r"(?<![a-z])mip(?![a-z])", re.I)
_SAYS_NONE = re.compile(r"\W*((none?|not|off|n/?a)(\W.*)?|0)?", re.I)


class Kind(StrEnum):
    """What a series is to petac."""

    NAC = "NAC PET"
    CORRECTED = "corrected PET"
    CT = "CT"
    OWN = "petac output"
    OTHER = "other"


def modality_of(sop_class_uid: str) -> str:
    """Return PT or CT for the images that petac reads, and otherwise ""."""
    return "PT" if sop_class_uid in PET_SOP_CLASSES else "CT" if sop_class_uid in CT_SOP_CLASSES else ""


def classify(header: Header, sop_class_uid: str, frame: Frame) -> tuple[Kind, str]:
    """Return the kind of an instance, and the reason for it."""
    if not modality_of(sop_class_uid):
        name = uid.UID_dictionary.get(sop_class_uid, ("an unknown kind of object",))[0]
        return Kind.OTHER, name.removesuffix(" Storage")
    if _is_own(header):
        return Kind.OWN, "written by petac"
    words = {word.upper() for key in ("ImageType", "SeriesType") for word in header.texts(key)}
    if words & _NO_VOLUME or ("ORIGINAL" not in words and _SAYS_MIP.search(header.text("SeriesDescription"))):
        return Kind.OTHER, "a projection or screen capture"
    if (header.number("SamplesPerPixel") or 1) != 1:
        return Kind.OTHER, "a colour picture"
    if sop_class_uid in CT_SOP_CLASSES:
        return Kind.CT, "CT image"
    if header.text("CountsSource") == "TRANSMISSION" or frame.units == "1CM":
        return Kind.OTHER, "a transmission scan or attenuation map"
    evidence = _evidence_of_correction(header, frame)
    corrected = sum(evidence.values()) > 0
    reasons = [reason for reason, weight in evidence.items() if (weight > 0) == corrected]
    return Kind.CORRECTED if corrected else Kind.NAC, ", ".join(reasons) or "nothing in the header says corrected"


def corrections(header: Header) -> list[str]:
    """Return the terms of CorrectedImage, which Enhanced PET spells out as one element each."""
    flags = {
        "DECY": "DecayCorrected",
        "ATTN": "AttenuationCorrected",
        "SCAT": "ScatterCorrected",
        "DTIM": "DeadTimeCorrected",
        "RAN": "RandomsCorrected",
        "RADL": "NonUniformRadialSamplingCorrected",
        "DCAL": "SensitivityCalibrated",
        "NORM": "DetectorNormalizationCorrection",
    }
    listed = re.findall(r"[A-Z0-9_]+", header.text("CorrectedImage").upper())
    return listed or [term for term, keyword in flags.items() if header.text(keyword) == "YES"]


def _is_own(header: Header) -> bool:
    """Recognise petac's output by any of three marks, since a PACS or an anonymiser may remove some."""
    return (
        header.text("Manufacturer") == MANUFACTURER
        or header.text("SeriesDescription").upper().startswith(WARNING)
        or any(item.text("Manufacturer") == MANUFACTURER for item in header.items("ContributingEquipmentSequence"))
    )


def _evidence_of_correction(header: Header, frame: Frame) -> dict[str, int]:
    """Return weighted reasons for (above 0) and against the PET being corrected for attenuation.

    No one element can be trusted: GE lists ATTN on its NAC, and some corrected series are in counts. A missing ATTN
    is believed unless all else contradicts it. A listed one needs support. A description decides only where the
    other elements leave doubt. The pixels are checked later, before any correction.
    """
    evidence = {}
    terms = corrections(header)
    if "ATTN" in terms:
        evidence["CorrectedImage lists ATTN"] = 3
        evidence |= {"scatter is corrected": 5} if "SCAT" in terms else {"scatter is not corrected": -2}
    elif terms or header.text("AttenuationCorrected") == "NO":
        evidence["CorrectedImage does not list ATTN"] = -7
        evidence |= {"scatter is corrected": 2} if "SCAT" in terms else {}
    if method := header.text("AttenuationCorrectionMethod") or header.text("AttenuationCorrectionSource"):
        none = _SAYS_NONE.fullmatch(method) or SAYS_NAC.search(method)
        evidence |= {"AttenuationCorrectionMethod is none": -9} if none else {"AttenuationCorrectionMethod is set": 4}
    if frame.units in ("BQML", "GML", "CM2ML") or frame.philips_suv or frame.philips_bq_per_ml:
        evidence[f"Units are {frame.units}" + (" with a scale factor" if frame.units == "CNTS" else "")] = 2
    elif frame.units in ("PROPCNTS", "PROPCPS"):
        evidence[f"Units are {frame.units}"] = -3
    if SAYS_NAC.search(header.text("SeriesDescription")):
        evidence["the description says uncorrected"] = -4
    elif _SAYS_CORRECTED.search(header.text("SeriesDescription")):
        evidence["the description says corrected"] = 1
    return evidence
