"""The range of simulated scanners. It is meant to be wider than the range of real ones."""

import numpy as np

from petac_imaging.phantom.uptake import log_uniform
from petac_imaging.physics.scanner import Protocol
from petac_imaging.physics.table import Table
from petac_imaging.volume import Array

SCANNER_TYPES = {"2D": 0.33, "3D": 0.32, "time of flight": 0.35}


def random_protocol(scanner_type: str, rng: np.random.Generator) -> Protocol:
    septa, timed = scanner_type == "2D", scanner_type == "time of flight"
    # Some vendors subtract scatter from the NAC too, which leaves about as little as septa do.
    little_scatter = septa or rng.random() < 0.15
    return Protocol(
        tof_fwhm_mm=float(rng.choice([32, 45, 58, 80, 95])) if timed else None,
        resolution_mm=rng.uniform(2.0, 7.0),  # the voxels of 5 mm add their own blur
        counts=log_uniform(rng, 1.2e5, 1.5e6) if septa else log_uniform(rng, 1.5e5, 5e6),
        scatter_fraction=rng.uniform(0.02, 0.2) if little_scatter else rng.uniform(0.22, 0.45),
        scatter_fwhm_mm=rng.uniform(70, 220),
        scatter_shading=rng.uniform(0, 1),
        oblique_fwhm_mm=rng.uniform(0, 4) if septa else rng.uniform(3, 16),
        iterations=int(rng.choice([2, 2, 3])),
        subsets=int(rng.choice([8, 12] if timed else [8, 10, 16, 20])),
        filter_mm=(rng.uniform(0, 6), rng.uniform(3, 9)),
        field_radius_mm=float(rng.choice([250, 288, 300, 320], p=[0.15, 0.2, 0.25, 0.4])),
    )


def random_table(rng: np.random.Generator, head_rest: bool) -> Table:
    if head_rest:
        return Table(rng.uniform(85, 115), rng.uniform(50, 95), 5, rng.uniform(4, 15), rng.uniform(2, 7))
    return Table(rng.uniform(190, 250), rng.uniform(0, 55), rng.uniform(25, 70), rng.uniform(5, 35), rng.uniform(8, 17))


def bed_sensitivity(slices: int, slice_mm: float, rng: np.random.Generator) -> Array:
    """Overlapping bed positions leave dips between them, and the first and last slices of a scan see little."""
    z_mm = np.arange(slices) * slice_mm
    period_mm = rng.uniform(90, 220)
    dips = 1 - rng.uniform(0, 0.65) * np.abs(2 * ((z_mm / period_mm + rng.random()) % 1) - 1) ** 2
    for from_end_mm in (z_mm, z_mm[::-1]):
        if rng.random() < 0.35:
            dips *= np.clip((from_end_mm + 4) / rng.uniform(15, 70), 0, 1)
    return dips.astype(np.float32)
