"""NIfTI in and out."""

import json
import struct
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any, cast

import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from petac_imaging.cores import in_order
from petac_imaging.facts import ScanFacts
from petac_imaging.limits import check_extent, check_shape
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Box, Grid, Unit, Volume, slabs, triple

SUFFIXES = (".nii", ".nii.gz")
_LABEL = "The NIfTI file"
_LPS_FROM_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # by xyzt_units; millimetres otherwise
_GZIP_START = b"\x1f\x8b\x08\0\0\0\0\0\x04\xff"  # RFC 1952, with no name and no time
_LAST_BLOCK = b"\x03\0"  # RFC 1951: it is empty, and ends the stream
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
    write_volumes(nifti_header(volume, description), [volume], path, name)


def nifti_header(volume: Volume, description: str, time_frames: int | None = None) -> nibabel.Nifti1Header:
    """Return the header for 32-bit floats with the grid and the unit of a volume, in 4D if frames are counted."""
    grid = volume.grid
    affine = np.eye(4)
    affine[:3, :3] = (np.asarray(grid.axes) * np.asarray(grid.spacing_mm)[:, None])[::-1].T
    affine[:3, 3] = grid.origin_mm
    affine = _LPS_FROM_RAS @ affine
    header = nibabel.Nifti1Header()
    header.set_data_dtype(np.float32)
    header.set_data_shape((*grid.shape[::-1], *filter(None, [time_frames])))
    header.set_slope_inter(1, 0)
    header.set_qform(affine, "scanner")
    header.set_sform(affine, "scanner")
    header.set_xyzt_units("mm")
    header["intent_name"] = volume.unit.value
    header["descrip"] = description.encode("ascii", "replace")[:79]
    if len(description) > 79:
        header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", description.encode()))
    return header


def write_volumes(header: nibabel.Nifti1Header, volumes: Iterable[Volume], path: Path, name: str | None = None) -> None:
    """Write a header and then its volumes, which are computed and compressed a few slices at a time.

    Compressing takes longer than the network does, so each slab is deflated on its own, on any core, as pigz does it.
    The pieces make one gzip member, since browsers read only the first.
    """
    compressed, start = (name or path.name).lower().endswith(".gz"), BytesIO()
    header.write_to(start)

    def piece(values: bytes | memoryview, strategy: int = zlib.Z_DEFAULT_STRATEGY) -> tuple[Any, Any]:
        if not compressed:
            return values, values
        deflater = zlib.compressobj(1, wbits=-zlib.MAX_WBITS, strategy=strategy)
        return values, deflater.compress(values) + deflater.flush(zlib.Z_SYNC_FLUSH)

    def slab(volume: Volume, box: Box) -> tuple[Any, Any]:
        # Only the zeros around a PET or a map repeat. Looking for nothing but runs packs as well, in half the time.
        strategy = zlib.Z_DEFAULT_STRATEGY if volume.unit in (Unit.HU, Unit.LABEL) else zlib.Z_RLE
        return piece(np.ascontiguousarray(volume.part(box), np.float32).data.cast("B"), strategy)

    def pieces() -> Generator[tuple[Any, Any], None, None]:
        yield piece(start.getvalue().ljust(header.get_data_offset(), b"\0"))
        for volume in volumes:
            yield from in_order(partial(slab, volume), slabs(volume.grid))

    checksum = length = 0
    with path.open("wb") as file, closing(pieces()) as each:
        file.write(_GZIP_START * compressed)
        for values, stored in each:
            file.write(stored)
            checksum, length = zlib.crc32(values, checksum), length + len(values)
        file.write((_LAST_BLOCK + struct.pack("<LL", checksum, length % 2**32)) * compressed)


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
