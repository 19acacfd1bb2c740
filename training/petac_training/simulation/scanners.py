"""The range of simulated scanners. It is meant to be wider than the range of real ones."""

import numpy as np

from petac_imaging.phantom.uptake import log_uniform
from petac_imaging.physics.scanner import Protocol
from petac_imaging.physics.table import Table
from petac_imaging.volume import Array

SCANNER_TYPES = {"2D": 0.24, "3D": 0.3, "time of flight": 0.46}


def random_protocol(scanner_type: str, rng: np.random.Generator) -> Protocol:
    """Draw the acquisition and the reconstruction of one scan on a scanner of one of `SCANNER_TYPES`."""
    septa, timed = scanner_type == "2D", scanner_type == "time of flight"
    # Older scanners subtract randoms beforehand. The others model them, which slows convergence and leaves a wide halo.
    randoms = log_uniform(rng, 0.3, 4) if rng.random() < 0.75 else 0.0
    subsets = [8, 12, 16] if timed else [16, 20, 20] if randoms > 0.6 else [8, 10, 16, 20]
    counts = log_uniform(rng, 1.5e5, 1.5e6) if septa else log_uniform(rng, 1.5e5, 5e6)
    if timed and rng.random() < 0.2:  # a long axial field of view
        counts = log_uniform(rng, 5e6, 5e7)
    return Protocol(
        tof_fwhm_mm=float(rng.choice([30, 45, 58, 82])) if timed else None,
        resolution_mm=rng.uniform(1.0, 6.5),  # the voxels of 5 mm add their own blur
        counts=counts * (1 + randoms / 3),
        randoms_per_true=randoms,
        scatter_fraction=rng.uniform(0.05, 0.2) if septa else rng.triangular(0.24, 0.36, 0.46),
        scatter_fwhm_mm=rng.uniform(150, 350),  # single scatter in STIR lies in the middle
        scatter_reach_mm=300 / rng.uniform(0.1, 1) ** 0.5,
        scatter_shading=rng.uniform(0, 1),
        scatter_subtracted=rng.uniform(0.75, 1.05) if rng.random() < 0.17 else 0.0,
        sharpening_steps=int(rng.integers(2, 7)) if not septa and rng.random() < 0.3 else 0,
        oblique_fwhm_mm=rng.uniform(0, 4) if septa else rng.uniform(3, 16),
        iterations=int(rng.choice([3, 4] if randoms > 1.2 and not timed else [2, 2, 3])),
        subsets=int(rng.choice(subsets)),
        filter_mm=(rng.uniform(0, 6), rng.uniform(2, 8)),
        field_radius_mm=float(rng.choice([250, 288, 300, 320], p=[0.15, 0.2, 0.25, 0.4])),
    )


def random_table(rng: np.random.Generator, head_rest: bool) -> Table:
    """Draw a head rest, or a cradle that may carry a board, an insert and a blanket."""
    if head_rest:
        return Table(rng.uniform(85, 115), rng.uniform(50, 95), 5, rng.uniform(2, 12), rng.uniform(2, 7))

    def sometimes(share: float, low: float, high: float) -> float:
        return rng.uniform(low, high) if rng.random() < share else 0.0

    return Table(
        half_width_mm=rng.uniform(195, 255),
        sag_mm=rng.uniform(5, 50),
        depth_mm=rng.uniform(25, 70),
        mattress_mm=rng.uniform(0, 22),
        shells_water_mm=rng.uniform(6, 14),
        foam_density=rng.uniform(0.03, 0.12),
        flat_top_water_mm=sometimes(0.3, 3, 16),
        insert_water_mm=sometimes(0.25, 4, 14),
        blanket_water_mm=sometimes(0.5, 0.3, 2),
    )


def bed_sensitivity(slices: int, slice_mm: float, rng: np.random.Generator) -> Array:
    """Return each slice's relative sensitivity, which dips between bed positions and at the ends of a scan."""
    z_mm = np.arange(slices) * slice_mm
    period_mm = rng.uniform(90, 220)
    dips = 1 - rng.uniform(0, 0.65) * np.abs(2 * ((z_mm / period_mm + rng.random()) % 1) - 1) ** 2
    for from_end_mm in (z_mm, z_mm[::-1]):
        if rng.random() < 0.35:
            dips *= np.clip((from_end_mm + 4) / rng.uniform(15, 70), 0, 1)
    return dips.astype(np.float32)
