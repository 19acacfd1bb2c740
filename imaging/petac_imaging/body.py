"""Where the patient is in a CT or a PET."""

import numpy as np
from scipy import ndimage

from petac_imaging.refusal import Refusal
from petac_imaging.resample import smooth
from petac_imaging.volume import AIR_HU, Grid, Mask, Volume

TISSUE_ABOVE_HU = -400.0
LUNG_BELOW_HU = -500.0
BONE_ABOVE_HU = 150.0
# A separate part is a limb if it is larger than any solid piece of a table, or long and beside the trunk.
LIMB_ML = 500.0
LIMB_LENGTH_MM = 80.0
WIDEST_BORE_MM = 900.0
CUT_SHARE = 0.3  # of a usual plane's activity; a scan's last plane has more where it cuts through the body


def in_plane(grid: Grid) -> Mask:
    """Return the structuring element that joins a voxel to its four neighbours in the transverse slice."""
    return np.expand_dims(ndimage.generate_binary_structure(2, 1), _axis_along(grid, 2))


def filled(mask: Mask, neighbours: Mask) -> Mask:
    """Close the holes of each slice. Labelling the outside is many times faster than `binary_fill_holes`."""
    margin = [(size // 2, size // 2) for size in neighbours.shape]
    structure = np.pad(neighbours, [(1 - before, 1 - after) for before, after in margin])
    labels, _ = ndimage.label(np.pad(~mask, margin, constant_values=True), structure)
    corners = labels[tuple(slice(0, 1) if before else slice(None) for before, _ in margin)]
    return (labels != corners)[tuple(slice(before, -after or None) for before, after in margin)]


def body_mask(ct: Volume) -> Mask:
    """Return the body in which results are scored, for a CT on a PET's grid.

    It is the CT above -400 HU, opened by two voxels and filled slice by slice, less loose parts.
    """
    neighbours = in_plane(ct.grid)
    opened = ndimage.binary_opening(ct.array > TISSUE_ABOVE_HU, neighbours, iterations=2)
    return without_loose_parts(filled(opened, neighbours), ct.grid)


def patient_mask(ct: Volume) -> Mask:
    """Return everything solid, with its holes filled. Unlike `body_mask`, it keeps a thin chest wall and the lung.

    It also keeps loose parts: a synthetic CT has no table, so whatever it shows may be the patient's.
    """
    neighbours, tissue = in_plane(ct.grid), ct.array > TISSUE_ABOVE_HU
    steps = max(round(9 / ct.grid.upright().spacing_mm[2]), 1)
    thick = ndimage.binary_opening(tissue, neighbours, iterations=steps)
    thin = ndimage.binary_opening(tissue, neighbours, iterations=(steps + 1) // 2)
    return filled(
        ndimage.binary_dilation(ndimage.binary_propagation(thick, neighbours, thin), neighbours, 3, tissue), neighbours
    )


def without_table(ct: Volume) -> Volume:
    """Return the CT with air everywhere but in the patient and in the partly filled voxels along the skin."""
    keep = ndimage.binary_dilation(without_loose_parts(patient_mask(ct), ct.grid), in_plane(ct.grid))
    return ct.with_array(np.where(keep, ct.array, AIR_HU))


def without_loose_parts(mask: Mask, grid: Grid) -> Mask:
    """Keep the largest part of a mask and any separate limbs, and drop the rest, such as the end cap of a table.

    A limb that the scan shows little of runs out of one of its ends. So may a piece of the table, but that lies under
    the patient, and not beside.
    """
    labels, count = ndimage.label(mask)
    if count < 2:
        return mask
    along, depth = _axis_along(grid, 2), _axis_along(grid, 1)
    boxes, sizes = ndimage.find_objects(labels), np.bincount(labels[mask])[1:]
    trunk = boxes[sizes.argmax()]

    def is_limb(box: tuple[slice, ...], size: int) -> bool:
        beside = trunk[depth].start <= (box[depth].start + box[depth].stop) / 2 <= trunk[depth].stop
        runs_out = box[along].start <= trunk[along].start or box[along].stop >= trunk[along].stop
        long = (box[along].stop - box[along].start) * grid.spacing_mm[along] >= LIMB_LENGTH_MM
        return size * grid.voxel_ml >= LIMB_ML or (beside and (runs_out or long))

    return np.array([False, *map(is_limb, boxes, sizes)])[labels]


def outline_of_uptake(pet: Volume, share: float) -> Mask:
    """Return the body without a CT: what lies above `share` of the typical uptake, with its holes filled."""
    blurred = smooth(pet.array, 10.0, pet.grid.spacing_mm)
    active = blurred[blurred >= min(blurred.mean(), blurred.max())]
    return filled(blurred > np.median(active) * share, in_plane(pet.grid))


def trunk_diameter_mm(body: Mask, grid: Grid) -> float:
    """Return the diameter of a circle with the trunk's area: the 80th percentile of slices, past head and legs."""
    counts = body.sum(axis=(1, 2))
    pixels = np.percentile(counts[counts > 0], 80) if counts.any() else 0
    return float(2 * np.sqrt(pixels * grid.spacing_mm[1] * grid.spacing_mm[2] / np.pi))


def require_long_axis(pet: Volume, label: str) -> None:
    """Refuse a PET whose body runs across its axis from foot to head, as when an array was saved in the wrong order.

    A scanner cuts the body off at the ends of that axis alone, and nothing across it is wider than the bore.
    """
    axes = [_axis_along(pet.grid, direction) for direction in range(3)]
    sampled = pet.array[::2, ::2, ::2].clip(min=0)
    cuts, lengths_mm = [], []
    for axis in axes:
        profile = np.trim_zeros(sampled.sum(axis=tuple({0, 1, 2} - {axis})))
        if not (profile.size and np.isfinite(profile).all()):
            return  # the checks name that fault
        usual = np.percentile(profile, 80)
        cuts.append(max(profile[0], profile[-1]) / usual if usual else 0)
        lengths_mm.append((profile > CUT_SHARE * usual).sum() * 2 * pet.grid.spacing_mm[axis])
    for direction, name in enumerate(("right to left", "front to back")):
        if cuts[2] < CUT_SHARE / 2 and (cuts[direction] > CUT_SHARE or lengths_mm[direction] > WIDEST_BORE_MM):
            raise Refusal(
                "bad_orientation",
                f"{label} has an implausible orientation: the body runs along the axis that is said to go from {name}, "
                "and not from foot to head. Save it again with the scan's own affine, and its array in that order.",
            )


def _axis_along(grid: Grid, direction: int) -> int:
    """Return the array axis that is nearest to a direction of the patient: 0 for x, 1 for y, 2 for z."""
    return int(np.abs(np.asarray(grid.axes)[:, direction]).argmax())
