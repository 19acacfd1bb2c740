"""Interfile images in the dialect of STIR, whose axes are the scanner's and not the patient's.

Seen from the foot of the table, x runs to the right, y down, and z out of the gantry towards the viewer. How the
patient lay turns these into patient coordinates.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from petac_imaging.limits import check_extent, check_shape
from petac_imaging.refusal import Refusal
from petac_imaging.volume import AXIAL_LPS, Grid, Triple, Volume, triple

# The signs that turn the scanner's (x, y, z) into the patient's (left, back, head), and the other way round.
POSITIONS = {"HFS": (1, 1, -1), "FFS": (-1, 1, 1), "HFP": (-1, -1, -1), "FFP": (1, -1, 1)}
MAX_HEADER_BYTES = 2**20
_LABEL = "The Interfile header"
_ENTRIES = {"HF": "head_in", "FF": "feet_in"}
_POSTURES = {"S": "supine", "P": "prone", "DR": "right", "DL": "left"}


@dataclass(frozen=True)
class ScannerGrid:
    """The voxels of an Interfile image. `shape` and `spacing_mm` are in array order, and `first_mm` is (x, y, z)."""

    shape: tuple[int, int, int]
    spacing_mm: Triple
    first_mm: Triple
    position: str = ""  # such as HFS, if it is known

    def in_patient(self, position: str) -> Grid:
        """Return these voxels in patient coordinates, as STIR has them for a patient in that position."""
        signs = np.array(POSITIONS[position])
        z, y, x = map(triple, signs * AXIAL_LPS + 0.0)
        return Grid(self.shape, self.spacing_mm, triple(signs * self.first_mm + 0.0), (z, y, x))

    @property
    def middle_mm(self) -> Triple:
        """The (x, y, z) halfway between the first voxel and the last."""
        return triple(self.first_mm + (np.subtract(self.shape, 1) * self.spacing_mm)[::-1] / 2)

    @property
    def is_on_axis(self) -> bool:
        """Whether it lies as STIR reconstructs: around the scanner's axis, with its first plane at 0."""
        return bool(abs(self.first_mm[2]) < 0.01 and (np.abs(self.middle_mm[:2]) < self.spacing_mm[:0:-1]).all())


def is_interfile(path: Path) -> bool:
    """Tell by its first word whether a file is an Interfile header."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return re.match(rb"(\xef\xbb\xbf)?[\s!]*interfile\s*:=", file.read(64), re.IGNORECASE) is not None


def read_interfile_grid(path: Path) -> ScannerGrid:
    """Read the geometry in an image's header. Its data file is not needed."""
    if path.stat().st_size > MAX_HEADER_BYTES:
        raise Refusal("too_large", f"{_LABEL} is over the limit of {MAX_HEADER_BYTES:,} bytes. Give the header alone.")
    lines = (line.partition(";")[0].partition(":=") for line in path.read_text("latin-1").splitlines())
    values = {_plain(key): value.strip(" \t{}") for key, _, value in lines}

    def number(key: str, default: float | None = None) -> float:
        try:
            value = float(values.get(_plain(key)) or (np.nan if default is None else default))
        except ValueError:
            value = np.nan
        if not np.isfinite(value):
            raise Refusal("bad_geometry", f'{_LABEL} has no number for "{key}". Give an image that STIR wrote.')
        return value

    if number("number of dimensions", 3) != 3:
        raise Refusal("not_a_volume", f"{_LABEL} describes no 3D image. Give an image, not projection data.")
    slices, rows, columns = (int(number(f"matrix size [{axis}]")) for axis in (3, 2, 1))
    if min(shape := (slices, rows, columns)) < 1:
        raise Refusal("not_a_volume", f"{_LABEL} describes an image without voxels. Check its matrix size.")
    check_shape(shape, _LABEL)
    spacing_mm = triple([number(f"scaling factor (mm/pixel) [{axis}]") for axis in (3, 2, 1)])
    check_extent(Grid(shape, spacing_mm), _LABEL)
    defaults_mm = (-(columns // 2) * spacing_mm[2], -(rows // 2) * spacing_mm[1], 0.0)  # those of STIR
    first_mm = triple([number(f"first pixel offset (mm) [{axis}]", mm) for axis, mm in enumerate(defaults_mm, 1)])
    entry, posture = (
        next((code for code, term in terms.items() if _plain(term) == _plain(values.get(_plain(key), ""))), "")
        for key, terms in (("patient orientation", _ENTRIES), ("patient rotation", _POSTURES))
    )
    if bool(entry) != bool(posture):
        raise Refusal(
            "bad_geometry",
            f'{_LABEL} states only one of "patient orientation" and "patient rotation". State both, or neither.',
        )
    return ScannerGrid(shape, spacing_mm, first_mm, entry + posture)


def scanner_grid(grid: Grid, position: str) -> ScannerGrid:
    """Return the voxels of a grid in the scanner's order. An oblique grid has none, and is refused."""
    grid, signs = grid.upright(), np.array(POSITIONS[position])
    if np.abs(np.subtract(grid.axes, AXIAL_LPS)).max() > 1e-4:
        raise Refusal(
            "bad_geometry",
            "The grid is tilted against the scanner's axes, which Interfile cannot express. Choose the format nifti, "
            "or an upright template.",
        )
    corners_mm = grid.position_mm(np.outer((0, 1), np.subtract(grid.shape, 1))) * signs
    return ScannerGrid(grid.shape, grid.spacing_mm, triple(corners_mm.min(axis=0) + 0.0), position)


def write_interfile(volume: Volume, path: Path, position: str, first_mm: Triple | None = None, note: str = "") -> Path:
    """Write a header and, beside it, the values as floats in the scanner's order. Return the path of the values.

    `first_mm` takes the place of the first voxel's own coordinates.
    """
    grid, data_path = scanner_grid(volume.grid, position), path.with_suffix(".v")
    cosines = np.rint(np.asarray(grid.in_patient(position).axes) @ np.transpose(volume.grid.axes))
    backwards = np.flatnonzero(cosines.sum(axis=1) < 0)
    values = np.flip(volume.array.transpose(np.abs(cosines).argmax(axis=1)), tuple(backwards))
    data_path.write_bytes(np.ascontiguousarray(values, "<f4").data)
    lines = [
        "!INTERFILE :=",
        f"; {' '.join(note.split())}",
        "!imaging modality := PT",
        f"name of data file := {data_path.name}",
        "!GENERAL DATA :=",
        f"patient orientation := {_ENTRIES[position[:2]]}",
        f"patient rotation := {_POSTURES[position[2:]]}",
        "!GENERAL IMAGE DATA :=",
        "!type of data := PET",
        "imagedata byte order := LITTLEENDIAN",
        "!PET STUDY (General) :=",
        "!PET data type := Image",
        "process status := Reconstructed",
        "!number format := float",
        "!number of bytes per pixel := 4",
        "number of dimensions := 3",
    ]
    for axis, label in enumerate("xyz", 1):
        lines += [
            f"matrix axis label [{axis}] := {label}",
            f"!matrix size [{axis}] := {grid.shape[-axis]}",
            f"scaling factor (mm/pixel) [{axis}] := {grid.spacing_mm[-axis]:.9g}",
        ]
    lines += [f"first pixel offset (mm) [{axis}] := {mm:.9g}" for axis, mm in enumerate(first_mm or grid.first_mm, 1)]
    lines += ["number of time frames := 1", "!END OF INTERFILE :=", ""]
    path.write_bytes("\n".join(lines).encode("ascii", "replace"))
    return data_path


def _plain(word: str) -> str:
    """Return a key or a term without what Interfile ignores in it."""
    return re.sub(r"[\s_!]", "", word).lower()
