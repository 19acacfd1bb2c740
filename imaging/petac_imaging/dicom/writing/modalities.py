"""The modules that only a CT or only a PET has. A PET's are written so that viewers find the same SUV as petac."""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta

import numpy as np
from pydicom import Dataset

from petac_imaging.dicom.position import ENTRY, POSTURE
from petac_imaging.dicom.suv.decay import decayed, mean_time_s
from petac_imaging.dicom.suv.quantity import Injection
from petac_imaging.dicom.writing.files import Attributes, decimal_text
from petac_imaging.dicom.writing.template import code, date_and_time, item, put, time_text
from petac_imaging.volume import Array, Grid, Unit, Volume, slabs

_LARGEST = 2**15 - 1
_DISTINCT_SLOPES = 1e-6  # dcm2niix takes slopes within 1.2e-7 of each other as equal, and applies the first to all
_UNITS = {Unit.BQ_PER_ML: "BQML", Unit.SUV_BW: "GML", Unit.PROPORTIONAL: "PROPCNTS"}
KVP = 120  # at which petac's HU are defined; reconstruction software converts them to attenuation by it
_INTERCEPT_HU = -1024


def describe_ct(template: Dataset) -> None:
    """Add the CT Image module to a template."""
    put(
        template,
        ImageType=["DERIVED", "SECONDARY", "AXIAL"],
        KVP=KVP,
        AcquisitionNumber=None,
        PatientPosition="",
        PixelRepresentation=0,
        RescaleIntercept=_INTERCEPT_HU,
        RescaleSlope=1,
        RescaleType="HU",
        WindowCenter=40,
        WindowWidth=400,
    )


def ct_pixels(index: int, hu: Array) -> Attributes:
    """Return the pixel data of one slice of a CT."""
    stored = np.rint(hu)
    stored -= _INTERCEPT_HU
    return {"PixelData": stored.clip(0, 2**15 - 1 - _INTERCEPT_HU, out=stored).astype(np.uint16)}


def square_grid(grid: Grid, matrix: int) -> Grid:
    """Return the same slices and field of view, in `matrix` x `matrix` square pixels."""
    pixel_mm = max(grid.extent_mm[1:]) / matrix
    return grid.centred((grid.shape[0], matrix, matrix), (grid.spacing_mm[0], pixel_mm, pixel_mm))


def describe_pet(template: Dataset, volume: Volume, decay_correction: str, start: datetime) -> None:
    """Add the PET Series module to a template. `start` is the decay reference."""
    put(
        template,
        **date_and_time("Series", start),  # the decay reference, never the time of writing
        ImageType=["DERIVED", "PRIMARY"],
        SeriesType=["WHOLE BODY", "IMAGE"],
        Units=_UNITS[volume.unit],
        CountsSource="EMISSION",
        DecayCorrection=decay_correction,
        NumberOfSlices=volume.grid.shape[0],
        CollimatorType="",
        PatientOrientationCodeSequence=[],
        PatientGantryRelationshipCodeSequence=[],
        PixelRepresentation=1,
        RescaleIntercept=0,
    )
    if volume.unit is Unit.SUV_BW:
        put(template, SUVType="BW")


def injection_item(injection: Injection) -> Dataset:
    """Return the item of RadiopharmaceuticalInformationSequence, with what is believed of the injection."""
    known: dict[str, object] = {
        "RadionuclideTotalDose": injection.dose_bq,
        "RadionuclideHalfLife": injection.half_life_s,
    }
    if injection.time:
        known["RadiopharmaceuticalStartTime"] = time_text(injection.time)
        known["RadiopharmaceuticalStartDateTime"] = f"{injection.time:%Y%m%d}{time_text(injection.time)}"
    return item(RadionuclideCodeSequence=[], **{key: value for key, value in known.items() if value is not None})


def frame_timing(
    acquired: datetime | None, duration_s: float | None, start: datetime, half_life_s: float | None, corrected: bool
) -> Attributes:
    """Return one slice's times, and its DecayFactor if the values are corrected to `start`."""
    mean = acquired or start
    if duration_s:
        mean += timedelta(seconds=mean_time_s(duration_s, half_life_s) if half_life_s else duration_s / 2)
    timing = date_and_time("Acquisition", acquired) | {
        "ActualFrameDuration": duration_s and min(round(duration_s * 1000), 2**31 - 1),
        "FrameReferenceTime": (mean - start).total_seconds() * 1000,
    }
    if corrected:
        timing["DecayFactor"] = decayed(mean, start, half_life_s) if half_life_s else 1.0
    return timing


def with_rising_reference_times(timings: list[Attributes], time_frames: int) -> list[Attributes]:
    """Give every slice its volume's mean FrameReferenceTime, if it would fall from one slice to the next.

    dcm2niix of 2022 sorts slices by it, and fails where it falls along the normal. It also mixes up gates that share
    one time, so these are set a millisecond apart. Each slice keeps its own AcquisitionTime and DecayFactor.
    """
    times_ms = np.array([timing["FrameReferenceTime"] for timing in timings], dtype=float)
    by_volume = times_ms.reshape(time_frames, -1)
    if (np.diff(times_ms) >= 0).all() and (by_volume[1:, 0] >= by_volume[:-1, -1] + 1).all():
        return timings
    steps = np.arange(time_frames)
    means_ms = np.repeat(np.maximum.accumulate(by_volume.mean(axis=1) - steps) + steps, by_volume.shape[1])
    return [timing | {"FrameReferenceTime": ms} for timing, ms in zip(timings, means_ms.tolist(), strict=True)]


def pet_pixels(volumes: Iterable[Volume]) -> Callable[[int, Array], Attributes]:
    """Return the function that quantises a slice of these volumes, which form one series.

    Each slice gets its own slope, so that a hot bladder coarsens no other.
    """
    peaks: list[float] = []
    distinct = False
    # As a rule, the first slab settles it.
    for slab in (volume.part(box) for volume in volumes for box in slabs(volume.grid)):
        peaks += map(_peak, slab)
        if distinct := (max(peaks) - min(peaks)) / _LARGEST >= _DISTINCT_SLOPES:
            break
    lowest_peak = (max(peaks) or 1.0) * (1e-6 if distinct else 1)

    def pixels(index: int, values: Array) -> Attributes:
        slope = float(decimal_text(max(_peak(values), lowest_peak) / _LARGEST))  # the slope that a reader will see
        if slope.is_integer():  # ITK takes a whole slope in the first file to mean that the series holds integers
            slope = float(decimal_text(slope * 1.0001 + 0.01))
        stored = np.rint(values / np.float32(slope)).astype(np.int16).view(np.uint16)
        return {"PixelData": stored, "RescaleSlope": slope, "ImageIndex": index + 1}

    return pixels


def _peak(values: Array) -> float:
    return float(max(values.max(), -values.min()))


def put_position_codes(template: Dataset, position: str) -> None:
    """Add the codes for a patient position such as HFS, if it is known."""
    entry, posture = ENTRY.get(position[:2]), POSTURE.get(position[2:])
    if entry and posture:
        recumbent = code("102538003", "SCT", "recumbent")
        put(recumbent, PatientOrientationModifierCodeSequence=[code(posture[0], "SCT", posture[1])])
        put(
            template,
            PatientOrientationCodeSequence=[recumbent],
            PatientGantryRelationshipCodeSequence=[code(entry[0], "SCT", entry[1])],
        )
