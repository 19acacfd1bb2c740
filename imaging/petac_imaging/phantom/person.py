"""A whole procedural person."""

import numpy as np

from petac_imaging.phantom.build import Build
from petac_imaging.phantom.canvas import Canvas
from petac_imaging.phantom.head import draw_head
from petac_imaging.phantom.limbs import draw_arms, draw_legs
from petac_imaging.phantom.skeleton import draw_skeleton
from petac_imaging.phantom.trunk import cavity, draw_organs, draw_wall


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
