"""Simulated exams, written as a cohort."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from petac_imaging.body import LUNG_BELOW_HU
from petac_imaging.facts import ScanFacts, Scanner
from petac_imaging.phantom.canvas import VOXEL_MM, Canvas, Organ
from petac_imaging.phantom.uptake import paint_uptake
from petac_imaging.physics.attenuation import hu_to_mu
from petac_imaging.physics.scanner import acquire
from petac_imaging.physics.table import Table, table_attenuation
from petac_imaging.progress import Progress, no_progress
from petac_imaging.volume import AIR_HU, Array, Grid, Unit, Volume
from petac_training.cohort import Exam, Split, write_exam
from petac_training.simulation.anatomy import SEAM_MM, draw_anatomy
from petac_training.simulation.lungs import breathe
from petac_training.simulation.posing import Warp, add_lesions, child_size, random_warp
from petac_training.simulation.real_cts import RealCt
from petac_training.simulation.scanners import SCANNER_TYPES, bed_sensitivity, random_protocol, random_table

SCAN_VOXEL_MM = 5.0
MATRIX = 128
SUV_FACTOR = 2.8e-4
TRAINING_SLICES = 36
MOST_HELD_OUT = 1600  # of the exams up to this number, one in 32 is for validation and one in 16 for test
REGIONS = {1: "legs", 2: "pelvis", 3: "abdomen", 4: "chest", 5: "head and neck", 6: "lung", 7: "liver", 8: "brain"}
CHILD_SHARE = 0.12
# Training never sees choline, so that the test shows how the model does on a pattern that it has not learnt.
TRACER_SHARES = {"FDG": 0.55, "PSMA": 0.13, "somatostatin": 0.09, "FAPI": 0.08, "random": 0.15}
TEST_TRACER_SHARES = {"FDG": 0.48, "PSMA": 0.13, "somatostatin": 0.13, "FAPI": 0.13, "choline": 0.13}
_REGION_LEVELS_MM = [-450, -230, -20, 205]
_CLINICAL_RANGES_MM = [(-560, 370), (-560, 370), (-560, 510), (-1280, 510), (-200, 280)]


def simulate_cohort(
    cts: Sequence[RealCt],
    patients: Mapping[Split, Sequence[str]],
    numbers: Sequence[int],
    folder: Path,
    seed: int = 0,
    progress: Progress = no_progress,
    whole: bool = False,
) -> None:
    """Write the exams of these numbers. Those already in the folder are kept, so a call resumes or extends a cohort.

    Training exams are short slabs, which gives the most variety for the time, unless they are to be `whole`.
    Validation and test exams always are, and each split is built on its own patients.
    """
    for done, number in enumerate(numbers, 1):
        split, exam_folder = split_of(number), folder / f"sim-{seed}-{number:05d}"
        if not (exam_folder / "exam.json").exists():
            choice = [ct for ct in cts if ct.patient in patients[split]]
            write_exam(*simulate_exam(choice, split, exam_folder, np.random.default_rng([seed, number]), whole))
        progress("Simulating", done, len(numbers))


def split_of(number: int) -> Split:
    """Return the split of the exam with this number."""
    if number < MOST_HELD_OUT and number % 32 == 1:
        return "validation"
    return "test" if number < MOST_HELD_OUT and number % 16 == 2 else "train"


def simulate_exam(
    cts: Sequence[RealCt], split: Split, folder: Path, rng: np.random.Generator, whole: bool = False
) -> tuple[Exam, dict[str, np.ndarray]]:
    """Draw one person and one scanner, and return the exam with its arrays."""
    whole = whole or split != "train"
    age_years = rng.uniform(5, 16) if rng.random() < CHILD_SHARE else 60.0
    childhood = max((17 - age_years) / 12, 0)
    stretch = float(np.exp(rng.normal(0, 0.06)))
    ct, middle_mm, length_mm = _choose_range(cts, whole, float(stretch / child_size(0, childhood)), rng)
    if ct is None and -100 < middle_mm < 200:
        stretch *= rng.uniform(0.8, 1.05)  # lungs differ in length more than people do, and the standard's are short
    size = child_size(np.linspace(-0.5, 0.5) * length_mm + middle_mm, childhood).mean()
    slices = max(round(length_mm * size / stretch / SCAN_VOXEL_MM), 30) if whole else TRAINING_SLICES
    grid = Grid((slices, MATRIX, MATRIX), (SCAN_VOXEL_MM, SCAN_VOXEL_MM, SCAN_VOXEL_MM))
    reach_mm = (1 + 0.2 * childhood) * stretch / size * grid.extent_mm[0] / 2 + 14
    canvas, build = draw_anatomy(middle_mm - reach_mm, middle_mm + reach_mm, ct, rng, childhood)
    tracer = _draw(TEST_TRACER_SHARES if split == "test" else TRACER_SHARES, rng)
    uptake = paint_uptake(canvas, tracer, rng)
    breathe(canvas, [canvas.hu, uptake], rng)
    warp = random_warp(canvas, grid, middle_mm, stretch, rng, childhood)
    hu, suv, inside = warp.sharply(canvas.hu, AIR_HU), warp(uptake), warp(canvas.inside)
    lesion_count = rng.poisson(8 if whole else rng.choice([0.5, 2.5, 8]))
    lesions, records = add_lesions(hu, suv, inside, SCAN_VOXEL_MM, lesion_count, rng)

    head_rest = not build.arms_up and middle_mm > 340 and rng.random() < 0.7
    prone = not head_rest and rng.random() < 0.05
    table, usual_table = (
        table_attenuation(inside > 0.5, SCAN_VOXEL_MM, one, prone) for one in (random_table(rng, head_rest), Table())
    )
    scanner_type = _draw(SCANNER_TYPES, rng)
    protocol = random_protocol(scanner_type, rng)
    if head_rest and rng.random() < 0.5:
        protocol = replace(protocol, field_radius_mm=rng.uniform(150, 200), counts=3 * protocol.counts)
    # A network cannot see the table. It learns the correction for the usual one, which a measured one then replaces.
    map_error = usual_table - table if split != "test" and not head_rest else None
    nac, ac = acquire(
        Volume(suv, grid, Unit.SUV_BW),
        Volume(hu_to_mu(hu) + table, grid, Unit.MU_PER_CM),
        protocol,
        rng,
        bed_sensitivity(slices, SCAN_VOXEL_MM, rng),
        map_error,
    )

    # Normalisation leaves each slice's gain a little off.
    gain = (1 + rng.uniform(0, 0.03) * rng.standard_normal((slices, 1, 1), dtype=np.float32)) / SUV_FACTOR
    arrays: dict[str, np.ndarray] = {"nac": nac.array * gain, "ac": ac.array * gain, "ct": hu}
    units = {"nac": Unit.BQ_PER_ML, "ac": Unit.BQ_PER_ML, "ct": Unit.HU}
    if split != "train":
        arrays |= {"lesions": lesions, "regions": _regions(canvas, warp, hu, inside), "table": table}
        units |= {"lesions": Unit.LABEL, "regions": Unit.LABEL}
    facts = ScanFacts(
        Scanner("petac", "simulator", units="BQML"),
        tracer,
        "F-18",
        round(age_years, 1),
        suv_factor=SUV_FACTOR,
        prone=prone,
        septa=scanner_type == "2D",
        time_of_flight=protocol.tof_fwhm_mm is not None,
        scatter_corrected=protocol.scatter_subtracted > 0,
    )
    groups = {
        "tracer": tracer,
        "scanner type": scanner_type,
        "arms": "up" if build.arms_up else "down",
        "age": "child" if childhood else "adult",
    }
    described = (REGIONS, records) if split != "train" else ({}, {})
    patient = ct.patient if ct else folder.name
    return Exam(folder, patient, split, True, grid, units, facts, *described, groups=groups), arrays


def _draw(shares: Mapping[str, float], rng: np.random.Generator) -> str:
    return str(rng.choice(list(shares), p=list(shares.values())))


def _choose_range(
    cts: Sequence[RealCt], whole: bool, stretch: float, rng: np.random.Generator
) -> tuple[RealCt | None, float, float]:
    """Return the real CT to build on, if any, and the middle and the length of the scan on the canvas."""
    # A long CT shows more, but it is still one patient.
    odds = np.sqrt([_interest(ct).sum() for ct in cts])
    ct = cts[rng.choice(len(cts), p=odds / odds.sum())] if cts else None
    if whole:
        low_mm, high_mm = _CLINICAL_RANGES_MM[rng.integers(len(_CLINICAL_RANGES_MM))]
        if ct is not None and rng.random() < 0.7:  # only what the real CT shows
            low_mm, high_mm = ct.positions_mm[0] + SEAM_MM, ct.positions_mm[-1] - SEAM_MM
        return ct, float(low_mm + high_mm) / 2, float(high_mm - low_mm)
    length_mm = float(stretch * TRAINING_SLICES * SCAN_VOXEL_MM)
    if ct is not None and rng.random() < 0.85:
        margin_mm = min(0.35 * length_mm, ct.grid.extent_mm[0] / 2 - VOXEL_MM)
        middles_mm = np.linspace(ct.positions_mm[0] + margin_mm, ct.positions_mm[-1] - margin_mm, 1000)
        odds = np.interp(middles_mm, ct.positions_mm, _interest(ct))
        return ct, float(rng.choice(middles_mm, p=odds / odds.sum())), length_mm
    # Procedural slabs lie mostly where real CTs are scarce: legs, shoulders and head.
    level_mm = np.interp(rng.random(), [0, 0.2, 0.3, 0.4, 0.6, 1], [-1230, -620, -280, 130, 300, 460])
    return None, float(level_mm), length_mm


def _interest(ct: RealCt) -> np.ndarray:
    """Return how much each slice is worth showing. Most of a model's error lies in the chest, and least in the legs."""
    return np.interp(ct.levels_mm, [-650, -450, -130, -40, 170, 260], [0.3, 1, 1, 1.8, 1.8, 1.2])


def _regions(canvas: Canvas, warp: Warp, hu: Array, inside: Array) -> np.ndarray:
    level_mm = np.interp(warp.indices[0], np.arange(len(canvas.z)), canvas.z.ravel())
    regions = np.digitize(level_mm, _REGION_LEVELS_MM) + 1
    organs = warp(canvas.organs)
    regions[(hu < LUNG_BELOW_HU) & (level_mm > -30) & (level_mm < 200)] = 6
    regions[(organs == Organ.LIVER) & (hu > 0)] = 7
    regions[organs == Organ.BRAIN] = 8
    return regions * (inside > 0.9)
