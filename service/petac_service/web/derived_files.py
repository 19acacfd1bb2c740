"""What the page derives from a job's images and their reference: the layers and the figures of a comparison.

The images are read back from the job's folder, so that the page shows just what was delivered. All of this runs in a
child process of the gateway.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from petac_imaging.dicom import Series, choose_one, find_series
from petac_imaging.drafts import draft_of
from petac_imaging.resample import resample
from petac_imaging.volume import Unit, Volume
from petac_models.patching.normalisation import robust_level
from petac_service.web.job_files import JobFiles
from petac_service.web.layers import Comparison, HotSpotValues, around_the_body, write_layer
from petac_validation.measuring.automatic import find_hot_spots
from petac_validation.measuring.scan import hot_spot_values, measure_level, measure_scan
from petac_validation.pairing import read_reference
from petac_validation.records import ScanLabel, ScanRecord, groups_of
from petac_validation.reference import Reference
from petac_validation.report.rendering import render_html
from petac_validation.report.summary import build_report


@dataclass(frozen=True)
class JobImages:
    """A finished job's input and outputs."""

    nac: Series
    sct: Volume | None
    ac: Volume | None

    def reference(self, folder: Path) -> Reference:
        """Read the corrected PET and the CT in `folder` as the reference for this NAC."""
        return read_reference(self.nac, _series_in(folder / "ac"), _series_in(folder / "ct"))


def write_comparison(files: JobFiles) -> None:
    """Write the references as the viewer's layers, and petac's images minus them."""
    assert files.reference, "only a job with a reference is compared"
    if files.comparison.is_dir():  # written while this request waited its turn
        return
    # The draft is made before anything is read, so that no image is written into a folder that DELETE has removed.
    with draft_of(files.comparison) as draft:
        draft.mkdir()
        images = _read_images(files)
        reference = images.reference(files.reference)
        if images.ac and reference.ac:
            _write_pet_layers(images.ac, reference.ac, reference, draft)
        if images.sct and reference.ct:
            _write_ct_layers(images.sct, reference.ct, reference, draft)


def write_record(files: JobFiles, name: str, job_report: Mapping[str, Any]) -> ScanRecord:
    """Measure a job against its reference, write the figures into the reference's folder, and return them."""
    assert files.reference, "only a job with a reference is measured"
    with draft_of(files.record) as draft:
        images = _read_images(files)
        facts = images.nac.facts
        label = ScanLabel(name=name, patient=images.nac.patient_key, scanner=facts.scanner, groups=groups_of(facts))
        record = measure_scan(
            label,
            images.sct,
            images.ac,
            images.reference(files.reference),
            checks=job_report["checks"],
            overridden=job_report["overridden"],
            calibrated=job_report["calibration"] is not None,
        )
        draft.write_text(record.model_dump_json(), encoding="utf-8")
    return record


def report_page(
    records: list[ScanRecord], model: str, model_sha256: str, left_out: Mapping[str, str], links: Mapping[str, str]
) -> str:
    """Return the validation report of some jobs' records, as HTML."""
    return render_html(build_report(records, model, model_sha256, left_out), links)


def _read_images(files: JobFiles) -> JobImages:
    sct, ac = _series_in(files.result / "sct"), _series_in(files.result / "ac")
    return JobImages(choose_one(find_series([files.input])), sct.volume() if sct else None, _shown(ac) if ac else None)


def _shown(pet: Series) -> Volume:
    """Return a PET's only volume, or its last time frame."""
    return frames.volume(frames.count - 1) if (frames := pet.time_frames) else pet.volume()


def _series_in(folder: Path) -> Series | None:
    return choose_one(find_series([folder])) if folder.is_dir() else None


def _write_pet_layers(ac: Volume, truth: Volume, reference: Reference, folder: Path) -> None:
    level = measure_level(ac, reference)
    scale = level.known_scale or level.shape_scale
    ours = truth.with_array(resample(ac, reference.grid).array * scale)
    hot_spots = []
    for spot in hot_spot_values(ours, truth, find_hot_spots(truth, reference.body), None):
        peak = float(truth.array[tuple(np.rint(truth.grid.index(spot.position_mm)).astype(int))])
        hot_spots.append(HotSpotValues(position_mm=spot.position_mm, ours=spot.max_ratio * peak, reference=peak))
    hot_spots.sort(key=lambda spot: -abs(spot.ours / spot.reference - 1))
    comparison = Comparison(scale=scale, shape_only=level.known_scale is None, hot_spots=hot_spots)
    grid, suv_factor = around_the_body(truth, ours), reference.suv_factor if truth.unit is Unit.BQ_PER_ML else None
    write_layer(truth, grid, folder / "reference_ac.nii", suv_factor=suv_factor, level=robust_level(truth))
    difference = truth.with_array(ours.array - truth.array)
    write_layer(difference, grid, folder / "difference_ac.nii", suv_factor=suv_factor, comparison=comparison)


def _write_ct_layers(sct: Volume, truth: Volume, reference: Reference, folder: Path) -> None:
    ours = resample(sct, reference.grid)
    difference = ours.array - truth.array
    if reference.ct_seen is not None:
        difference *= reference.ct_seen
    grid = around_the_body(truth, ours)
    write_layer(truth, grid, folder / "reference_ct.nii")
    write_layer(truth.with_array(difference), grid, folder / "difference_ct.nii")
