"""Real CTs, each placed at its level in the standard adult."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy import ndimage

from petac_imaging.body import TISSUE_ABOVE_HU, filled, in_plane, patient_mask, without_table
from petac_imaging.nifti import is_nifti, read_nifti
from petac_imaging.phantom.build import Build
from petac_imaging.phantom.canvas import VOXEL_MM, Canvas, canvas_grid
from petac_imaging.phantom.person import draw_person
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.volume import AIR_HU, Array, Grid, Mask, Unit, Volume


@dataclass(frozen=True, eq=False)
class Piece:
    """A real CT on a canvas, without its table."""

    patient: str
    grid: Grid
    hu: Array
    inside: Array
    outline: Array  # of the trunk or the head in each slice: centre x, centre y, radius x, radius y, in mm
    fat_mm: float

    @property
    def levels_mm(self) -> Array:
        return (self.grid.origin_mm[2] + VOXEL_MM * np.arange(self.grid.shape[0])).astype(np.float32)


def read_pieces(folder: Path, progress: Progress = no_progress) -> list[Piece]:
    paths = sorted(path for path in folder.rglob("*") if is_nifti(path) and not path.name.startswith("."))
    if not paths:
        raise Refusal("no_ct", f"{folder} holds no NIfTI file. `petac convert` makes one from a CT series.")
    pieces = []
    for path in paths:
        pieces.append(place(read_nifti(path, Unit.HU), patient_of(path)))
        progress("Placing CTs", len(pieces), len(paths))
    return pieces


def choose_held_out(pieces: Sequence[Piece], named: Sequence[str] | None) -> set[str]:
    patients = sorted({piece.patient for piece in pieces})
    if unknown := set(named or ()) - set(patients):
        raise Refusal("unknown_patient", f"No CT of {', '.join(sorted(unknown))}. Choose from {', '.join(patients)}.")
    return set(named or patients[4::5])


def patient_of(path: Path) -> str:
    """Files whose names differ only in a last word without digits (`p1-chest`, `p1-pelvis`) show one patient."""
    return re.sub(r"(?<=\d)[-_][A-Za-z]+$", "", path.name.split(".")[0])


def place(ct: Volume, patient: str) -> Piece:
    """Find the level and the stretch at which the CT's lungs, bones and width best match the standard adult's."""
    ct = resample(ct, ct.grid.upright().with_spacing((VOXEL_MM, VOXEL_MM, VOXEL_MM)))
    if ct.array.min() > -800 or patient_mask(ct).any(axis=(1, 2)).mean() < 0.5:
        raise Refusal("no_body", f"The CT of {patient} shows no body in air. Its values must be in HU.")
    ct = without_table(ct)
    body = patient_mask(ct)
    profile = _profile(ct.array, body)
    standard_levels_mm, standard = _standard_profile()
    # The ends count most, since the procedural anatomy is joined on there.
    from_end_mm = VOXEL_MM * np.minimum(np.arange(len(profile)), np.arange(len(profile))[::-1])
    weights = 1 + 4 * np.exp(-from_end_mm / 25)

    def mismatch(low_mm: float, stretch: float) -> float:
        levels_mm = low_mm + VOXEL_MM * stretch * np.arange(len(profile))
        expected = np.stack([np.interp(levels_mm, standard_levels_mm, column) for column in standard.T], axis=1)
        return float(np.average(np.abs(profile - expected).sum(axis=1), weights=weights) + 0.25 * abs(np.log(stretch)))

    candidates = [(low_mm, stretch) for low_mm in range(-1250, 420, 8) for stretch in (0.8, 0.87, 0.94, 1.0, 1.07)]
    low_mm, stretch = min(candidates, key=lambda candidate: mismatch(*candidate))

    _, row, column = ndimage.center_of_mass(body)
    placed = Grid(
        ct.grid.shape, (VOXEL_MM * stretch, VOXEL_MM, VOXEL_MM), (-column * VOXEL_MM, -row * VOXEL_MM, low_mm)
    )
    grid = canvas_grid(low_mm + VOXEL_MM, low_mm + placed.extent_mm[0] - 2 * VOXEL_MM)
    ct = resample(Volume(ct.array, placed, ct.unit), grid)
    core = ndimage.binary_erosion(filled(ct.array > TISSUE_ABOVE_HU, in_plane(grid)), in_plane(grid))
    inside = np.where(core, 1, np.clip((ct.array - AIR_HU) / 920, 0, 1)).astype(np.float32)
    lean = filled(ndimage.binary_closing(core & (ct.array > -20), in_plane(grid), iterations=2), in_plane(grid))
    outline = _outlines(inside > 0.5, grid)
    fat_mm = float(np.median(outline[:, 2] - _outlines(lean, grid)[:, 2]))
    return Piece(patient, grid, ct.array, inside, outline, max(fat_mm, 2.0))


def _outlines(mask: Mask, grid: Grid) -> Array:
    """The box around the part of each slice that is largest near the midline, which leaves out separate arms."""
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
    """For each slice: its share of lung, its share of bone, its size, and how far to the side its bone lies."""
    area = body.sum(axis=(1, 2)) + 1
    lung = ndimage.binary_opening(body & (hu < -450) & (hu > -960), np.ones((1, 3, 3), bool))
    bone = body & (hu > 250)
    across = np.abs(np.arange(hu.shape[2]) - ndimage.center_of_mass(body)[2]) * VOXEL_MM
    lateral_bone = (bone * (across > 45)).sum(axis=(1, 2)) / area
    size = np.sqrt(area * VOXEL_MM**2 / 60_000)
    # Small or diseased lungs mark the chest as surely as large ones.
    lung_share = lung.sum(axis=(1, 2)) / area
    chest = lung_share + np.clip(8 * lung_share - 0.4, 0, 1)
    return np.stack([chest, bone.sum(axis=(1, 2)) / area, size / 2, 4 * lateral_bone], axis=1)


@cache
def _standard_profile() -> tuple[Array, Array]:
    canvas = Canvas.blank(canvas_grid(-1300, 640))
    draw_person(canvas, Build(lung_hu=-780, bone_scale=0.85), np.random.default_rng(1))
    canvas.hu[(canvas.z < -70) & (canvas.inside == 1) & (canvas.hu < -200)] = 0  # bowel gas lies anywhere
    return canvas.z.ravel(), _profile(canvas.hu, canvas.inside > 0.5)
