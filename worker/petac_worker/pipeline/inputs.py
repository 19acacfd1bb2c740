"""Finding the scans in what a user points at, and reading a table's CT or a map's template."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from petac_imaging.dicom import Found, Kind, Series, Supplied, choose_nac, choose_one, find_series
from petac_imaging.dicom.discovery import require_series
from petac_imaging.dicom.kind import WARNING
from petac_imaging.interfile import is_interfile, read_interfile_grid
from petac_imaging.nifti import SUFFIXES, is_nifti, opened, read_nifti, read_nifti_grid
from petac_imaging.progress import Progress
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Unit, Volume
from petac_worker.pipeline.options import MapTemplate
from petac_worker.pipeline.scans import Scan, nifti_scan, volume_scan

if TYPE_CHECKING:
    from petac_imaging.physics.table import MeasuredTable


@dataclass
class Inputs:
    """The scans to process, and what else the input held."""

    scans: list[Scan] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)  # each other series, and why
    unreadable: dict[str, Refusal] = field(default_factory=dict)  # by path: zips and folders that may have held a scan


def gather(
    inputs: Sequence[Path | Scan | Volume],
    series_uid: str | None,
    supplied: Supplied,
    units: str | None,
    progress: Progress,
) -> Inputs:
    """Find the NAC scans among paths, scans and volumes, and give a single one the weight, dose and times supplied.

    A folder stands for the DICOM series in it or, if it has none, for its NIfTI files.
    """
    paths = [one for one in inputs if isinstance(one, Path)]
    gathered = Inputs(scans=[one for one in inputs if not isinstance(one, Path | Volume)])
    volumes = [one for one in inputs if isinstance(one, Volume)]
    for number, volume in enumerate(volumes, start=1):
        scan = volume_scan(volume, supplied)
        gathered.scans.append(replace(scan, label=f"Volume {number}") if len(volumes) > 1 else scan)
    others = [path for path in paths if not is_nifti(path)]
    found = find_series(others, progress)
    in_folders = {folder: files for folder in others if (files := _nifti_files(folder, found, gathered))}
    nifti_paths = [*filter(is_nifti, paths), *(path for files in in_folders.values() for path in files)]
    if not nifti_paths:
        refuse_units(units)
    distinct = {path.resolve(): path for path in nifti_paths}
    gathered.scans += [nifti_scan(path, units, supplied) for path in distinct.values()]
    if (without_nifti := [path for path in others if path not in in_folders]) or not gathered.scans:
        try:
            _add_dicom(gathered, found, series_uid)
        except Refusal as refusal:
            if not gathered.scans:
                raise
            gathered.unreadable = dict.fromkeys(map(str, without_nifti), refusal)
    if series_uid is None:
        gathered.unreadable |= {
            one.name: Refusal(one.refusal.code, f"{one.name!r}: {one.refusal}")
            for one in found.unexplained()
            if one.refusal
        }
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
    """Refuse units that were given for an input that states its own."""
    if units:
        raise Refusal(
            "bad_option",
            "Units can be given for a NIfTI file only: all else states its own. Leave them out.",
        )


def _nifti_files(folder: Path, found: Found, gathered: Inputs) -> list[Path]:
    """Return the NIfTI files of a folder without DICOM series. Beside a series they are masks or copies, not scans."""
    skipped = [Path(one.name) for one in found.skipped if one.name.lower().endswith(SUFFIXES)]
    files = [path for path in skipped if path.is_relative_to(folder) and path.name[0] != "." and path.is_file()]
    if files and any(Path(series.instances[0].file.name).is_relative_to(folder) for series in found.series):
        gathered.passed_over.append(f"the NIfTI files in {folder}, since it holds DICOM series. Name them to run them")
        return []
    own = set(filter(_is_own, files))
    gathered.passed_over += [f"{path}: {Kind.OWN}" for path in sorted(own)]
    return [path for path in files if path not in own]


def _is_own(path: Path) -> bool:
    try:
        with opened(path) as image:
            return image.header["descrip"].item().startswith(WARNING.encode())
    except Refusal:  # the file then gets that refusal as a scan
        return False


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


def _add_dicom(gathered: Inputs, found: Found, series_uid: str | None) -> None:
    chosen = choose_nac(found, series_uid)
    gathered.scans += chosen
    if series_uid is None:
        gathered.passed_over += [
            f"{one.label}: {one.reason if one.kind is Kind.OTHER else one.kind}"
            for one in found.series
            if one not in chosen
        ]
