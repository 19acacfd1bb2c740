"""A simulated volume as the series that a scanner would have written, for the demo and for tests."""

import hashlib
from collections.abc import Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal

from pydicom import Dataset, uid

from petac_imaging.dicom.suv.decay import decayed
from petac_imaging.dicom.suv.quantity import Injection
from petac_imaging.dicom.writing.files import Attributes, derived_uid, write_files
from petac_imaging.dicom.writing.modalities import (
    ct_pixels,
    describe_ct,
    describe_pet,
    frame_timing,
    injection_item,
    pet_pixels,
    put_position_codes,
)
from petac_imaging.dicom.writing.template import code, date_and_time, new_template, placed, put
from petac_imaging.facts import ScanFacts
from petac_imaging.volume import Array, Unit, Volume

_WEIGHT_KG = 70
_HALF_LIFE_S = 6586.2
_SCANNED = datetime(2025, 1, 1, 11)
_INJECTED = _SCANNED - timedelta(hours=1)
_METHODS = {None: "OSEM", True: "OSEM TOF", False: "OSEM non-TOF"}  # by time of flight
_SERIES = {"ct": (1, "Phantom CT"), "nac": (2, "Phantom PET NAC"), "ac": (3, "Phantom PET AC")}


def write_phantom_series(
    volume: Volume,
    folder: Path,
    kind: Literal["nac", "ac", "ct"] = "nac",
    *,
    exam: str = "demo",
    patient: str | None = None,
    suv_factor: float | None = None,
    facts: ScanFacts | None = None,
    attributes: Mapping[str, object] | None = None,
) -> list[Path]:
    """Write a volume as a series. Those with the same `exam` share a study and a frame of reference.

    The dose is chosen to give `suv_factor`. With `facts`, the header states those, and gives their SUV factor.
    `attributes` sets elements by keyword, or with None removes them.
    """
    grid = volume.grid
    number, description = _SERIES[kind]
    series_uid = derived_uid(exam, kind, hashlib.sha256(volume.array.tobytes()).hexdigest())
    sop_class_uid = uid.CTImageStorage if kind == "ct" else uid.PositronEmissionTomographyImageStorage
    template = new_template(sop_class_uid, series_uid, number, description, grid)
    stated = facts or ScanFacts(suv_factor=suv_factor)
    position = "HFP" if stated.prone else "HFS"
    if kind == "ct":
        describe_ct(template)
        put(template, PatientPosition=position, **date_and_time("Series", _SCANNED))
    else:
        _describe_emission(template, volume, kind == "ac", stated)
        if facts:
            put_position_codes(template, position)
    _describe_exam(template, exam, patient or exam, stated)
    for keyword, value in (attributes or {}).items():
        put(template, **{keyword: value})
        if value is None:
            del template[keyword]
    pixels = ct_pixels if kind == "ct" else pet_pixels([volume])

    def attributes_of(index: int, values: Array) -> Attributes:
        return pixels(index, values) | placed(grid.position_mm((index, 0, 0)), grid)

    return write_files(template, volume, attributes_of, folder)


def _describe_exam(template: Dataset, exam: str, patient: str, facts: ScanFacts) -> None:
    put(
        template,
        **date_and_time("Study", _SCANNED),
        PatientName=f"Phantom^{patient}",
        PatientID=f"PHANTOM-{patient}",
        PatientSex="O",
        PatientAge=f"{int(facts.age_years or 50):03}Y",
        PatientSize=1.75,
        PatientWeight=facts.weight_kg or _WEIGHT_KG,
        StudyInstanceUID=derived_uid(exam, "study"),
        StudyID="1",
        StudyDescription="Simulated phantom",
        FrameOfReferenceUID=derived_uid(exam, "frame of reference"),
        BodyPartExamined="WHOLEBODY",
        Manufacturer="Simulated",
        ManufacturerModelName="Phantom scanner",
        DeviceSerialNumber="1",
        SoftwareVersions="1",
    )


def _describe_emission(template: Dataset, volume: Volume, corrected: bool, facts: ScanFacts) -> None:
    describe_pet(template, volume, "START", _SCANNED)
    weight_g, left = 1000 * (facts.weight_kg or _WEIGHT_KG), decayed(_INJECTED, _SCANNED, _HALF_LIFE_S)
    dose_bq = weight_g / facts.suv_factor / left if facts.suv_factor else 300e6
    drug = put(
        injection_item(Injection(dose_bq, _HALF_LIFE_S, _INJECTED)),
        Radiopharmaceutical="Fluorodeoxyglucose" if facts.tracer in (None, "FDG") else facts.tracer,
        RadionuclideCodeSequence=[code("77004003", "SCT", "^18^Fluorine")],
    )
    terms = ["DECY", "NORM", *["DCAL"] * (volume.unit is not Unit.PROPORTIONAL), *["ATTN"] * corrected]
    terms += ["SCAT"] * bool(corrected or facts.scatter_corrected)
    put(
        template,
        **frame_timing(_SCANNED, 120, _SCANNED, _HALF_LIFE_S, corrected=True),
        CorrectedImage=terms,
        ReconstructionMethod=_METHODS[facts.time_of_flight],
        CollimatorType="RING" if facts.septa else "",
        RadiopharmaceuticalInformationSequence=[drug],
    )
    if corrected:
        put(template, AttenuationCorrectionMethod="measured")
