"""From what a user points at to the scans in it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from petac_imaging.dicom import Kind, Series, Supplied, choose_nac, find_series
from petac_imaging.facts import ScanFacts
from petac_imaging.nifti import NiftiScan, is_nifti
from petac_imaging.progress import Progress
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Unit

Scan = Series | NiftiScan
_NIFTI_UNITS = {"proportional": Unit.PROPORTIONAL, "bqml": Unit.BQ_PER_ML, "suv": Unit.SUV_BW}


@dataclass
class Inputs:
    scans: list[Scan] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)  # each other series, and why
    unreadable: list[Refusal] = field(default_factory=list)  # zips and folders that may have held a scan


def gather(
    inputs: Sequence[Path | Scan], series_uid: str | None, supplied: Supplied, units: str | None, progress: Progress
) -> Inputs:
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
    if units:
        raise Refusal("bad_option", "Units can be given for a NIfTI file only: DICOM states its own. Leave them out.")


def nifti_scan(path: Path, units: str | None, supplied: Supplied) -> NiftiScan:
    if (unit := _NIFTI_UNITS.get(units or "proportional")) is None:
        raise Refusal("bad_option", f"Unknown units. Choose from {', '.join(_NIFTI_UNITS)}.")
    if supplied.given().keys() - {"weight_kg"}:
        raise Refusal("bad_option", "A NIfTI file has no times to work out an SUV from. Convert it to SUV, and say so.")
    facts = ScanFacts(weight_kg=supplied.weight_kg, suv_factor=1.0 if unit is Unit.SUV_BW else None)
    return NiftiScan(path, unit, facts)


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
