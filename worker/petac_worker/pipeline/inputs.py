"""Finding the scans in what a user points at, and adding what the user says of them."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from petac_imaging.dicom import Found, Kind, Series, Supplied, choose_nac, choose_one, find_series
from petac_imaging.dicom.discovery import require_series
from petac_imaging.facts import ScanFacts
from petac_imaging.interfile import is_interfile, read_interfile_grid
from petac_imaging.nifti import NiftiScan, is_nifti, read_nifti, read_nifti_grid
from petac_imaging.nifti_frames import nifti_time_frames
from petac_imaging.progress import Progress
from petac_imaging.refusal import Refusal
from petac_imaging.time_frames import TimeFrames
from petac_imaging.volume import Unit
from petac_worker.pipeline.options import MapTemplate

if TYPE_CHECKING:
    from petac_imaging.physics.table import MeasuredTable

Scan = Series | NiftiScan
_NIFTI_UNITS = {"proportional": Unit.PROPORTIONAL, "bqml": Unit.BQ_PER_ML, "suv": Unit.SUV_BW}
_ACQUISITION_WORDS = {
    "time_of_flight": "reconstructed with time of flight",
    "scatter_corrected": "corrected for scatter",
    "septa": "acquired with septa",
}


@dataclass
class Inputs:
    """The scans to process, and what else the input held."""

    scans: list[Scan] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)  # each other series, and why
    unreadable: list[Refusal] = field(default_factory=list)  # zips and folders that may have held a scan


def gather(
    inputs: Sequence[Path | Scan], series_uid: str | None, supplied: Supplied, units: str | None, progress: Progress
) -> Inputs:
    """Find the NAC scans among paths and scans, and give a single one the weight, dose and times in `supplied`."""
    paths = [one for one in inputs if isinstance(one, Path)]
    gathered = Inputs(scans=[one for one in inputs if not isinstance(one, Path)])
    nifti_paths = list(dict.fromkeys(filter(is_nifti, paths)))
    if not nifti_paths:
        refuse_units(units)
    gathered.scans += [nifti_scan(path, units, supplied) for path in nifti_paths]
    if (others := [path for path in paths if not is_nifti(path)]) or not gathered.scans:
        _add_dicom(gathered, others, series_uid, progress)
    if supplied.given():
        if len(gathered.scans) > 1:
            raise Refusal(
                "bad_option",
                f"A weight, dose or time belongs to one scan, and the input holds {len(gathered.scans)}. "
                "Choose one with --series.",
            )
        gathered.scans = [one.supplied_with(supplied) if isinstance(one, Series) else one for one in gathered.scans]
    return gathered


def refuse_units(units: str | None) -> None:
    """Refuse units that were given for DICOM input."""
    if units:
        raise Refusal("bad_option", "Units can be given for a NIfTI file only: DICOM states its own. Leave them out.")


def nifti_scan(path: Path, units: str | None, supplied: Supplied) -> NiftiScan:
    """Return a NIfTI file as a scan in the units that its user names."""
    if (unit := _NIFTI_UNITS.get(units or "proportional")) is None:
        raise Refusal("bad_option", f"Unknown units. Choose from {', '.join(_NIFTI_UNITS)}.")
    if supplied.given().keys() - {"weight_kg"}:
        raise Refusal("bad_option", "A NIfTI file has no times to work out an SUV from. Convert it to SUV, and say so.")
    facts = ScanFacts(weight_kg=supplied.weight_kg, suv_factor=1.0 if unit is Unit.SUV_BW else None)
    return NiftiScan(path, unit, facts)


def time_frames_of(scan: Scan) -> TimeFrames | None:
    """Return the frames of a dynamic or gated scan, or None for a static one."""
    return scan.time_frames if isinstance(scan, Series) else nifti_time_frames(scan)


def with_acquisition(scan: Scan, acquisition: Mapping[str, Any]) -> Scan:
    """Return the scan with `Options.acquisition` among its facts. A value that contradicts the header is refused."""
    if not acquisition:
        return scan
    facts = replace(scan.facts, **acquisition)
    if isinstance(scan, NiftiScan):
        return replace(scan, facts=facts)
    stated = asdict(scan.facts) | ({} if scan.header.text("CollimatorType") else {"septa": None})
    for name, value in acquisition.items():
        if stated[name] not in (None, value):
            raise Refusal(
                "bad_option",
                f"{scan.label}: Its header says that it is {'' if stated[name] else 'not '}{_ACQUISITION_WORDS[name]}. "
                "Leave that option out: it is for scans that do not say.",
            )
    scan = copy(scan)
    scan.facts = facts
    return scan


def read_table(ct: Path | Series, progress: Progress) -> "MeasuredTable":
    """Measure the patient table in a CT: a series, the only CT in a folder or zip, or a NIfTI file in HU."""
    from petac_imaging.physics.table import measure_table  # slow to import

    try:
        if isinstance(ct, Path) and is_nifti(ct):
            volume = read_nifti(ct, Unit.HU)
        else:
            volume = _only_ct(find_series([ct], progress) if isinstance(ct, Path) else Found([ct], [])).volume(progress)
    except Refusal as refusal:
        raise Refusal(refusal.code, f"The CT for the table: {refusal.message}") from refusal
    return measure_table(volume)


def read_template(image: Path | Series, progress: Progress) -> MapTemplate:
    """Read the grid of a series, of the only one in a folder or zip, of a NIfTI file or of an Interfile header."""
    try:
        if isinstance(image, Path) and is_nifti(image):
            return MapTemplate(read_nifti_grid(image))
        if isinstance(image, Path) and is_interfile(image):
            return MapTemplate(read_interfile_grid(image))
        found = find_series([image], progress) if isinstance(image, Path) else Found([image], [])
        if len(found.series) > 1:
            raise Refusal("several_series", f"It holds {len(found.series)} series. Give a folder with one of them.")
        series = choose_one(found)
        return MapTemplate(series.grid, series.frame_of_reference_uid)
    except Refusal as refusal:
        raise Refusal(refusal.code, f"The template for the map: {refusal.message}") from refusal


def _only_ct(found: Found) -> Series:
    require_series(found)
    cts = [series for series in found.series if series.kind is Kind.CT]
    if not cts:
        raise Refusal("no_table", "It holds no CT series. Give a CT from this scanner, of any patient.")
    if len(cts) > 1:
        labels = ", ".join(series.label for series in cts[:5])
        raise Refusal("several_series", f"It holds {len(cts)} CT series: {labels}. Give a folder with one of them.")
    return cts[0]


def _add_dicom(gathered: Inputs, paths: Sequence[Path], series_uid: str | None, progress: Progress) -> None:
    found = find_series(paths, progress)
    try:
        chosen = choose_nac(found, series_uid)
    except Refusal as refusal:
        if not gathered.scans:
            raise
        gathered.unreadable.append(refusal)
        return
    gathered.scans += chosen
    if series_uid is None:
        gathered.passed_over = [
            f"{one.label}: {one.reason if one.kind is Kind.OTHER else one.kind}"
            for one in found.series
            if one not in chosen
        ]
        gathered.unreadable = [
            Refusal(one.refusal.code, f"{one.name!r}: {one.refusal}") for one in found.unexplained() if one.refusal
        ]
