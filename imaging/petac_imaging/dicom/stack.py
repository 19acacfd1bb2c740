"""Putting a series' slices in order, and refusing those that form no whole, even volume."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from petac_imaging.dicom.files.frames import Timing
from petac_imaging.dicom.files.header import named
from petac_imaging.dicom.files.instance import Instance
from petac_imaging.dicom.slices import Slice, check_alike, mixed_series, read_values
from petac_imaging.dicom.timing import Place, split_by_time, timing_of
from petac_imaging.limits import check_extent, check_shape
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Grid, triple

_SAME_PLACE_MM = 0.05
_GAP_STEPS = 1.5
# How far a slice may lie from its place on an even grid, in voxels. Real bed positions join a little unevenly.
_OFF_GRID_VOXELS = 0.3
_POSITION = named("ImagePositionPatient")


@dataclass(frozen=True)
class Stack:
    """The slices of one whole volume in order, their grid, and the number of exact copies that were dropped."""

    slices: tuple[Slice, ...]  # along the normal of the image plane
    grid: Grid
    duplicates: int
    timing: Timing  # of the series that it belongs to


def build_stacks(instances: Sequence[Instance], label: str, stated_slices: int | None = None) -> tuple[Stack, ...]:
    """Sort the slices into a volume for each time frame, or raise the Refusal that says why they form none.

    `stated_slices` is a user's word that this many slices are the whole of one scan. It counts in place of
    NumberOfSlices, the number of time frames and FrameOfReferenceUID, but excuses no gap.
    """
    slices = [Slice(instance, index) for instance in instances for index in range(len(instance.frames))]
    check_alike(slices, label)
    axes = _axes(slices[0].frame.orientation, label)
    # The UID settles ties, so that the order of the files never matters.
    slices.sort(key=lambda one: (np.dot(one.frame.position_mm, axes[0]), one.instance.sop_instance_uid, one.index))
    places = _by_place(slices, axes[0])
    if (timing := timing_of(places, label)) is Timing.STATIC:
        return (_stack(places, axes, label, stated_slices, timing),)
    time_frames = split_by_time(places, timing, label, vouched=bool(stated_slices))
    if not stated_slices:
        _check_frame_of_reference([place[0] for frame in time_frames for place in frame], label, len(places))
    stacks = tuple(_stack(frame, axes, label, stated_slices, timing) for frame in time_frames)
    if np.abs(stacks[0].grid.index([stack.grid.origin_mm for stack in stacks])).max() > _OFF_GRID_VOXELS:
        raise mixed_series(label, "ImagePositionPatient")
    return stacks


def _stack(places: Sequence[Place], axes: np.ndarray, label: str, stated_slices: int | None, timing: Timing) -> Stack:
    kept = tuple(place[0] for place in places)
    layout = kept[0].instance.layout
    shape = (len(kept), layout.rows, layout.columns)
    check_shape(shape, label)
    _check_duplicates([place for place in places if len(place) > 1], label)
    positions_mm = np.array([one.frame.position_mm for one in kept])
    _check_whole(kept, positions_mm, axes[0], label, stated_slices, timing)
    if not stated_slices:
        _check_frame_of_reference(kept, label, len(kept))
    step_mm = (positions_mm[-1] - positions_mm[0]) @ axes[0] / (len(kept) - 1)
    normal, down, across = map(triple, axes + 0.0)
    grid = Grid(shape, triple((step_mm, *kept[0].frame.spacing_mm)), triple(positions_mm[0]), (normal, down, across))
    check_extent(grid, label)
    _check_even(grid, positions_mm, label)
    return Stack(kept, grid, sum(map(len, places)) - len(kept), timing)


def where(position_mm: Sequence[float] | np.ndarray, normal: Sequence[float] | np.ndarray) -> str:
    """Return a slice's place as messages give it, such as "z = -94.0 mm"."""
    axis = int(np.abs(normal).argmax())
    return f"{'xyz'[axis]} = {position_mm[axis]:.1f} mm"


def _axes(orientation: tuple[float, ...], label: str) -> np.ndarray:
    across, down = np.reshape(orientation, (2, 3))
    if np.abs([across @ across - 1, down @ down - 1, across @ down]).max() > 0.02:
        raise Refusal(
            "bad_geometry",
            f"{label} has an {named('ImageOrientationPatient')} that is not two unit vectors at a right angle. "
            "Export it from the scanner again.",
        )
    across = across / np.linalg.norm(across)
    normal = np.cross(across, down)
    normal /= np.linalg.norm(normal)
    return np.array([normal, np.cross(normal, across), across])


def _by_place(slices: Sequence[Slice], normal: np.ndarray) -> list[list[Slice]]:
    heights_mm = np.array([one.frame.position_mm for one in slices]) @ normal
    starts = [0, *(np.flatnonzero(np.diff(heights_mm) >= _SAME_PLACE_MM) + 1).tolist()]
    return [list(slices[start:end]) for start, end in zip(starts, [*starts[1:], None], strict=True)]


def _check_duplicates(places: Sequence[Sequence[Slice]], label: str) -> None:
    copies = [one for place in places for one in place]
    contents = {}

    def take(index: int, stored: np.ndarray) -> None:
        frame = copies[index].frame
        values = stored * np.float64(frame.slope or 0) + (frame.intercept or 0)
        contents[id(copies[index])] = hashlib.sha256(values.astype(np.float32)).digest()

    read_values(copies, take)
    for first, *others in places:
        for other in others:
            apart_mm = np.abs(np.subtract(first.frame.position_mm, other.frame.position_mm)).max()
            if contents[id(first)] != contents[id(other)] or apart_mm > 2 * _SAME_PLACE_MM:
                normal = np.cross(first.frame.orientation[:3], first.frame.orientation[3:])
                raise Refusal(
                    "conflicting_duplicates",
                    f"{label} has two different images at one {_POSITION}, {where(first.frame.position_mm, normal)}. "
                    "Send one reconstruction only.",
                )


def _check_frame_of_reference(slices: Sequence[Slice], label: str, count: int) -> None:
    """Refuse groups of slices in different frames of reference. Some anonymisers give each slice a UID of its own."""
    uids = [one.instance.frame_of_reference_uid for one in slices if one.instance.frame_of_reference_uid]
    if 1 < len(set(uids)) < len(uids):
        raise mixed_series(label, "FrameOfReferenceUID", _vouch(count))


def _vouch(count: int) -> str:
    return f"If these {count} slices are the whole of one scan, give `petac run` or `petac convert` --slices {count}."


def _check_whole(
    slices: Sequence[Slice],
    positions_mm: np.ndarray,
    normal: np.ndarray,
    label: str,
    stated: int | None,
    timing: Timing,
) -> None:
    count, remedy = len(slices), "Send the whole series again."
    static = timing is Timing.STATIC
    counts = (one.instance.expected_images if static else one.instance.expected_slices for one in slices)
    expected = stated or max(count or 0 for count in counts)
    steps_mm = np.diff(positions_mm @ normal)
    usual_mm = _usual_step_mm(slices, steps_mm) if count > 1 else 1.0
    gaps = np.flatnonzero(steps_mm > _GAP_STEPS * usual_mm)
    if gaps.size and (stated or count != expected):
        missing = np.rint(steps_mm[gaps] / usual_mm).astype(int) - 1
        first, last = (where(positions_mm[gaps[0]] + n * usual_mm * normal, normal) for n in (1, missing[0]))
        fault = f"has {count} of {max(expected, count + missing.sum())} slices: none "
        fault += f"at {first}" if missing[0] == 1 else f"from {first} to {last}"
        fault += f", the first of {gaps.size} gaps in {_POSITION}" if gaps.size > 1 else f" in {_POSITION}"
    elif stated and count != stated:
        fault = f"has {count} slices, and not the {stated} that were stated"
    elif count < expected:
        fault = f"has {count} of the {expected} slices that {named('NumberOfSlices')} gives: the rest lie beyond "
        fault += f"{where(positions_mm[0], normal)} or {where(positions_mm[-1], normal)}"
        remedy += f" {_vouch(count)}" if count > 1 else ""
    elif count == 1:
        fault = "has a single slice, which is no volume"
    else:
        return
    raise Refusal("incomplete_series", f"{label} {fault}. {remedy}")


def _usual_step_mm(slices: Sequence[Slice], steps_mm: np.ndarray) -> float:
    usual_mm = float(np.quantile(steps_mm, 0.25, method="lower"))
    # With every other slice lost the steps look even, and only the thickness and the numbering tell.
    thickness_mm = slices[0].frame.thickness_mm
    numbers = [one.instance.number or 0 for one in slices]
    if thickness_mm and usual_mm > _GAP_STEPS * thickness_mm and (stride := np.abs(np.diff(numbers)).min()) > 1:
        return usual_mm / int(stride)
    return usual_mm


def _check_even(grid: Grid, positions_mm: np.ndarray, label: str) -> None:
    off_grid = grid.index(positions_mm)
    off_grid[:, 0] -= np.arange(len(positions_mm))
    worst, axis = np.unravel_index(np.abs(off_grid).argmax(), off_grid.shape)
    if abs(off_grid[worst, axis]) > _OFF_GRID_VOXELS:
        code, fault = ("sheared_series", "is sheared") if axis else ("uneven_spacing", "is unevenly spaced")
        raise Refusal(
            code,
            f"{label} {fault}: by {_POSITION}, the slice at {where(positions_mm[worst], grid.axes[0])} lies "
            f"{abs(off_grid[worst, axis]) * grid.spacing_mm[axis]:.1f} mm off a regular grid. "
            "Send the scanner's original reconstruction.",
        )
