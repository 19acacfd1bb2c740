"""One slice's place, scale and time, alike for classic images and for the frames of enhanced ones."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from itertools import chain

from petac_imaging.dicom.files.header import Header

# The codes of CID 84 "PET Unit", and what Units (0054,1001) and SUVType (0054,1006) call them.
_UCUM_UNITS = {
    "bq/ml": ("BQML", ""),
    "g/ml{suvbw}": ("GML", "BW"),
    "{suvbw}g/ml": ("GML", "BW"),
    "g/ml{suvlbm}": ("GML", "LBM"),
    "g/ml{suvlbm(james128)}": ("GML", "LBMJAMES128"),
    "g/ml{suvlbm(janma)}": ("GML", "LBMJANMA"),
    "g/ml{suvibw}": ("GML", "IBW"),
    "cm2/ml{suvbsa}": ("CM2ML", "BSA"),
    "{counts}": ("CNTS", ""),
    "{counts}/s": ("CPS", ""),
    "{propcounts}": ("PROPCNTS", ""),
    "{propcounts}/s": ("PROPCPS", ""),
    "/cm": ("1CM", ""),
}
_FUNCTIONAL_GROUPS = (
    "UnassignedSharedConvertedAttributesSequence",
    "UnassignedPerFrameConvertedAttributesSequence",
    "PixelMeasuresSequence",
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelValueTransformationSequence",
    "FrameContentSequence",
    "CardiacSynchronizationSequence",
    "RespiratorySynchronizationSequence",
    "PETFrameCorrectionFactorsSequence",
    "PETReconstructionSequence",
    "RadiopharmaceuticalUsageSequence",
    "CTXRayDetailsSequence",
)
_PHASE_KEYWORDS = (
    "TriggerTime",
    "NominalCardiacTriggerDelayTime",
    "NominalRespiratoryTriggerDelayTime",
    "NominalPercentageOfCardiacPhase",
    "NominalPercentageOfRespiratoryPhase",
)
_GATE_KEYWORDS = ("FrameTime", "LowRRValue", "HighRRValue", "IntervalsAcquired", "IntervalsRejected", "NominalInterval")
_PHILIPS = (0x7053, "Philips PET Private Group")
_SAYS_HU = re.compile(r"|HU|Houns?field[ _]?(units?)?", re.I)  # a CT in HU need not say so: PS3.3 C.8.2.1
_YEAR_MS = 3.2e10
UNKNOWN_DAY = datetime(1900, 1, 1)


class Timing(StrEnum):
    """Whether a series has one volume, or one for each time frame or gate. The values are those of SeriesType."""

    STATIC = "STATIC"
    DYNAMIC = "DYNAMIC"
    GATED = "GATED"


@dataclass(frozen=True, slots=True)
class Frame:
    """The place, scale and time of one slice. What the header lacks is None or empty."""

    position_mm: tuple[float, ...]
    orientation: tuple[float, ...]
    spacing_mm: tuple[float, ...]
    thickness_mm: float | None = None
    slope: float | None = None
    intercept: float | None = None
    units: str = ""
    in_hu: bool = True  # for a CT: spectral scanners also store densities and atomic numbers
    suv_type: str = ""
    philips_suv: float | None = None
    philips_bq_per_ml: float | None = None
    acquired: datetime | None = None
    duration_s: float | None = None
    reference_offset_s: float | None = None  # FrameReferenceTime
    decay_factor: float | None = None
    phase: tuple[float | None, ...] = ()  # the number of its time frame, and then the values of _PHASE_KEYWORDS
    gate: tuple[tuple[str, float], ...] = ()  # what else it says of its gate, by keyword


def frame_headers(header: Header) -> Iterator[Header]:
    """Yield, for each frame, the header with that frame's functional groups laid over it."""
    frames = header.all_items("PerFrameFunctionalGroupsSequence")
    if (first := next(frames, None)) is None:
        return iter([header])
    shared = _flattened(header, header.item("SharedFunctionalGroupsSequence"))
    return (_flattened(shared, groups) for groups in chain([first], frames))


def read_frame(header: Header) -> Frame:
    """Return what is kept of one slice's header."""
    slope, intercept, units, suv_type = _scale(header)
    counts = units == "CNTS"
    timing, _ = declared_timing(header)
    gate = [(key, header.number(key)) for key in _GATE_KEYWORDS] if timing is Timing.GATED else []
    return Frame(
        position_mm=header.numbers("ImagePositionPatient"),
        orientation=header.numbers("ImageOrientationPatient"),
        spacing_mm=header.numbers("PixelSpacing"),
        thickness_mm=header.positive("SliceThickness"),
        slope=slope,
        intercept=intercept,
        units=units,
        in_hu=_SAYS_HU.fullmatch(header.text("RescaleType")) is not None,
        suv_type=suv_type,
        philips_suv=header.positive(header.private(*_PHILIPS, 0x00, "PHILIPS")) if counts else None,
        philips_bq_per_ml=header.positive(header.private(*_PHILIPS, 0x09, "PHILIPS")) if counts else None,
        acquired=_acquired(header),
        duration_s=_seconds(header.positive("ActualFrameDuration") or header.positive("FrameAcquisitionDuration")),
        reference_offset_s=_seconds(header.number("FrameReferenceTime")),
        decay_factor=header.positive("DecayFactor"),
        phase=(_time_frame_number(header, timing), *map(header.number, _PHASE_KEYWORDS)),
        gate=tuple((key, value) for key, value in gate if value is not None and abs(value) < 2**31 - 1),
    )


def declared_timing(header: Header) -> tuple[Timing, int | None]:
    """Return whether a header says that it is dynamic or gated, and how many time frames or gates it announces.

    NumberOfTimeSlices alone says nothing: GE counts the bed positions of a static series in it.
    """
    words = (header.text("SeriesType") or header.text("ImageType")).upper()
    if "GATED" in words:
        slots = header.positive("NumberOfTimeSlots")
        timing, count = Timing.GATED, slots and slots * (header.positive("NumberOfRRIntervals") or 1)
    elif "DYNAMIC" in words:
        timing, count = Timing.DYNAMIC, header.positive("NumberOfTimeSlices")
    else:
        return Timing.STATIC, None
    count = count or header.positive("NumberOfTemporalPositions")
    return (Timing.STATIC, None) if count == 1 else (timing, int(count) if count else None)


def _time_frame_number(header: Header, timing: Timing) -> float | None:
    """Some scanners tell their gates apart by nothing but ImageIndex, which counts on from one volume to the next."""
    number = header.number("TemporalPositionIndex")
    if number is not None or timing is Timing.STATIC:
        return number
    index, slices = header.positive("ImageIndex"), header.positive("NumberOfSlices")
    return (index - 1) // slices + 1 if index and slices else None


def _flattened(header: Header, groups: Header) -> Header:
    return header.overlaid([groups, *map(groups.item, _FUNCTIONAL_GROUPS)])


def _scale(header: Header) -> tuple[float | None, float | None, str, str]:
    slope, intercept = header.number("RescaleSlope"), header.number("RescaleIntercept")
    if not header.text("RescaleIntercept"):
        intercept = 0.0
    if not header.text("RescaleSlope") and header.number("BitsAllocated") in (32, 64):
        slope = 1.0  # floating-point pixels come with none
    if units := header.text("Units").upper():
        return slope, intercept, units, header.text("SUVType").upper()
    mappings = header.items("RealWorldValueMappingSequence")
    by_code = {m.item("MeasurementUnitsCodeSequence").text("CodeValue").lower(): m for m in mappings}
    for code, (units, suv_type) in _UCUM_UNITS.items():
        if mapping := by_code.get(code):
            mapped = mapping.number("RealWorldValueSlope"), mapping.number("RealWorldValueIntercept")
            # Converters that keep the slope in the pixel value transformation add an identity that only names the unit.
            if mapped[0] is not None and (mapped != (1, 0) or slope is None or len(mappings) > 1):
                slope, intercept = mapped[0], mapped[1] or 0.0
            return slope, intercept, units, suv_type
    rescale_type = header.text("RescaleType").upper()
    return slope, intercept, rescale_type if rescale_type in dict(_UCUM_UNITS.values()) else "", ""


def _acquired(header: Header) -> datetime | None:
    if moment := header.date_time("FrameAcquisitionDateTime"):
        return moment
    if (time := header.time("AcquisitionTime")) is None:
        return header.date_time("AcquisitionDateTime")
    return (header.date("AcquisitionDate") or day_of_series(header)) + time


def day_of_series(header: Header) -> datetime:
    """Return the day of the scan. Times of day suffice for SUV, so a header without dates gets a made-up day."""
    return header.date("SeriesDate") or header.date("StudyDate") or UNKNOWN_DAY


def _seconds(milliseconds: float | None) -> float | None:
    return milliseconds / 1000 if milliseconds is not None and abs(milliseconds) < _YEAR_MS else None
