"""NIfTI in and out."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from gzip import GzipFile
from io import IOBase
from pathlib import Path
from typing import cast

import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from petac_imaging.facts import ScanFacts
from petac_imaging.limits import check_extent, check_shape
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Grid, Unit, Volume, triple

SUFFIXES = (".nii", ".nii.gz")
_LABEL = "The NIfTI file"
_LPS_FROM_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # by xyzt_units; millimetres otherwise
_READ_ERRORS = (ImageFileError, HeaderDataError, OSError, EOFError, ValueError, zlib.error)


@dataclass(frozen=True)
class NiftiScan:
    """A NAC PET in a NIfTI file, with what its user says of it, since the file says nothing."""

    path: Path
    unit: Unit = Unit.PROPORTIONAL
    facts: ScanFacts = field(default_factory=ScanFacts)
    label: str = _LABEL
    position: str = ""  # such as HFP, if a sidecar says it

    def volume(self, progress: Progress = no_progress) -> Volume:
        """Read the file."""
        volume = read_nifti(self.path, self.unit)
        progress("reading", 1, 1)
        return volume


def is_nifti(path: Path) -> bool:
    """Tell by its name whether a file is NIfTI."""
    return path.name.lower().endswith(SUFFIXES)


def stem_of(path: Path) -> str:
    """Return a NIfTI file's name without its endings."""
    return path.name[: path.name.lower().rindex(".nii")]


def sidecar_position(path: Path) -> str:
    """Return the PatientPosition in the JSON file that dcm2niix writes beside a NIfTI file, or "" if there is none."""
    try:
        return json.loads(path.with_name(f"{stem_of(path)}.json").read_bytes())["PatientPosition"].strip().upper()[:16]
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return ""


def read_nifti(path: Path, unit: Unit) -> Volume:
    """Read a 3D volume, whose values are taken to be in `unit`."""
    with opened(path) as image:
        grid = grid_of(image)
        if any(count != 1 for count in image.shape[3:]):
            raise Refusal("dynamic_series", f"{_LABEL} has more than one time point. Send a static reconstruction.")
        with np.errstate(all="ignore"):
            return finite_volume(image.get_fdata(dtype=np.float32), grid, unit)


def finite_volume(values: np.ndarray, grid: Grid, unit: Unit) -> Volume:
    """Return values in NIfTI's order of axes as a volume, unless some are not finite."""
    array = np.ascontiguousarray(values.T, np.float32).reshape(grid.shape)
    if not np.isfinite(array).all():
        raise Refusal("non_finite", f"{_LABEL} has values that are not finite. Replace them, with 0 outside the view.")
    return Volume(array, grid, unit)


def read_nifti_grid(path: Path) -> Grid:
    """Read a file's grid, and none of its values."""
    with opened(path) as image:
        return grid_of(image)


def write_nifti(volume: Volume, path: Path, description: str = "", name: str | None = None) -> None:
    """Write a volume, compressed if the file's name ends in .gz. For a draft, `name` is the name that it will get."""
    image = nifti_image(volume.array.T, volume, description)
    with writing(path, name) as stream:
        image.to_stream(stream)


def nifti_image(values: np.ndarray, volume: Volume, description: str) -> nibabel.Nifti1Image:
    """Return an image of values in NIfTI's order of axes, with the grid and the unit of `volume`."""
    grid = volume.grid
    affine = np.eye(4)
    affine[:3, :3] = (np.asarray(grid.axes) * np.asarray(grid.spacing_mm)[:, None])[::-1].T
    affine[:3, 3] = grid.origin_mm
    affine = _LPS_FROM_RAS @ affine
    image = nibabel.Nifti1Image(values, affine)
    image.set_qform(affine, "scanner")
    image.set_sform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.header["intent_name"] = volume.unit.value
    image.header["descrip"] = description.encode("ascii", "replace")[:79]
    if len(description) > 79:
        image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", description.encode()))
    return image


@contextmanager
def writing(path: Path, name: str | None = None) -> Iterator[IOBase]:
    """Open a file for writing, as `write_nifti` describes it."""
    compressed = (name or path.name).lower().endswith(".gz")
    with path.open("wb") as file, GzipFile("", "wb", 1, file, mtime=0) if compressed else nullcontext(file) as stream:
        yield cast(IOBase, stream)


@contextmanager
def opened(path: Path, keep_file_open: bool = False) -> Iterator[nibabel.Nifti1Image]:
    """Load a file's header. An error of reading, there or in the block, becomes a Refusal."""
    if not path.is_file():
        raise Refusal("no_input", f"{path} does not exist. Give a NIfTI file.")
    try:
        yield cast(nibabel.Nifti1Image, nibabel.load(path, mmap=False, keep_file_open=keep_file_open))
    except _READ_ERRORS as error:
        raise Refusal("truncated_file", f"{_LABEL} is truncated, damaged or not NIfTI. Export it again.") from error


def grid_of(image: nibabel.Nifti1Image) -> Grid:
    """Return the grid of an image's first three axes."""
    header = image.header
    if len(image.shape) < 3 or min(image.shape[:3]) < 2 or image.get_data_dtype().kind not in "iuf":
        raise Refusal("not_a_volume", f"{_LABEL} holds no 3D volume of real numbers. Export the whole scan.")
    shape = (int(image.shape[2]), int(image.shape[1]), int(image.shape[0]))
    check_shape(shape, _LABEL)
    if not (header["sform_code"] or header["qform_code"]):
        raise Refusal(
            "bad_geometry",
            f"{_LABEL} has neither an sform nor a qform, so left cannot be told from right. "
            "Export it with its orientation.",
        )
    affine = (_LPS_FROM_RAS @ image.affine)[:3] * _MM_PER_UNIT.get(int(header["xyzt_units"]) & 7, 1.0)
    steps_mm = affine[:, :3].T[::-1]
    spacing_mm = np.linalg.norm(steps_mm, axis=1)
    with np.errstate(all="ignore"):
        axes = steps_mm / spacing_mm[:, None]
    if not (np.isfinite(affine).all() and np.abs(axes @ axes.T - np.eye(3)).max() < 1e-3):
        raise Refusal(
            "sheared_series", f"{_LABEL} has axes that are not at right angles. Resample it to a regular grid."
        )
    first, second, third = map(triple, axes + 0.0)
    grid = Grid(shape, triple(spacing_mm), triple(affine[:, 3]), (first, second, third))
    check_extent(grid, _LABEL)
    return grid
