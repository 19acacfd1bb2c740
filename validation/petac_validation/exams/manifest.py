"""The exams of a CSV file that lists NIfTI files."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage

from petac_imaging.dicom.position import PATIENT_POSITIONS, posture_facts
from petac_imaging.facts import ScanFacts, Scanner
from petac_imaging.nifti import read_nifti, sidecar_position
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.volume import Grid, Unit, Volume
from petac_validation.exams.contours import label_volume
from petac_validation.exams.sources import ExamSource, PairedExam, require_pair
from petac_validation.exams.spreadsheet import CsvLine, identifier, read_lines
from petac_validation.records import groups_of
from petac_validation.reference import build_reference

UNITS = {"Bq/mL": Unit.BQ_PER_ML, "SUV": Unit.SUV_BW, "SUVbw": Unit.SUV_BW, "proportional": Unit.PROPORTIONAL}
YES_OR_NO = {"yes": True, "no": False, "true": True, "false": False, "1": True, "0": False}
_OPTIONAL = (
    *("ac", "ct", "lesions", "nac_unit", "ac_unit", "suv_factor"),
    *("tracer", "scanner", "weight_kg", "age_years", "position", "simulated"),
)


def manifest_sources(path: Path) -> list[ExamSource]:
    """Return the exams that a manifest lists. Every line is checked before any image is read."""
    sources = []
    first_lines: dict[Path, int] = {}
    for line in read_lines(path, ("patient", "nac"), _OPTIONAL):
        patient = identifier(line.required("patient"))
        if (first := first_lines.setdefault(line.file("nac"), line.number)) != line.number:
            raise line.fault(f"its NAC is that of line {first}. Remove one of them.")
        if not (line.text("ac") or line.text("ct")):
            raise line.fault("it has neither `ac` nor `ct`. Give at least one.")
        nac_unit, ac_unit = (line.choice(column, UNITS) or Unit.PROPORTIONAL for column in ("nac_unit", "ac_unit"))
        simulated = bool(line.choice("simulated", YES_OR_NO))
        load = partial(_read_exam, line, _facts(line, nac_unit), nac_unit, ac_unit, simulated)
        sources.append(ExamSource(patient, f"{path.name}, line {line.number}", load))
    return sources


def _facts(line: CsvLine, nac_unit: Unit) -> ScanFacts:
    tracer = line.text("tracer")
    position = line.choice("position", {one: one for one in PATIENT_POSITIONS}) or sidecar_position(line.file("nac"))
    return ScanFacts(
        scanner=Scanner(model=line.text("scanner") or ""),
        tracer=tracer and tracer.upper(),
        age_years=line.positive("age_years", 120),
        weight_kg=line.positive("weight_kg", 700),
        suv_factor=1.0 if nac_unit is Unit.SUV_BW else line.positive("suv_factor", 1),
        **posture_facts(position),
    )


def _read_exam(line: CsvLine, facts: ScanFacts, nac_unit: Unit, ac_unit: Unit, simulated: bool) -> PairedExam:
    nac = _volume(line, "nac", nac_unit)
    ac = _volume(line, "ac", ac_unit) if line.text("ac") else None
    ct = _volume(line, "ct", Unit.HU) if line.text("ct") else None
    if ct is not None and ct.array.min() > -500:
        raise line.fault("`ct` has no air below -500, so it is not in HU. Give the CT in Hounsfield units.")
    factor = line.positive("suv_factor", 1)
    if (nac_unit, ac_unit, factor) == (Unit.SUV_BW, Unit.BQ_PER_ML, None):
        raise line.fault("`nac` is in SUV and `ac` in Bq/mL. Give the `suv_factor` between them.")
    reference = replace(build_reference(nac.grid, ac, ct, facts.suv_factor, factor), simulated=simulated)
    if line.text("lesions"):
        labels = _lesion_labels(_volume(line, "lesions", Unit.LABEL), reference.grid)
        reference = replace(reference, lesion_labels=labels, lesions={n: {} for n in range(1, int(labels.max()) + 1)})
    require_pair(nac, reference)
    return PairedExam(nac, facts, reference, groups_of(facts))


def _volume(line: CsvLine, column: str, unit: Unit) -> Volume:
    # A file's name may hold a patient's, and a report shows these messages.
    if not (path := line.file(column)).is_file():
        raise line.fault(f"the file under `{column}` does not exist. Give its path from the manifest's folder.")
    try:
        return read_nifti(path, unit)
    except Refusal as refusal:
        raise line.fault(f"under `{column}`: {refusal.message}") from refusal


def _lesion_labels(drawn: Volume, grid: Grid) -> np.ndarray:
    """Label one lesion for each value, or for each connected part where there is only one value."""
    array = np.rint(resample(drawn, grid).array).clip(min=0).astype(np.int32)
    if len(np.unique(array[array > 0])) == 1:
        array, _ = ndimage.label(array, np.ones((3, 3, 3)))
    parts = ndimage.value_indices(array, ignore_value=0).values()
    return label_volume([np.ravel_multi_index(part, grid.shape) for part in parts], grid)
