"""A job's volumes as the viewer takes them: NIfTI files on one grid, and a list that says what their values are."""

from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pydantic import BaseModel

from petac_imaging.nifti import write_nifti
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.volume import Grid, Unit, Volume, triple
from petac_models.patching.normalisation import robust_level
from petac_service.web.kept import LISTING, Sources
from petac_service.web.making.exam import Exam, read_exam
from petac_validation.measuring.scan import measure_level
from petac_validation.reference import Reference

OUTLINE_MM = 20.0
MOST_VOXELS = 24_000_000  # a browser holds each volume several times over


class Layer(BaseModel):
    unit: Unit
    suv_factor: float | None  # only where the values are a true, corrected activity
    level: float | None  # of a PET's tissue, from which the viewer takes its first window


class Listing(BaseModel):
    patient_id: str
    study_date: str
    layers: dict[str, Layer] = {}
    hottest_mm: tuple[float, float, float] = (0, 0, 0)  # in DICOM's patient coordinates
    reduced: bool = False  # to fit MOST_VOXELS
    scale: float | None = None  # that turns our PET into the reference's unit
    shape_only: bool = False  # the scale was fitted to this scan
    not_compared: str | None = None  # why the reference is of no use


def write_layers(sources: Sources) -> None:
    if sources.view.is_dir():  # made while this request waited its turn
        return
    exam = read_exam(sources)
    header = exam.nac.header
    listing = Listing(patient_id=header.text("PatientID") or "", study_date=header.text("StudyDate") or "")
    nac = exam.nac.volume()
    volumes = {name: volume for name, volume in {"nac": nac, "sct": exam.sct, "ac": exam.ac}.items() if volume}
    suv_factors = {"ac": exam.nac.facts.suv_factor}
    if sources.reference:
        try:
            reference = exam.reference(sources.reference)
            volumes |= _compared(exam, reference, listing)
            suv_factors |= dict.fromkeys(("reference_ac", "difference_ac"), reference.suv_factor)
        except Refusal as refusal:
            listing.not_compared = refusal.message
    grid = _around_the_body(nac, [volume for name, volume in volumes.items() if name in ("sct", "reference_ct")])
    if (excess := prod(grid.shape) / MOST_VOXELS) > 1:
        grid, listing.reduced = grid.with_spacing(triple(np.multiply(grid.spacing_mm, np.cbrt(excess)))), True
    with TemporaryDirectory(dir=sources.view.parent, prefix="draft-") as scratch:
        draft = Path(scratch, "view")
        draft.mkdir()
        for name, volume in volumes.items():
            shown = resample(volume, grid, 0 if name.startswith("difference") else None)
            write_nifti(shown, draft / f"{name}.nii")
            listing.layers[name] = Layer(
                unit=shown.unit,
                suv_factor=suv_factors.get(name) if shown.unit is Unit.BQ_PER_ML else None,
                level=robust_level(shown) if name in ("nac", "ac", "reference_ac") else None,
            )
            if name in ("nac", "ac"):
                listing.hottest_mm = triple(grid.position_mm(np.unravel_index(shown.array.argmax(), grid.shape)))
        (draft / LISTING).write_text(listing.model_dump_json(), encoding="utf-8")
        draft.rename(sources.view)


def _compared(exam: Exam, reference: Reference, listing: Listing) -> dict[str, Volume]:
    """The references, and ours less each of them. There is no difference where the reference saw nothing."""
    volumes: dict[str, Volume] = {}
    if exam.ac and reference.ac:
        level = measure_level(exam.ac, reference)
        listing.scale, listing.shape_only = level.known_scale or level.shape_scale, level.known_scale is None
        difference = resample(exam.ac, reference.grid).array * listing.scale - reference.ac.array
        volumes |= {"reference_ac": reference.ac, "difference_ac": reference.ac.with_array(difference)}
    if exam.sct and reference.ct:
        difference = resample(exam.sct, reference.grid).array - reference.ct.array
        if reference.ct_seen is not None:
            difference *= reference.ct_seen
        volumes |= {"reference_ct": reference.ct, "difference_ct": reference.ct.with_array(difference)}
    return volumes


def _around_the_body(nac: Volume, cts: list[Volume]) -> Grid:
    """The NAC's own voxels, less the air in-plane. Tissue that a synthetic CT has invented stays in view."""
    grid = nac.grid.upright()
    coarse = grid.with_spacing((OUTLINE_MM, OUTLINE_MM, OUTLINE_MM))  # where noise in the air has averaged out
    activity = resample(nac, coarse).array
    body = activity >= min(robust_level(nac), activity.max())
    for ct in cts:
        body |= resample(ct, coarse).array > -900
    found = grid.index(coarse.position_mm(np.argwhere(body)))[:, 1:]
    margin = OUTLINE_MM / np.array(grid.spacing_mm[1:])
    first = np.maximum(found.min(axis=0) - margin, 0).astype(int)
    rows, columns = (np.minimum(found.max(axis=0) + 2 + margin, grid.shape[1:]).astype(int) - first).tolist()
    return grid.box((0, *first), (grid.shape[0], rows, columns))
