"""The volumes that the viewer shows, each written when it is first asked for, in a child process of the gateway.

A layer is a NIfTI file of float32 on an upright grid, cropped in-plane to the body. Its comment extension holds a
`Layer` as JSON. It is read back from the job's series, so that the page shows just what was delivered.
"""

from math import prod
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from petac_imaging.dicom import Kind, choose_one, find_series
from petac_imaging.drafts import draft_of
from petac_imaging.nifti import write_nifti
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.volume import Grid, Triple, Unit, Volume, triple
from petac_models.patching.normalisation import robust_level

OUTLINE_MM = 20.0
BODY_ABOVE_HU = -900.0
CORRECTED_ABOVE_LEVELS = 0.25  # which keeps the fat
NAC_ABOVE_LEVELS = 0.5  # less lets in the halo around the body, and more may cut into it
MOST_VOXELS = 64_000_000  # 256 MB in the browser, which holds three volumes at once


class HotSpotValues(BaseModel):
    """The highest values in one hot spot, both in the reference's unit."""

    position_mm: Triple
    ours: float
    reference: float


class Comparison(BaseModel):
    """How petac's PET compares with the reference."""

    scale: float  # that turns our PET into the reference's unit
    shape_only: bool  # the scale was fitted to this scan
    hot_spots: list[HotSpotValues]  # worst first


class Layer(BaseModel):
    """Where the voxels of one of the viewer's volumes lie, and what their values are."""

    grid: Grid
    unit: Unit
    reduced: bool  # to fit MOST_VOXELS
    suv_factor: float | None = None  # only where the values are a true activity
    level: float | None = None  # of a PET's tissue, from which the viewer takes its first window
    time_frames: int = 1
    gated: bool = False
    comparison: Comparison | None = None  # of the difference of the PETs


def write_series_layer(folder: Path, time_frame: int | None, target: Path) -> None:
    """Write the series in `folder` as a layer. Of a dynamic or gated one, that is `time_frame` or else the last."""
    if target.is_file():  # written while this request waited its turn
        return
    # The draft is made before anything is read, so that no image is written into a folder that DELETE has removed.
    with draft_of(target) as draft:
        series = choose_one(find_series([folder]))
        frames, count = series.time_frames, len(series.stacks)
        # An early frame may show no body, so the last one decides the crop and the window of all.
        shown = last = frames.volume(count - 1) if frames else series.volume()
        if time_frame is not None:
            if not frames or time_frame >= count:
                raise Refusal("not_found", "The image has no such frame. Reload the page.")
            shown = frames.volume(time_frame)
        facts: dict[str, object] = {"time_frames": count, "gated": bool(frames and frames.gated)}
        if last.unit is not Unit.HU:
            suv_factor = series.held_against(last).facts.suv_factor if last.unit is Unit.BQ_PER_ML else None
            facts |= {"level": robust_level(last), "suv_factor": suv_factor}
        levels = NAC_ABOVE_LEVELS if series.kind is Kind.NAC else CORRECTED_ABOVE_LEVELS
        write_layer(shown, around_the_body(last, levels=levels), draft, **facts)


def write_layer(volume: Volume, grid: Grid, path: Path, **facts: object) -> None:
    """Write a volume's values on `grid`, or on a coarser one if a browser could not hold them."""
    if reduced := (excess := prod(grid.shape) / MOST_VOXELS) > 1:
        grid = grid.with_spacing(triple(np.multiply(grid.spacing_mm, np.cbrt(excess))))
    layer = Layer.model_validate({"grid": grid, "unit": volume.unit, "reduced": reduced} | facts)
    write_nifti(resample(volume, grid), path, layer.model_dump_json())


def around_the_body(*volumes: Volume, levels: float = CORRECTED_ABOVE_LEVELS) -> Grid:
    """Return the volumes' grid, upright and cropped in-plane to all that any of them shows as tissue.

    In a PET, that is what lies above `levels` times its level.
    """
    grid = volumes[0].grid.upright()
    coarse = grid.with_spacing((OUTLINE_MM, OUTLINE_MM, OUTLINE_MM))  # where noise in the air has averaged out
    body = np.zeros(coarse.shape, bool)
    for volume in volumes:
        values = resample(volume, coarse).array
        least = BODY_ABOVE_HU if volume.unit is Unit.HU else levels * robust_level(volume)
        body |= values >= min(least, values.max())
    found = grid.index(coarse.position_mm(np.argwhere(body)))[:, 1:]
    margin = OUTLINE_MM / np.array(grid.spacing_mm[1:])
    first = np.maximum(found.min(axis=0) - margin, 0).astype(int)
    rows, columns = (np.minimum(found.max(axis=0) + 2 + margin, grid.shape[1:]).astype(int) - first).tolist()
    return grid.box((0, *first), (grid.shape[0], rows, columns))
