"""The files that the page derives from a job's images: the viewer's volumes, and the figures of a comparison.

The images are read back from the job's folder, so that the page shows just what was delivered. All of this runs in a
child process of the gateway.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from petac_imaging.dicom import Series, choose_one, find_series
from petac_imaging.drafts import draft_of
from petac_imaging.nifti import write_nifti
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.volume import Grid, Unit, Volume, triple
from petac_models.patching.normalisation import robust_level
from petac_service.web.job_files import LISTING, JobFiles
from petac_validation.measuring.scan import measure_level, measure_scan
from petac_validation.pairing import read_reference
from petac_validation.records import ScanLabel, ScanRecord, groups_of
from petac_validation.reference import Reference
from petac_validation.report.rendering import render_html
from petac_validation.report.summary import build_report

OUTLINE_MM = 20.0
MOST_VOXELS = 24_000_000  # a browser holds each volume several times over


class Layer(BaseModel):
    """What the values of one of the viewer's volumes are."""

    unit: Unit
    suv_factor: float | None  # only where the values are a true, corrected activity
    level: float | None  # of a PET's tissue, from which the viewer takes its first window


class Listing(BaseModel):
    """What the viewer is told of a job before it loads the volumes."""

    patient_id: str
    study_date: str
    layers: dict[str, Layer] = {}
    hottest_mm: tuple[float, float, float] = (0, 0, 0)  # in DICOM's patient coordinates
    time_frames: int = 1  # of which the last is shown
    reduced: bool = False  # to fit MOST_VOXELS
    scale: float | None = None  # that turns our PET into the reference's unit
    shape_only: bool = False  # the scale was fitted to this scan
    not_compared: str | None = None  # why the reference is of no use


@dataclass(frozen=True)
class JobImages:
    """A finished job's input and outputs."""

    nac: Series
    sct: Volume | None
    ac: Volume | None

    def reference(self, folder: Path) -> Reference:
        """Read the corrected PET and the CT in `folder` as the reference for this NAC."""
        return read_reference(self.nac, _series_in(folder / "ac"), _series_in(folder / "ct"))


def write_layers(files: JobFiles) -> None:
    """Write the viewer's folder: the job's volumes as NIfTI files on one grid, and their listing."""
    if files.view.is_dir():  # written while this request waited its turn
        return
    # The draft is made before anything is read, so that no image is written into a folder that DELETE has removed.
    with draft_of(files.view) as draft:
        draft.mkdir()
        _write_layers(files, draft)


def write_record(files: JobFiles, name: str, job_report: Mapping[str, Any]) -> None:
    """Measure a job against its reference, and write the figures into the reference's folder."""
    assert files.reference, "only a job with a reference is measured"
    with draft_of(files.record) as draft:
        images = _read_images(files)
        facts = images.nac.facts
        label = ScanLabel(name=name, patient=images.nac.patient_key, scanner=facts.scanner, groups=groups_of(facts))
        reference = images.reference(files.reference)
        record = measure_scan(
            label, images.sct, images.ac, reference, checks=job_report["checks"], overridden=job_report["overridden"]
        )
        draft.write_text(record.model_dump_json(), encoding="utf-8")


def report_page(records: list[Path], model: str, model_sha256: str, left_out: Mapping[str, str]) -> str:
    """Return the validation report of the records that `write_record` wrote, as HTML."""
    scans = [ScanRecord.model_validate_json(path.read_bytes()) for path in records]
    return render_html(build_report(scans, model, model_sha256, left_out))


def _read_images(files: JobFiles) -> JobImages:
    sct, ac = _series_in(files.result / "sct"), _series_in(files.result / "ac")
    return JobImages(choose_one(find_series([files.input])), sct.volume() if sct else None, _shown(ac) if ac else None)


def _shown(pet: Series) -> Volume:
    """Return a PET's only volume, or its last time frame."""
    return frames.volume(frames.count - 1) if (frames := pet.time_frames) else pet.volume()


def _series_in(folder: Path) -> Series | None:
    return choose_one(find_series([folder])) if folder.is_dir() else None


def _write_layers(files: JobFiles, folder: Path) -> None:
    images = _read_images(files)
    header = images.nac.header
    listing = Listing(patient_id=header.text("PatientID") or "", study_date=header.text("StudyDate") or "")
    nac, listing.time_frames = _shown(images.nac), len(images.nac.stacks)
    volumes = {name: volume for name, volume in {"nac": nac, "sct": images.sct, "ac": images.ac}.items() if volume}
    suv_factors = {"ac": images.nac.held_against(images.ac or nac).facts.suv_factor}
    if files.reference:
        try:
            reference = images.reference(files.reference)
            volumes |= _compared(images, reference, listing)
            suv_factors |= dict.fromkeys(("reference_ac", "difference_ac"), reference.suv_factor)
        except Refusal as refusal:
            listing.not_compared = refusal.message
    grid = _around_the_body(nac, [volume for name, volume in volumes.items() if name in ("sct", "reference_ct")])
    if (excess := prod(grid.shape) / MOST_VOXELS) > 1:
        grid, listing.reduced = grid.with_spacing(triple(np.multiply(grid.spacing_mm, np.cbrt(excess)))), True
    for name, volume in volumes.items():
        shown = resample(volume, grid, 0 if name.startswith("difference") else None)
        write_nifti(shown, folder / f"{name}.nii")
        listing.layers[name] = Layer(
            unit=shown.unit,
            suv_factor=suv_factors.get(name) if shown.unit is Unit.BQ_PER_ML else None,
            level=robust_level(shown) if name in ("nac", "ac", "reference_ac") else None,
        )
        if name in ("nac", "ac"):
            listing.hottest_mm = triple(grid.position_mm(np.unravel_index(shown.array.argmax(), grid.shape)))
    (folder / LISTING).write_text(listing.model_dump_json(), encoding="utf-8")


def _compared(images: JobImages, reference: Reference, listing: Listing) -> dict[str, Volume]:
    """Return the references, and petac's volumes minus them. The difference is 0 where the reference saw nothing."""
    volumes: dict[str, Volume] = {}
    if images.ac and reference.ac:
        level = measure_level(images.ac, reference)
        listing.scale, listing.shape_only = level.known_scale or level.shape_scale, level.known_scale is None
        difference = resample(images.ac, reference.grid).array * listing.scale - reference.ac.array
        volumes |= {"reference_ac": reference.ac, "difference_ac": reference.ac.with_array(difference)}
    if images.sct and reference.ct:
        difference = resample(images.sct, reference.grid).array - reference.ct.array
        if reference.ct_seen is not None:
            difference *= reference.ct_seen
        volumes |= {"reference_ct": reference.ct, "difference_ct": reference.ct.with_array(difference)}
    return volumes


def _around_the_body(nac: Volume, cts: list[Volume]) -> Grid:
    """Return the NAC's grid, cropped in-plane to the body. Tissue that a synthetic CT has invented stays in view."""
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
