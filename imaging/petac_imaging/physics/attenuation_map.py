"""The attenuation map for a reconstruction: on another grid, with the table, and what it leaves out."""

import numpy as np

from petac_imaging.physics.attenuation import WATER_MU_PER_CM
from petac_imaging.physics.table import MEASURED_PIXEL_MM, MeasuredTable, Table, table_attenuation
from petac_imaging.resample import resample
from petac_imaging.volume import Grid, Unit, Volume

SLACK_MM = 10.0  # two programs' grids for one scan differ by about a slice
BODY_ABOVE_MU_PER_CM = WATER_MU_PER_CM / 2
LEAST_TABLE_FIELD_MM = 800.0
ENDLESS_MM = 20_000.0


def map_on(mu: Volume, grid: Grid, table: Volume | None = None) -> Volume:
    """Return a patient's attenuation on a grid, with the table from `table_under` if one is given.

    The scan's first and last slice continue for `SLACK_MM`. Beyond that the patient counts as air.
    """
    if grid != mu.grid:
        upright = mu.grid.upright()
        added, (slices, rows, columns) = int(np.ceil(SLACK_MM / upright.spacing_mm[0])), upright.shape
        longer = np.pad(resample(mu, upright).array, [(added, added), (0, 0), (0, 0)], mode="edge")
        mu = resample(Volume(longer, upright.box((-added, 0, 0), (slices + 2 * added, rows, columns)), mu.unit), grid)
    return mu.with_array(mu.array + resample(table, grid).array) if table else mu


def table_under(mu: Volume, table: Table | MeasuredTable, prone: bool) -> Volume:
    """Return the table under a patient as one endless slice, which holds all of it however narrow the scan is."""
    upright = mu.grid.upright().with_spacing((20.0, MEASURED_PIXEL_MM, MEASURED_PIXEL_MM))
    size = max(*upright.shape[1:], round(LEAST_TABLE_FIELD_MM / MEASURED_PIXEL_MM))
    grid = upright.centred((upright.shape[0], size, size), upright.spacing_mm)
    values = table_attenuation(resample(mu, grid).array > BODY_ABOVE_MU_PER_CM, MEASURED_PIXEL_MM, table, prone)
    endless = grid.centred((1, size, size), (ENDLESS_MM, MEASURED_PIXEL_MM, MEASURED_PIXEL_MM))
    return Volume(np.ascontiguousarray(values[None]), endless, Unit.MU_PER_CM)


def _body_points_mm(mu: Volume) -> np.ndarray:
    """Return the patient coordinates of points that fill the body, about 5 mm apart."""
    steps = np.maximum(5 // np.asarray(mu.grid.spacing_mm), 1).astype(int)
    sampled = mu.array[:: steps[0], :: steps[1], :: steps[2]]
    return mu.grid.position_mm(np.argwhere(sampled > BODY_ABOVE_MU_PER_CM) * steps)


def share_of_body_outside(mu: Volume, grid: Grid) -> float:
    """Return the share of the body that lies more than `SLACK_MM` outside a grid."""
    outside = ~_inside(_body_points_mm(mu), grid, SLACK_MM)
    return float(outside.mean()) if outside.size else 0.0


def share_of_table_outside(table: Volume, grid: Grid) -> float:
    """Return the share of the table's cross-section, by its attenuation, that a grid leaves out at its own middle."""
    level = table.grid.index(grid.position_mm((np.asarray(grid.shape) - 1) / 2))[0]
    there = table.grid.box((level, 0, 0), table.grid.shape)
    weights = table.array[filled := table.array > 0]
    return float(weights[~_inside(there.position_mm(np.argwhere(filled)), grid)].sum() / max(weights.sum(), 1e-9))


def reaches_past_the_scan(mu: Volume, grid: Grid) -> bool:
    """Return whether a grid goes on for more than `SLACK_MM` where the scan ends and the body does not."""
    upright = mu.grid.upright()
    (slices, rows, columns), step = upright.shape, 0.5 + SLACK_MM / upright.spacing_mm[0]
    for end, outwards in ((0, -step), (slices - 1, step)):
        body = resample(mu, upright.box((end, 0, 0), (1, rows, columns))).array > BODY_ABOVE_MU_PER_CM
        if _inside(upright.position_mm(np.argwhere(body) + np.array([end + outwards, 0, 0])), grid).any():
            return True
    return False


def _inside(points_mm: np.ndarray, grid: Grid, slack_mm: float = 0.0) -> np.ndarray:
    from_middle_mm = np.abs(grid.index(points_mm) - (np.asarray(grid.shape) - 1) / 2) * grid.spacing_mm
    return (from_middle_mm < np.asarray(grid.extent_mm) / 2 + slack_mm).all(axis=-1)
