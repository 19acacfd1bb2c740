"""A whole procedural person, and the demo scan of one in a simulated scanner."""

from dataclasses import dataclass

import numpy as np

from petac_imaging.phantom.build import Build
from petac_imaging.phantom.canvas import Canvas, canvas_grid, coverage
from petac_imaging.phantom.head import draw_head
from petac_imaging.phantom.limbs import draw_arms, draw_legs
from petac_imaging.phantom.skeleton import draw_skeleton
from petac_imaging.phantom.trunk import cavity, draw_organs, draw_wall
from petac_imaging.phantom.uptake import paint_uptake
from petac_imaging.physics.attenuation import hu_to_mu
from petac_imaging.physics.scanner import Protocol, acquire
from petac_imaging.physics.table import Table, table_attenuation
from petac_imaging.resample import resample
from petac_imaging.volume import Unit, Volume

DEMO_SUV_FACTOR = 70_000 / 250e6  # 70 kg, and 250 MBq at the start of the scan
_VOXEL_MM = 5.0


@dataclass(frozen=True)
class PhantomScan:
    nac: Volume
    ac: Volume
    ct: Volume


def demo_scan(seed: int = 0, slices: int = 96, build: Build | None = None, table: Table | None = None) -> PhantomScan:
    """Simulate an FDG scan in Bq/mL, centred on the diaphragm, with a tumour in the right lung."""
    rng = np.random.default_rng(seed)
    canvas = Canvas.blank(canvas_grid(-slices * _VOXEL_MM / 2, slices * _VOXEL_MM / 2))
    draw_person(canvas, build or Build(), rng)
    tumour = canvas.ellipsoid((-78, 20, 60), (14, 14, 14))
    canvas.paint(tumour, 35)
    uptake = paint_uptake(canvas, "FDG", rng)
    uptake[tumour[0]] += 9 * coverage(tumour[1])

    grid = canvas.grid.centred((slices, 128, 128), (_VOXEL_MM, _VOXEL_MM, _VOXEL_MM))
    ct = resample(Volume(canvas.hu, canvas.grid, Unit.HU), grid)
    mu = hu_to_mu(ct.array) + table_attenuation(ct.array > -500, _VOXEL_MM, table or Table())
    suv = resample(Volume(uptake, canvas.grid, Unit.SUV_BW), grid)
    images = acquire(suv, ct.with_array(mu, Unit.MU_PER_CM), Protocol(), rng)
    nac, ac = (image.with_array(image.array / DEMO_SUV_FACTOR, Unit.BQ_PER_ML) for image in images)
    return PhantomScan(nac, ac, ct)


def draw_person(canvas: Canvas, build: Build, rng: np.random.Generator) -> None:
    """Draw all but lowered arms, which `draw_arms` adds last so that they can also lie beside a real CT."""
    draw_wall(canvas, build, rng)
    if build.arms_up:
        draw_arms(canvas, build, rng)
    draw_legs(canvas, build, rng)
    space = cavity(canvas, build)
    draw_organs(canvas, build, space, rng)
    draw_head(canvas, build, rng)
    draw_skeleton(canvas, build, space, rng)
