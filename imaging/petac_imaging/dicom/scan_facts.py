"""The facts that a model's card, the checks and a calibration are held against."""

import re
import statistics
from collections.abc import Sequence
from typing import Any

from petac_imaging.dicom.files.frames import Frame
from petac_imaging.dicom.files.header import Header
from petac_imaging.dicom.kind import corrections
from petac_imaging.dicom.position import patient_position, posture_facts
from petac_imaging.dicom.suv.quantity import Quantity
from petac_imaging.dicom.suv.tracer import nuclide_of, radiopharmaceutical, tracer_of
from petac_imaging.facts import ScanFacts, Scanner
from petac_imaging.volume import Grid

_DAYS_PER_YEAR = 365.25
_DAYS_PER_AGE_UNIT = {"D": 1, "W": 7, "M": _DAYS_PER_YEAR / 12, "Y": _DAYS_PER_YEAR, "": _DAYS_PER_YEAR}
_OLDEST_YEARS = 120
_RECONSTRUCTION = (
    "ReconstructionMethod",
    "ConvolutionKernel",
    "ReconstructionAlgorithm",
    "TimeOfFlightInformationUsed",
    "CollimatorType",
)
# Siemens writes "PSF+TOF 3i21s" or "OSEM3D 3i21s", GE "VPFX" or "VPHD", and Philips "BLOB-OS-TF" or "3D-RAMLA".
_WITH_TIME_OF_FLIGHT = re.compile(r"TOF|\bTF\b|\b(VP|QC)FX")
_WITHOUT_TIME_OF_FLIGHT = re.compile(r"\bNON?[- _]?TOF|\b(VP|QC)HD|RAMLA|OSEM2D|^(OSEM3D|PSF) \d+I\d+S")


def read_facts(header: Header, frames: Sequence[Frame], grid: Grid, quantity: Quantity | None) -> ScanFacts:
    """Gather the facts of a series from its header, its grid and its SUV."""
    drug = radiopharmaceutical(header)
    nuclide = nuclide_of(drug)
    scanner = Scanner(
        manufacturer=header.text("Manufacturer"),
        model=header.text("ManufacturerModelName"),
        serial=header.text("DeviceSerialNumber") or header.text("StationName"),
        software=" ".join(header.texts("SoftwareVersions")),
        protocol=_protocol(header, frames, grid, nuclide),
        units=frames[0].units,
    )
    return ScanFacts(
        scanner=scanner,
        tracer=tracer_of(drug),
        nuclide=nuclide,
        age_years=_age_years(header),
        weight_kg=quantity.weight_kg if quantity else None,
        suv_factor=quantity.suv_factor if quantity else None,
        **_posture(header, grid),
        septa=header.text("CollimatorType").upper() == "RING",
        time_of_flight=_time_of_flight(header),
        scatter_corrected="SCAT" in listed if (listed := corrections(header)) else None,
    )


def _time_of_flight(header: Header) -> bool | None:
    """Enhanced PET has an element for it. Classic PET shows it only in each vendor's name for the reconstruction."""
    if (stated := header.text("TimeOfFlightInformationUsed").upper()) in ("TRUE", "FALSE"):
        return stated == "TRUE"
    method = header.text("ReconstructionMethod").upper()
    if _WITHOUT_TIME_OF_FLIGHT.search(method) or header.text("CollimatorType").upper() == "RING":
        return False
    return True if _WITH_TIME_OF_FLIGHT.search(method) else None


def _posture(header: Header, grid: Grid) -> dict[str, Any]:
    """Return how the patient lay. Failing the header, scanners store the table at the image's bottom."""
    if position := patient_position(header):
        return posture_facts(position)
    leftwards, backwards, _ = grid.axes[1]
    return {"prone": backwards < -0.5, "on_side": abs(leftwards) > 0.9}


def _protocol(header: Header, frames: Sequence[Frame], grid: Grid, nuclide: str | None) -> str:
    """Return, as one text, whatever can change the scale of an uncalibrated image."""
    thickness_mm = frames[0].thickness_mm or grid.spacing_mm[0]
    parts = [" ".join(header.texts(keyword)) for keyword in _RECONSTRUCTION]
    if iterations := header.positive("NumberOfIterations"):
        parts.append(f"{iterations:g}i{header.positive('NumberOfSubsets') or 1:g}s")
    parts += [
        " ".join(sorted(corrections(header))),
        f"{grid.spacing_mm[2]:.2f} x {grid.spacing_mm[1]:.2f} x {thickness_mm:.2f} mm",
        nuclide or "",
        header.text("DecayCorrection"),
    ]
    durations_s = [frame.duration_s for frame in frames if frame.duration_s]
    if frames[0].units in ("CNTS", "PROPCNTS") and len(frames) > grid.shape[0]:
        parts.append("counts in time frames")  # they may grow with each frame's length, so no calibration holds
    elif frames[0].units in ("CNTS", "PROPCNTS") and durations_s:
        parts.append(f"{statistics.median(durations_s):.0f} s a bed")
    return "; ".join(filter(None, parts))


def _age_years(header: Header) -> float | None:
    """Return the age, if known. Anonymisers leave 000Y, or a birth date equal to the study's."""
    age = re.fullmatch(r"(\d{1,3}) ?([DWMY]?)", header.text("PatientAge").upper())
    born, seen = header.date("PatientBirthDate"), header.date("StudyDate") or header.date("SeriesDate")
    days = 0.0
    if age and int(age[1]):
        days = int(age[1]) * _DAYS_PER_AGE_UNIT[age[2]]
    elif born and seen:
        days = (seen - born).days
    years = round(days / _DAYS_PER_YEAR, 3)
    return years if 0 < years < _OLDEST_YEARS else None
