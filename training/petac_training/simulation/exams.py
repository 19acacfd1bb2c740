"""Simulated exams, written as a cohort."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from petac_imaging.body import LUNG_BELOW_HU
from petac_imaging.facts import ScanFacts, Scanner
from petac_imaging.phantom.canvas import VOXEL_MM, Canvas, Organ
from petac_imaging.phantom.uptake import paint_uptake
from petac_imaging.physics.attenuation import hu_to_mu
from petac_imaging.physics.scanner import acquire
from petac_imaging.physics.table import table_attenuation
from petac_imaging.progress import Progress, no_progress
from petac_imaging.volume import AIR_HU, Array, Grid, Unit, Volume
from petac_training.cohort import Exam, Split, write_exam
from petac_training.simulation.anatomy import draw_anatomy
from petac_training.simulation.lungs import breathe
from petac_training.simulation.pieces import Piece
from petac_training.simulation.posing import Warp, add_lesions, random_warp
from petac_training.simulation.scanners import SCANNER_TYPES, bed_sensitivity, random_protocol, random_table

SCAN_VOXEL_MM = 5.0
MATRIX = 128
SUV_FACTOR = 2.8e-4
TRAINING_SLICES = 36
HELD_OUT_EVERY = 40
MOST_HELD_OUT = 40  # in each of the two splits
REGIONS = {1: "legs", 2: "pelvis", 3: "abdomen", 4: "chest", 5: "head and neck", 6: "lung", 7: "liver", 8: "brain"}
_REGION_LEVELS_MM = [-450, -230, -20, 205]
_CLINICAL_RANGES_MM = [(-560, 370), (-560, 370), (-560, 510), (-1280, 510), (-200, 280)]


def simulate_cohort(
    pieces: Sequence[Piece],
    held_out: set[str],
    count: int,
    folder: Path,
    seed: int = 0,
    progress: Progress = no_progress,
) -> None:
    """Exams that are already in the folder are kept, so the same call resumes or extends a cohort.

    Training exams are short slabs, which gives the most variety for the time. Two in `HELD_OUT_EVERY` are scans of
    clinical length for validation and test, built on the held-out patients only.
    """
    for number in range(count):
        _add_exam(pieces, held_out, folder, seed, number)
        progress("Simulating", number + 1, count)


def _add_exam(pieces: Sequence[Piece], held_out: set[str], folder: Path, seed: int, number: int) -> None:
    splits: dict[int, Split] = {1: "validation", 2: "test"} if number < HELD_OUT_EVERY * MOST_HELD_OUT else {}
    split = splits.get(number % HELD_OUT_EVERY, "train")
    exam_folder = folder / f"sim-{seed}-{number:05d}"
    if not (exam_folder / "exam.json").exists():
        choice = [piece for piece in pieces if (piece.patient in held_out) == (split != "train")]
        write_exam(*simulate_exam(choice, split, exam_folder, np.random.default_rng([seed, number])))


def simulate_exam(
    pieces: Sequence[Piece], split: Split, folder: Path, rng: np.random.Generator
) -> tuple[Exam, dict[str, np.ndarray]]:
    stretch = float(np.exp(rng.normal(0, 0.07)))
    piece, level_mm, slices = _choose_range(pieces, split, stretch, rng)
    if split == "train" and -100 < level_mm < 200:
        stretch *= rng.uniform(0.8, 1.05)  # lungs differ in length more than people do, and the standard's are short
    grid = Grid((slices, MATRIX, MATRIX), (SCAN_VOXEL_MM, SCAN_VOXEL_MM, SCAN_VOXEL_MM))
    reach_mm = stretch * grid.extent_mm[0] / 2 + 14
    canvas, build = draw_anatomy(level_mm - reach_mm, level_mm + reach_mm, piece, rng)
    tracer = "FDG" if rng.random() < 0.72 else "PSMA"
    uptake = paint_uptake(canvas, tracer, rng)
    breathe(canvas, [canvas.hu, uptake], rng)
    warp = random_warp(canvas, grid, level_mm, stretch, rng)
    hu, suv, inside = warp.sharply(canvas.hu, AIR_HU), warp(uptake), warp(canvas.inside)
    lesion_count = rng.poisson(rng.choice([0.3, 1.5, 5]) if split == "train" else 8)
    lesions, records = add_lesions(hu, suv, inside, SCAN_VOXEL_MM, lesion_count, rng)

    head_rest = not build.arms_up and level_mm > 340 and rng.random() < 0.7
    prone = not head_rest and rng.random() < 0.07
    mu = hu_to_mu(hu) + table_attenuation(inside > 0.5, SCAN_VOXEL_MM, random_table(rng, head_rest), prone)
    scanner_type = str(rng.choice(list(SCANNER_TYPES), p=list(SCANNER_TYPES.values())))
    protocol = random_protocol(scanner_type, rng)
    if head_rest and rng.random() < 0.5:
        protocol = replace(protocol, field_radius_mm=rng.uniform(150, 200), counts=3 * protocol.counts)
    sensitivity = bed_sensitivity(slices, SCAN_VOXEL_MM, rng)
    nac, ac = acquire(Volume(suv, grid, Unit.SUV_BW), Volume(mu, grid, Unit.MU_PER_CM), protocol, rng, sensitivity)

    # Normalisation leaves each slice's gain a little off.
    gain = (1 + rng.uniform(0, 0.03) * rng.standard_normal((slices, 1, 1), dtype=np.float32)) / SUV_FACTOR
    arrays: dict[str, np.ndarray] = {"nac": nac.array * gain, "ac": ac.array * gain, "ct": hu}
    units = {"nac": Unit.BQ_PER_ML, "ac": Unit.BQ_PER_ML, "ct": Unit.HU}
    if split != "train":
        arrays |= {"lesions": lesions, "regions": _regions(canvas, warp, hu, inside)}
        units |= {"lesions": Unit.LABEL, "regions": Unit.LABEL}
    scanner = Scanner("petac", "simulator", units="BQML")
    facts = ScanFacts(scanner, tracer, "F-18", 60.0, suv_factor=SUV_FACTOR, prone=prone, septa=scanner_type == "2D")
    groups = {"tracer": tracer, "scanner type": scanner_type, "arms": "up" if build.arms_up else "down"}
    patient = piece.patient if piece else folder.name
    described = (REGIONS, records) if split != "train" else ({}, {})
    return Exam(folder, patient, split, True, grid, units, facts, *described, groups=groups), arrays


def _choose_range(
    pieces: Sequence[Piece], split: Split, stretch: float, rng: np.random.Generator
) -> tuple[Piece | None, float, int]:
    """The real CT to build on, if any; the level at the middle of the scan; and its number of slices."""
    lengths = np.array([piece.grid.shape[0] for piece in pieces])
    piece = pieces[rng.choice(len(pieces), p=lengths / lengths.sum())] if pieces else None
    if split != "train":
        low_mm, high_mm = _CLINICAL_RANGES_MM[rng.integers(len(_CLINICAL_RANGES_MM))]
        return piece, (low_mm + high_mm) / 2, round((high_mm - low_mm) / stretch / SCAN_VOXEL_MM)
    if piece is not None and rng.random() < 0.55:
        margin_mm = min(45, piece.grid.extent_mm[0] / 2 - VOXEL_MM)
        return piece, rng.uniform(piece.levels_mm[0] + margin_mm, piece.levels_mm[-1] - margin_mm), TRAINING_SLICES
    # Procedural slabs lie mostly where real CTs are scarce: legs, pelvis, shoulders and head.
    level_mm = np.interp(rng.random(), [0, 0.14, 0.4, 0.58, 0.8, 1], [-1230, -620, -280, 130, 330, 460])
    return None, float(level_mm), TRAINING_SLICES


def _regions(canvas: Canvas, warp: Warp, hu: Array, inside: Array) -> np.ndarray:
    level_mm = canvas.grid.origin_mm[2] + VOXEL_MM * warp.indices[0]
    regions = np.digitize(level_mm, _REGION_LEVELS_MM) + 1
    organs = warp(canvas.organs)
    regions[(hu < LUNG_BELOW_HU) & (level_mm > -30) & (level_mm < 200)] = 6
    regions[(organs == Organ.LIVER) & (hu > 0)] = 7
    regions[organs == Organ.BRAIN] = 8
    return regions * (inside > 0.9)
