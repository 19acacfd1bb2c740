"""Real CTs for the simulator, each with the level in the standard adult that every one of its slices shows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from scipy import ndimage, optimize

from petac_imaging.body import TISSUE_ABOVE_HU, filled, in_plane, patient_mask, without_table
from petac_imaging.nifti import is_nifti, read_nifti
from petac_imaging.phantom.build import Build
from petac_imaging.phantom.canvas import VOXEL_MM, Canvas, canvas_grid
from petac_imaging.phantom.scan import draw_person
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.volume import AIR_HU, Array, Grid, Mask, Unit, Volume
from petac_training.cohort import Split

_KNOT_MM = 160.0  # the levels of a long CT may bend this often, since people differ in their proportions
_MOST_CUT_MM = 220.0  # of a slice's outline may be the edge of the CT's field of view


@dataclass(frozen=True, eq=False)
class RealCt:
    """A real CT on a canvas's grid, at its true size and without its table."""

    patient: str
    grid: Grid
    levels_mm: Array  # of each slice, in the standard adult
    hu: Array
    inside: Array
    skeleton: Mask
    outline: Array  # of the trunk or the head in each slice: centre x, centre y, radius x, radius y, in mm
    fat_mm: float
    arms_down: bool

    @property
    def positions_mm(self) -> Array:
        """Return where each slice lies on a canvas."""
        return (self.grid.origin_mm[2] + VOXEL_MM * np.arange(self.grid.shape[0])).astype(np.float32)

    @cached_property
    def enhanced(self) -> bool:
        """Whether contrast agent fills the heart, the great vessels or the liver."""
        rows, columns = self.hu.shape[1:]
        chest = (self.levels_mm > -90) & (self.levels_mm < 95)
        middle = self.hu[chest, rows // 2 - 12 : rows // 2, columns // 2 - 8 : columns // 2 + 8]
        return bool((middle > 100).sum() > 0.12 * (middle > -50).sum())

    def level_at(self, position_mm: Array) -> Array:
        """Return the level in the standard adult for positions on a canvas, also beyond the ends of the CT."""
        shift_mm = np.interp(position_mm, self.positions_mm, self.levels_mm - self.positions_mm)
        return (position_mm + shift_mm).astype(np.float32)


def read_cts(folders: Sequence[Path], progress: Progress = no_progress) -> list[RealCt]:
    """Read and place every NIfTI file in the folders."""
    paths = []
    for folder in folders:
        if not (found := sorted(path for path in folder.rglob("*") if is_nifti(path) and path.name[0] != ".")):
            raise Refusal("no_ct", f"{folder} holds no NIfTI file. `petac convert` makes one from a CT series.")
        paths += found
    cts = []
    for path in paths:
        cts.append(place(read_nifti(path, Unit.HU), patient_of(path)))
        progress("Placing CTs", len(cts), len(paths))
    return cts


def split_patients(cts: Sequence[RealCt], held_out: Sequence[str] | None) -> dict[Split, list[str]]:
    """Deal the held-out patients, by default every fifth, in turn to validation and test. A single one serves both."""
    patients = sorted({ct.patient for ct in cts})
    if unknown := set(held_out or ()) - set(patients):
        raise Refusal("unknown_patient", f"No CT of {', '.join(sorted(unknown))}. Choose from {', '.join(patients)}.")
    kept = list(dict.fromkeys(held_out or patients[4::5]))
    return {"train": [one for one in patients if one not in kept], "validation": kept[::2], "test": kept[1::2] or kept}


def patient_of(path: Path) -> str:
    """Return the patient in a file's name. Last words after a digit (`p1-chest`, `p1-pelvis`) do not count."""
    return re.sub(r"(?<=\d)([-_][A-Za-z]+)+$", "", path.name.split(".")[0])


def place(ct: Volume, patient: str) -> RealCt:
    """Centre a CT on a canvas, and find the levels at which its lungs, bones and width match the standard adult's."""
    ct = resample(ct, ct.grid.upright().with_spacing((VOXEL_MM, VOXEL_MM, VOXEL_MM)), cubic=True)
    if ct.array.min() > -800 or patient_mask(ct).any(axis=(1, 2)).mean() < 0.5:
        raise Refusal("no_body", f"The CT of {patient} shows no body in air. Its values must be in HU.")
    hu = np.maximum(without_table(ct).array, AIR_HU)
    body = patient_mask(ct)
    levels_mm = _levels(_profile(hu, body))
    cut_mm = VOXEL_MM * (body[:, :, [1, -2]].sum(axis=(1, 2)) + body[:, [1, -2]].sum(axis=(1, 2)))
    # Where the field of view cuts the shoulders or the hips off squarely, the slices at that end are of no use.
    whole = np.flatnonzero(cut_mm <= max(_MOST_CUT_MM, np.percentile(cut_mm, 40)))
    kept = slice(whole[0], whole[-1] + 1)
    hu, body, levels_mm = hu[kept], body[kept], levels_mm[kept]

    low_mm = VOXEL_MM * round(float(levels_mm.mean()) / VOXEL_MM - (len(hu) - 1) / 2)
    grid = canvas_grid(low_mm, low_mm + VOXEL_MM * (len(hu) - 1))
    # Whole voxels, so that this second move does not blur.
    _, row, column = np.floor(ndimage.center_of_mass(body)) + 0.5
    centred = replace(grid, shape=hu.shape, origin_mm=(-column * VOXEL_MM, -row * VOXEL_MM, low_mm))
    hu = resample(Volume(hu, centred, Unit.HU), grid).array
    core = ndimage.binary_erosion(filled(hu > TISSUE_ABOVE_HU, in_plane(grid)), in_plane(grid))
    inside = np.where(core, 1, np.clip((hu - AIR_HU) / 920, 0, 1)).astype(np.float32)
    # A CT draws a rim as bright as bone where its field of view cuts an arm.
    y_mm, x_mm = (np.indices(hu.shape[1:]) - np.reshape(hu.shape[1:], (2, 1, 1)) / 2) * VOXEL_MM
    rim = (np.hypot(x_mm, y_mm) > 200) & ~ndimage.binary_erosion(core, in_plane(grid), iterations=2)
    hu = np.where(rim, np.minimum(hu, 20), hu)

    lean = filled(ndimage.binary_closing(core & (hu > -20), in_plane(grid), iterations=2), in_plane(grid))
    outline = _outlines(ndimage.binary_opening(inside > 0.5, in_plane(grid), iterations=4), grid)
    fat_mm = float(np.median(outline[:, 3] - _outlines(lean, grid)[:, 3]))
    upper_arms = (levels_mm > 0) & (levels_mm < 100)
    arms_down = bool(upper_arms.any() and (core & (np.abs(x_mm) > 225))[upper_arms].any(axis=(1, 2)).mean() > 0.8)
    return RealCt(
        patient, grid, levels_mm, hu, inside, _skeleton(hu, levels_mm), outline, max(1.2 * fat_mm, 2.0), arms_down
    )


def _skeleton(hu: Array, levels_mm: Array) -> Mask:
    """Tell bone from contrast agent: above the pelvis by its cortex, and below by its size, since barium is dense."""
    parts, _ = ndimage.label(hu > 130)
    large = (np.bincount(parts.ravel()) * VOXEL_MM**3 / 1000 > 60)[parts] & (parts > 0)
    return ndimage.binary_dilation(np.where(levels_mm[:, None, None] > -210, hu > 330, large), iterations=2)


def _levels(profile: Array) -> Array:
    """Return the level of each slice: first by the best shift and stretch, then bent a little."""
    standard_levels_mm, standard = _standard_profile()
    along_mm = VOXEL_MM * np.arange(len(profile))
    knots_mm = np.linspace(0, along_mm[-1], 2 + int(along_mm[-1] / _KNOT_MM - 0.5))
    # The ends count most, since the procedural anatomy is joined on there.
    weights = 1 + 2 * np.exp(-np.minimum(along_mm, along_mm[::-1]) / 25)

    def mismatch(at_knots_mm: np.ndarray) -> float:
        levels_mm = np.interp(along_mm, knots_mm, at_knots_mm)
        expected = np.stack([np.interp(levels_mm, standard_levels_mm, column) for column in standard.T], axis=1)
        stretch = np.maximum(np.diff(at_knots_mm) / np.diff(knots_mm), 0.01)
        return float(np.average(np.abs(profile - expected).sum(1), weights=weights) + np.mean(np.log(stretch) ** 2))

    straight = (low + stretch * knots_mm for low in range(-1250, 420, 10) for stretch in (0.85, 0.93, 1.0, 1.08, 1.16))
    bent = optimize.minimize(mismatch, min(straight, key=mismatch), method="Powell", options={"xtol": 0.01}).x
    return np.interp(along_mm, knots_mm, bent).astype(np.float32)


def _outlines(mask: Mask, grid: Grid) -> Array:
    """Return the box around the part of each slice that is largest near the midline, which leaves out separate arms."""
    x0, y0, _ = grid.origin_mm
    middle = slice(grid.shape[2] // 2 - 12, grid.shape[2] // 2 + 12)
    rows = np.zeros((len(mask), 4), np.float32)
    for index, plane in enumerate(mask):
        labels, _ = ndimage.label(plane)
        sizes = np.bincount(labels[:, middle].ravel())[1:]
        if sizes.any():
            ys, xs = ndimage.find_objects(labels)[sizes.argmax()]
            centre = (x0 + (xs.start + xs.stop - 1) / 2 * VOXEL_MM, y0 + (ys.start + ys.stop - 1) / 2 * VOXEL_MM)
            rows[index] = (*centre, (xs.stop - xs.start) / 2 * VOXEL_MM, (ys.stop - ys.start) / 2 * VOXEL_MM)
    return rows


def _profile(hu: Array, body: Mask) -> Array:
    """Describe each slice by its lung, its bone, its size, how far out its bone lies, and the gap between the legs."""
    across = np.abs(np.arange(hu.shape[2]) - ndimage.center_of_mass(body)[2]) * VOXEL_MM
    body = body & (across < 175)  # arms lie anywhere
    area = body.sum(axis=(1, 2)) + 1
    lung = ndimage.binary_opening(body & (hu < -450) & (hu > -960), np.ones((1, 3, 3), bool))
    bone = body & (hu > 250)
    lateral_bone = (bone * (across > 45)).sum(axis=(1, 2)) / area
    size = np.sqrt(area * VOXEL_MM**2 / 60_000)
    # Small or diseased lungs mark the chest as surely as large ones.
    lung_share = lung.sum(axis=(1, 2)) / area
    chest = lung_share + np.clip(8 * lung_share - 0.4, 0, 1)
    midline = np.clip(body[..., across < 12].sum(axis=1).min(axis=1) * VOXEL_MM / 100, 0, 1)
    return np.stack([chest, bone.sum(axis=(1, 2)) / area, size / 2, 4 * lateral_bone, midline / 2], axis=1)


@cache
def _standard_profile() -> tuple[Array, Array]:
    canvas = Canvas.blank(canvas_grid(-1300, 640))
    draw_person(canvas, Build(lung_hu=-780, bone_scale=0.85), np.random.default_rng(1))
    canvas.hu[(canvas.z < -70) & (canvas.inside == 1) & (canvas.hu < -200)] = 0  # bowel gas lies anywhere
    return canvas.z.ravel(), _profile(canvas.hu, canvas.inside > 0.5)
