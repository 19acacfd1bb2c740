"""The largest input that petac takes. Each limit is checked from headers, before the memory is spent."""

import math

from petac_imaging.refusal import Refusal
from petac_imaging.volume import Grid

MAX_MATRIX = 2048
MAX_SLICES = 10_000
MAX_VOXELS = 1_000_000_000  # five total-body scans of 440 x 440 x 1,000
MAX_IMAGES_IN_TIME_FRAMES = 65_535  # slices times frames; ImageIndex counts no further
MAX_WIDTH_MM = 1500
MAX_LENGTH_MM = 4000
MIN_SPACING_MM = 0.05
MAX_FILES = 200_000
MAX_UNPACKED_BYTES = 32 * 2**30
MAX_ZIP_DEPTH = 3
MAX_HEADER_BYTES = 32 * 2**20
MAX_ENTRIES = MAX_SLICES  # items in one sequence, or elements in one item or data set
MAX_NESTING = 32  # sequences within sequences
MAX_PARSING_STEPS = 5_000_000  # elements passed in one header; 10,000 enhanced frames take about 2 million


def check_shape(shape: tuple[int, int, int], subject: str) -> None:
    """Refuse a volume with too many voxels. `subject` names it in the message."""
    slices, rows, columns = shape
    if max(rows, columns) > MAX_MATRIX or slices > MAX_SLICES or math.prod(shape) > MAX_VOXELS:
        raise Refusal(
            "too_large",
            f"{subject} has {columns} x {rows} x {slices} voxels, over the limit of {MAX_MATRIX:,} rows or columns, "
            f"{MAX_SLICES:,} slices and {MAX_VOXELS:,} voxels. Reconstruct it on a coarser grid.",
        )


def check_extent(grid: Grid, subject: str) -> None:
    """Refuse a grid of an impossible size, which would make the model's grid enormous however small the file is."""
    _, width_mm, length_mm = sorted(grid.extent_mm)
    if not (min(grid.spacing_mm) >= MIN_SPACING_MM and width_mm <= MAX_WIDTH_MM and length_mm <= MAX_LENGTH_MM):
        sizes = " x ".join(f"{size:.4g}" for size in reversed(grid.spacing_mm))
        raise Refusal(
            "bad_geometry",
            f"{subject} has voxels of {sizes} mm and is {width_mm:.0f} mm wide and {length_mm:.0f} mm long, outside "
            f"the limits of {MIN_SPACING_MM} mm a voxel, {MAX_WIDTH_MM:,} mm and {MAX_LENGTH_MM:,} mm. "
            "Export it again with its true voxel size.",
        )


def too_many_files(limit: int = MAX_FILES) -> Refusal:
    """Return the refusal of an input with more than `limit` files."""
    return Refusal("too_large", f"The input has more than the limit of {limit:,} files. Send fewer at a time.")
