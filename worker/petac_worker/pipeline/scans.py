"""The three kinds of scan, and adding to a scan's facts what its user says of it."""

from collections.abc import Mapping
from copy import copy
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from petac_imaging.dicom import Series, Supplied
from petac_imaging.dicom.position import patient_position, posture_facts
from petac_imaging.facts import ScanFacts
from petac_imaging.interfile import ScannerGrid
from petac_imaging.limits import check_extent, check_shape
from petac_imaging.nifti import NiftiScan, sidecar_position
from petac_imaging.nifti_frames import nifti_time_frames
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal
from petac_imaging.time_frames import TimeFrames
from petac_imaging.volume import Unit, Volume
from petac_worker.pipeline.options import Options

_UNITS = {"proportional": Unit.PROPORTIONAL, "bqml": Unit.BQ_PER_ML, "suv": Unit.SUV_BW}
_ACQUISITION_WORDS = {
    "time_of_flight": "reconstructed with time of flight",
    "scatter_corrected": "corrected for scatter",
    "septa": "acquired with septa",
}


@dataclass(frozen=True)
class VolumeScan:
    """A NAC PET that a Python program holds in memory, with what that program says of it."""

    nac: Volume
    facts: ScanFacts
    label: str = "The volume"
    position: str = ""

    def volume(self, progress: Progress = no_progress) -> Volume:
        """Return the values, as the 32-bit floats in one block that the pipeline takes."""
        return self.nac.with_array(np.ascontiguousarray(self.nac.array, np.float32))


Scan = Series | NiftiScan | VolumeScan


def unit_named(units: str | None) -> Unit:
    """Return the unit of a PET that a user names: proportional, which is the default, bqml or suv."""
    if (unit := _UNITS.get(units or "proportional")) is None:
        raise Refusal("bad_option", f"Unknown units. Choose from {', '.join(_UNITS)}.")
    return unit


def nifti_scan(path: Path, units: str | None, supplied: Supplied) -> NiftiScan:
    """Return a NIfTI file as a scan in the units that its user names, and in the position that its sidecar gives."""
    unit, position = unit_named(units), sidecar_position(path)
    facts = replace(_bare_facts("A NIfTI file", unit, supplied), **posture_facts(position))
    return NiftiScan(path, unit, facts, position=position)


def volume_scan(volume: Volume, supplied: Supplied) -> VolumeScan:
    """Return a volume as a scan, unless it is no PET or has an impossible size."""
    if volume.unit not in _UNITS.values():
        raise Refusal("no_nac_series", f"The volume is in {volume.unit}, so it is no PET. Give the NAC PET.")
    scan = VolumeScan(volume, _bare_facts("A volume", volume.unit, supplied))
    check_shape(volume.grid.shape, scan.label)
    check_extent(volume.grid, scan.label)
    return scan


def with_borrowed_facts(scan: Scan, facts: ScanFacts) -> Scan:
    """Return a volume's scan with the facts of the series that it came from. Their SUV factor must be for its unit."""
    if not isinstance(scan, VolumeScan):
        raise Refusal("bad_option", "Facts stand in for the header that a volume lacks. Leave them out for a file.")
    same_unit = scan.nac.unit is (Unit.BQ_PER_ML if facts.scanner.units == "BQML" else Unit.PROPORTIONAL)
    suv_factor = facts.suv_factor if same_unit else scan.facts.suv_factor
    return replace(scan, facts=replace(facts, suv_factor=suv_factor, weight_kg=scan.facts.weight_kg or facts.weight_kg))


def _bare_facts(subject: str, unit: Unit, supplied: Supplied) -> ScanFacts:
    if supplied.given().keys() - {"weight_kg"}:
        raise Refusal("bad_option", f"{subject} has no times to work out an SUV from. Convert it to SUV, and say so.")
    return ScanFacts(weight_kg=supplied.weight_kg, suv_factor=1.0 if unit is Unit.SUV_BW else None)


def time_frames_of(scan: Scan) -> TimeFrames | None:
    """Return the frames of a dynamic or gated scan, or None for a static one."""
    if isinstance(scan, VolumeScan):
        return None
    return scan.time_frames if isinstance(scan, Series) else nifti_time_frames(scan)


def position_of(scan: Scan, options: Options) -> str:
    """Return how the patient lay, such as HFP, or "" if nothing says so. Statements that disagree are refused."""
    template = options.mu.template and options.mu.template.grid
    stated = {
        "its header": patient_position(scan.header) if isinstance(scan, Series) else "",
        "the JSON file beside it": "" if isinstance(scan, Series) else scan.position,
        "the template": template.position if isinstance(template, ScannerGrid) else "",
        "--position": options.position or "",
        "--mu-position": options.mu.position or "",
    }
    if len(positions := set(stated.values()) - {""}) > 1:
        claims = " and ".join(f"{one!r} by {source}" for source, one in stated.items() if one)
        code = "template_mismatch" if stated["the template"] or stated["--mu-position"] else "bad_option"
        raise Refusal(code, f"{scan.label}: The patient's position is {claims}. Correct the one that is wrong.")
    return positions.pop() if positions else ""


def with_position(scan: Scan, options: Options) -> Scan:
    """Return the scan with the patient's position among its facts, wherever that is stated."""
    position = position_of(scan, options)
    return _with_facts(scan, posture_facts(position)) if position else scan


def with_acquisition(scan: Scan, acquisition: Mapping[str, Any]) -> Scan:
    """Return the scan with `Options.acquisition` among its facts. A value that contradicts the header is refused."""
    if acquisition and isinstance(scan, Series):
        stated = asdict(scan.facts) | ({} if scan.header.text("CollimatorType") else {"septa": None})
        for name, value in acquisition.items():
            if stated[name] not in (None, value):
                raise Refusal(
                    "bad_option",
                    f"{scan.label}: Its header says that it is {'' if stated[name] else 'not '}"
                    f"{_ACQUISITION_WORDS[name]}. Leave that option out: it is for scans that do not say.",
                )
    return _with_facts(scan, acquisition)


def _with_facts(scan: Scan, changes: Mapping[str, Any]) -> Scan:
    if (facts := replace(scan.facts, **changes)) == scan.facts:
        return scan
    if not isinstance(scan, Series):
        return replace(scan, facts=facts)
    scan = copy(scan)
    scan.facts = facts
    return scan
