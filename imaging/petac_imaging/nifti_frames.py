"""4D NIfTI files, read and written one time frame at a time."""

from collections.abc import Iterator
from pathlib import Path

from petac_imaging.limits import MAX_IMAGES_IN_TIME_FRAMES
from petac_imaging.nifti import NiftiScan, finite_volume, grid_of, nifti_header, opened, write_volumes
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal
from petac_imaging.time_frames import TimeFrames
from petac_imaging.volume import Volume

_TIME_UNIT_BITS = 0x38  # of xyzt_units


def nifti_time_frames(scan: NiftiScan) -> TimeFrames | None:
    """Return the frames of a 4D file, or None for a file with one volume."""
    # The file stays open, or each frame of a compressed one would be unpacked from its start.
    with opened(scan.path, keep_file_open=True) as image:
        grid = grid_of(image)
    if len(image.shape) < 4 or (count := image.shape[3]) < 2 or any(size != 1 for size in image.shape[4:]):
        return None
    if count * grid.shape[0] > MAX_IMAGES_IN_TIME_FRAMES:
        raise Refusal(
            "too_large",
            f"{scan.label} has {count:,} time frames of {grid.shape[0]:,} slices, over the limit of "
            f"{MAX_IMAGES_IN_TIME_FRAMES:,} images. Export fewer.",
        )

    def volume(index: int) -> Volume:
        with opened(scan.path):  # for its refusal of a damaged file
            return finite_volume(image.dataobj[:, :, :, index], grid, scan.unit)

    return TimeFrames(count, volume)


def write_nifti_frames(
    frames: TimeFrames,
    like: Volume,
    path: Path,
    description: str,
    source: Path | None = None,
    progress: Progress = no_progress,
) -> None:
    """Write frames that have the grid and the unit of `like`. The step in time is that of a NIfTI `source`."""
    header = nifti_header(like, description, frames.count)
    if source:
        with opened(source) as original:
            header["pixdim"][4], header["toffset"] = original.header["pixdim"][4], original.header["toffset"]
            header["xyzt_units"] |= original.header["xyzt_units"] & _TIME_UNIT_BITS

    def volumes() -> Iterator[Volume]:
        for done, volume in enumerate(frames, start=1):
            yield volume
            progress(f"writing {path.name}", done, frames.count)

    write_volumes(header, volumes(), path)
