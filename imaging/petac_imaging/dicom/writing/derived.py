"""The two series that petac makes from a NAC series: a synthetic CT and a corrected PET."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from petac_imaging.dicom.files.frames import Timing, day_of_series
from petac_imaging.dicom.kind import MANUFACTURER, WARNING, corrections
from petac_imaging.dicom.position import patient_position
from petac_imaging.dicom.series import Series
from petac_imaging.dicom.stack import Stack
from petac_imaging.dicom.suv.body_size import read_height_m
from petac_imaging.dicom.suv.evidence import Evidence
from petac_imaging.dicom.suv.tracer import radiopharmaceutical
from petac_imaging.dicom.writing.files import Attributes, derived_uid, write_files
from petac_imaging.dicom.writing.modalities import (
    ct_pixels,
    describe_ct,
    describe_pet,
    frame_timing,
    injection_item,
    pet_pixels,
    put_position_codes,
    square_grid,
    with_rising_reference_times,
)
from petac_imaging.dicom.writing.template import (
    INHERITED_BY_PET,
    code,
    copied_codes,
    copy_text,
    date_and_time,
    inherit,
    item,
    new_template,
    placed,
    put,
    scanner_item,
)
from petac_imaging.dicom.writing.timing import describe_time_frames, kept_timing
from petac_imaging.progress import Progress, no_progress
from petac_imaging.resample import resample_deferred
from petac_imaging.time_frames import TimeFrames
from petac_imaging.volume import Array, Grid, Unit, Volume

_UNCALIBRATED_UNITS = ("PROPCNTS", "PROPCPS", "CNTS", "CPS")


@dataclass(frozen=True)
class Derivation:
    """How a series was made. Its UIDs follow from `key`."""

    key: str
    model_name: str
    model_version: str
    model_sha256: str
    remarks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Written:
    """The UIDs and the files of a series that was written."""

    series_uid: str
    sop_class_uid: str
    paths: list[Path]


def write_synthetic_ct(
    ct: Volume,
    source: Series,
    derivation: Derivation,
    folder: Path,
    matrix: int | None = None,
    progress: Progress = no_progress,
) -> Written:
    """Write a CT that lies on the source's grid, on that grid or at `matrix` pixels over the same field of view."""
    grid = square_grid(ct.grid, matrix) if matrix else ct.grid
    template = new_template(
        uid.CTImageStorage,
        derived_uid(derivation.key, "sct", matrix),
        _number(source, 1000),
        f"{WARNING}: CT from PET",
        grid,
    )
    describe_ct(template)
    _relate(template, source, derivation)
    if scanned := min(filter(None, source.quantity.decay.acquired), default=source.quantity.decay.start):
        put(template, **date_and_time("Series", scanned), **date_and_time("Acquisition", scanned))
    put(template, PatientPosition=patient_position(source.header), GantryDetectorTilt=0)
    put(template, DataCollectionDiameter=max(grid.extent_mm[1:]))
    if (height_mm := source.header.number("TableHeight")) is not None:
        put(template, TableHeight=height_mm)
    places = list(_places(source.stack, grid))
    return _write(template, [resample_deferred(ct, grid)], ct_pixels, places, folder, progress)


def write_corrected_pet(
    pet: Volume,
    source: Series,
    derivation: Derivation,
    folder: Path,
    progress: Progress = no_progress,
    time_frames: TimeFrames | None = None,
) -> Written:
    """Write a PET that lies on the source's grid, and is decay-corrected as `source.volume()` is.

    For a dynamic or gated source, `time_frames` are written, and `pet` is a typical one of them.
    """
    source = source.held_against(pet)
    header, decay, injection = source.header, source.quantity.decay, source.quantity.injection
    description = f"{WARNING}: PET AC" + (", not SUV" if pet.unit is Unit.PROPORTIONAL else "")
    template = new_template(
        uid.PositronEmissionTomographyImageStorage,
        derived_uid(derivation.key, "ac"),
        _number(source, 2000),
        description,
        pet.grid,
    )
    # A PET must have a SeriesTime. One whose own times are not believed gets the study's, and no dose.
    study_start = day_of_series(header) + (header.time("StudyTime") or timedelta(0))
    start = decay.start or min(filter(None, decay.acquired), default=study_start)
    correction = decay.correction or ("START" if "DECY" in corrections(header) else "NONE")
    describe_pet(template, pet, correction, start)
    _relate(template, source, derivation)
    copy_text(header, template, INHERITED_BY_PET)
    put_position_codes(template, patient_position(header))
    if pet.unit is Unit.PROPORTIONAL and source.frames[0].units in _UNCALIBRATED_UNITS:
        put(template, Units=source.frames[0].units)
    put(
        template,
        CorrectedImage=_corrections(source, correction, pet.unit),
        AttenuationCorrectionMethod=f"petac model {derivation.model_name}",
        RadiopharmaceuticalInformationSequence=[_drug_item(source)],
    )
    timings = [
        frame_timing(time, frame.duration_s, start, injection.half_life_s, correction != "NONE")
        for time, frame in zip(decay.acquired, source.frames, strict=True)
    ]
    if source.timing is not Timing.STATIC:
        describe_time_frames(template, source)
        kept = kept_timing(source, rejects_beats=template.get("BeatRejectionFlag") == "Y")
        timings = [timing | elements for timing, elements in zip(timings, kept, strict=True)]
    places = [place for stack in source.stacks for place in _places(stack, stack.grid)]
    parts = zip(places, with_rising_reference_times(timings, len(source.stacks)), strict=True)
    slices = [place | timing for place, timing in parts]
    return _write(template, time_frames or [pet], pet_pixels(time_frames or [pet]), slices, folder, progress)


def _relate(template: Dataset, source: Series, derivation: Derivation) -> None:
    """Tie a template to its patient, its study, its source and the model."""
    inherit(source.header, template)
    put(
        template,
        FrameOfReferenceUID=source.frame_of_reference_uid[:128] or derived_uid(source.uid, "frame of reference"),
    )
    size = {"PatientWeight": source.quantity.weight_kg}
    # Given a height and any other sex, OHIF fails on the lean body mass and then shows no SUV at all.
    if source.header.text("PatientSex") in ("M", "F"):
        size["PatientSize"] = read_height_m(source.header, source.supplied, Evidence())
    model = item(
        Manufacturer=MANUFACTURER,
        ManufacturerModelName=derivation.model_name,
        SoftwareVersions=[derivation.model_version, derivation.model_sha256],
        PurposeOfReferenceCodeSequence=[code("109100", "DCM", "Synthesizing Equipment")],
    )
    made = (
        f"{WARNING}. Computed from uncorrected PET by petac model {derivation.model_name} {derivation.model_version}."
    )
    account = " ".join([made, *derivation.remarks])
    put(
        template,
        **{keyword: value for keyword, value in size.items() if value},
        Manufacturer=MANUFACTURER,
        ManufacturerModelName=MANUFACTURER,
        SoftwareVersions=version("petac"),
        ContributingEquipmentSequence=[scanner_item(source.header), model],
        SyntheticData="YES",
        DerivationDescription=account[:1024],
        ImageComments=account[:10240],
    )


def _corrections(source: Series, decay_correction: str, unit: Unit) -> list[str]:
    wanted = {"DECY": decay_correction != "NONE", "ATTN": True, "DCAL": unit is not Unit.PROPORTIONAL}
    kept = [term[:16] for term in corrections(source.header)[:32] if term not in wanted]
    return [*(term for term, applies in wanted.items() if applies), *kept]


def _drug_item(source: Series) -> Dataset:
    drug, drug_item = radiopharmaceutical(source.header), injection_item(source.quantity.injection)
    copy_text(drug, drug_item, ["Radiopharmaceutical"])
    for keyword in ("RadionuclideCodeSequence", "RadiopharmaceuticalCodeSequence"):
        if codes := copied_codes(drug, keyword):
            put(drug_item, **{keyword: codes[:1]})
    return drug_item


def _places(stack: Stack, grid: Grid) -> Iterator[Attributes]:
    """Yield each slice's position and a reference to its source image. Real positions are seldom exactly even."""
    shift_mm = np.subtract(grid.origin_mm, stack.grid.origin_mm)
    for one in stack.slices:
        place = placed(one.frame.position_mm + shift_mm, grid)
        reference: Attributes = {
            "ReferencedSOPClassUID": one.instance.sop_class_uid,
            "ReferencedSOPInstanceUID": one.instance.sop_instance_uid[:128],
        }
        if one.instance.layout.frames > 1:
            reference["ReferencedFrameNumber"] = one.index + 1
        yield place | ({"SourceImageSequence": reference} if one.instance.sop_instance_uid else {})


def _number(source: Series, offset: int) -> int:
    return abs(source.number or 0) % 10**9 + offset


def _write(
    template: Dataset,
    volumes: Iterable[Volume],
    pixels: Callable[[int, Array], Attributes],
    slices: Sequence[Attributes],
    folder: Path,
    progress: Progress,
) -> Written:
    paths: list[Path] = []

    def attributes(index: int, values: Array) -> Attributes:
        return pixels(len(paths) + index, values) | slices[len(paths) + index]

    def of_series(stage: str, done: int, _: int) -> None:
        progress(stage, len(paths) + done, len(slices))

    for volume in volumes:
        paths += write_files(template, volume, attributes, folder, of_series, first=len(paths))
    return Written(str(template.SeriesInstanceUID), str(template.SOPClassUID), paths)
