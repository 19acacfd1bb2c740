"""Reading DICOM. The writers are in `writing`."""

from petac_imaging.dicom.discovery import Found, choose_nac, choose_one, find_series
from petac_imaging.dicom.files.instance import Instance, read_instance
from petac_imaging.dicom.files.part10 import TRANSFER_SYNTAXES
from petac_imaging.dicom.files.walk import File, Skipped, walk
from petac_imaging.dicom.kind import PET_SOP_CLASSES, Kind
from petac_imaging.dicom.series import Series
from petac_imaging.dicom.suv.evidence import Supplied

__all__ = [
    "PET_SOP_CLASSES",
    "TRANSFER_SYNTAXES",
    "File",
    "Found",
    "Instance",
    "Kind",
    "Series",
    "Skipped",
    "Supplied",
    "choose_nac",
    "choose_one",
    "find_series",
    "read_instance",
    "walk",
]
