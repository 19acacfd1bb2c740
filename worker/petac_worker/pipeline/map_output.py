"""The output `mu`: the attenuation map, on the grid and in the format that a reconstruction asks for."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from petac_imaging.dicom import Series
from petac_imaging.interfile import POSITIONS, ScannerGrid, write_interfile
from petac_imaging.nifti import write_nifti
from petac_imaging.physics import attenuation_map
from petac_imaging.physics.attenuation import hu_to_mu
from petac_imaging.physics.table import Table
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Grid, Unit, Volume, mapped, triple
from petac_worker.pipeline.options import MapOptions, Options
from petac_worker.pipeline.scans import Scan, position_of

MOST_BODY_LEFT_OUT = 0.002  # a speck that the model has put beside the body is no reason to refuse
MOST_TABLE_LEFT_OUT = 0.05


def write_map(sct: Volume, scan: Scan, options: Options, folder: Path, description: str) -> dict[str, Any]:
    """Write the attenuation map of a synthetic CT that lies on its scan's grid, and return its entry for the report."""
    asked = options.mu
    mu: Volume = mapped(sct, hu_to_mu, Unit.MU_PER_CM)
    try:
        position = _position(scan, options)
        grid, notes = _placed(scan, mu.grid, asked, position)
        table = attenuation_map.table_under(mu, options.table or Table(), scan.facts.prone) if asked.table else None
        if asked.template or table:
            notes += _what_is_missing(mu, grid, table, asked.partial)
        mu = attenuation_map.map_on(mu, grid, table)
        table_name = ("measured" if options.table else "usual") if table else None
        description = " ".join([description, *([f"With the {table_name} table."] if table else []), *notes])
        files = _write(mu, asked, position, folder, description)
    except Refusal as refusal:
        raise Refusal(refusal.code, f"{scan.label}: {refusal.message}") from refusal
    entry = {"unit": mu.unit.value, "files": len(files), "series_uid": None, "sop_class_uid": None, "suv_factor": None}
    return files | entry | {"table": table_name, "notes": notes}


def _position(scan: Scan, options: Options) -> str:
    """Return how the patient lay, or "" if nothing says so and the map does not need it."""
    asked = options.mu
    template = asked.template and asked.template.grid
    position = position_of(scan, options)
    in_scanner_axes = isinstance(template, ScannerGrid) or asked.format == "interfile"
    if position and position not in POSITIONS and (in_scanner_axes or asked.table):
        raise Refusal(
            "bad_option",
            f"The patient's position is {position!r}, and Interfile and the table need one of {', '.join(POSITIONS)}. "
            "Ask for a NIfTI map without the table.",
        )
    if not position and isinstance(template, ScannerGrid) and not isinstance(scan, Series):
        return "HFS"  # as STIR takes it when it writes that image as NIfTI
    if not position and in_scanner_axes:
        raise Refusal(
            "bad_option",
            "Interfile has the scanner's axes, and nothing says how the patient lay. "
            f"Give --position, one of {', '.join(POSITIONS)}.",
        )
    return position


def _placed(scan: Scan, own: Grid, asked: MapOptions, position: str) -> tuple[Grid, list[str]]:
    """Return the map's grid in the scan's coordinates, with a note if that rests on an assumption."""
    if (template := asked.template) is None:
        return own, []
    references = {template.frame_of_reference_uid, scan.frame_of_reference_uid if isinstance(scan, Series) else ""}
    if len(references - {""}) > 1:
        raise Refusal(
            "template_mismatch",
            "The template has another frame of reference, so its coordinates say nothing of where this patient lay. "
            "Give an image of the same exam.",
        )
    if isinstance(template.grid, Grid):
        return template.grid, []
    grid = template.grid.in_patient(position)
    if not (isinstance(scan, Series) and template.grid.is_on_axis):
        return grid, []
    # DICOM does not say where the gantry was, and such a template does not say where the patient was.
    lengths_mm = [one.upright().extent_mm[0] for one in (grid, own)]
    if abs(lengths_mm[0] - lengths_mm[1]) > 2 * attenuation_map.SLACK_MM:
        raise Refusal(
            "template_mismatch",
            f"The template is {lengths_mm[0]:.0f} mm long and the scan {lengths_mm[1]:.0f} mm, and the template does "
            "not say where along the patient it lies. Give the NAC of that bed position, or a DICOM or NIfTI template.",
        )
    on_axis_mm = _middle_mm(grid) * (0, 0, 1)
    return replace(grid, origin_mm=triple(grid.origin_mm + _middle_mm(own) - on_axis_mm)), [
        "The template is in the scanner's coordinates. The middle of the NAC was taken as the middle of the scanner."
    ]


def _what_is_missing(mu: Volume, grid: Grid, table: Volume | None, partial: bool) -> list[str]:
    """Refuse a grid on which the map is incomplete. Where that is allowed, return a sentence for each lack."""
    if (body := attenuation_map.share_of_body_outside(mu, grid)) == 1:
        apart_mm = np.linalg.norm(_middle_mm(grid) - _middle_mm(mu.grid))
        raise Refusal(
            "template_mismatch",
            f"The template holds none of the body: its middle lies {apart_mm:.0f} mm from the scan's. "
            "Give an image in the same coordinates as the NAC.",
        )
    lacks = []
    if body > MOST_BODY_LEFT_OUT:
        lacks.append(f"The map's grid leaves out {100 * body:.3g} % of the body.")
    if attenuation_map.reaches_past_the_scan(mu, grid):
        lacks.append("The map's grid reaches past an end of the scan, where the body goes on and the map is empty.")
    if table and (share := attenuation_map.share_of_table_outside(table, grid)) > MOST_TABLE_LEFT_OUT:
        lacks.append(f"The map's grid leaves out {100 * share:.0f} % of the table.")
    if lacks and not partial:
        raise Refusal(
            "template_mismatch",
            f"{' '.join(lacks)} Give a template that fits, or --mu-partial if that is meant, as for one bed position.",
        )
    return lacks


def _write(mu: Volume, asked: MapOptions, position: str, folder: Path, description: str) -> dict[str, str]:
    if asked.format == "nifti":
        write_nifti(mu, folder / "mu.nii.gz", description)
        return {"path": "mu.nii.gz"}
    template = asked.template and asked.template.grid
    first_mm = template.first_mm if isinstance(template, ScannerGrid) else None
    return {"path": "mu.hv", "data_path": write_interfile(mu, folder / "mu.hv", position, first_mm, description).name}


def _middle_mm(grid: Grid) -> np.ndarray:
    return grid.position_mm((np.asarray(grid.shape) - 1) / 2)
