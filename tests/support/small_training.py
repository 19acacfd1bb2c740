"""Cohorts and recipes small enough to train in a second."""

import numpy as np

from petac_imaging.facts import ScanFacts, Scanner
from petac_imaging.volume import Grid, Unit
from petac_training.cohort import Exam, read_cohort, write_exam
from petac_training.recipe import load_recipe

SUV_FACTOR = 2.5e-4
GRID = Grid((16, 32, 32), (5.0, 5.0, 5.0))
FACTS = ScanFacts(Scanner("Acme", "Ring 1", units="BQML"), "FDG", "F-18", 61.0, 70.0, SUV_FACTOR)
UNITS = {"nac": Unit.BQ_PER_ML, "ac": Unit.BQ_PER_ML, "ct": Unit.HU}

_DONG = ["tiling={patch=[16,16,16],overlap=[4,0,0]}", "settings={warm_up_steps=0,steps_without_adversary=0}"]
_MA = ["tiling.patch=[1,32,32]", "tiling.overlap=[0,8,8]", "settings={width=4,levels=4}", "training.batch=8"]
REDUCED = {
    # In float32: bfloat16 convolutions on maps two voxels deep give wrong gradients in torch 2.13.
    "default": ["tiling={patch=[8,32,32],overlap=[4,0,0]}", "settings.width=8", "training.mixed_precision=false"],
    "dong2019": [*_DONG, "settings={width=4,growth=4,dense_blocks=2,steps_without_cycle=15}"],
    "ma2024-suv": _MA,
    "ma2024-nyul": _MA,
}


def small_recipe(name, steps, *overrides):
    return load_recipe(name, [*REDUCED[name], f"training.steps={steps}", *overrides])


def small_arrays(seed, shape=GRID.shape):
    """A cylinder of water with a lung on one side only, dimmer towards its centre in the NAC."""
    rng = np.random.default_rng(seed)
    _, y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    radius = np.hypot(y / rng.uniform(0.6, 0.8), x / rng.uniform(0.8, 0.9))
    body, lung = radius < 1, np.hypot(y, x + 0.35) < 0.25
    ac = body * np.where(lung, 3, 20) * rng.normal(1, 0.02, shape) / SUV_FACTOR
    return {"nac": ac * (0.05 + 0.45 * radius**4), "ac": ac, "ct": np.select([lung, body], [-750, 30], -1000)}


def small_exam(folder, arrays, **fields):
    defaults = {"patient": folder.name, "split": "train", "simulated": True, "grid": GRID, "facts": FACTS}
    exam = Exam(folder, **defaults | {"units": UNITS} | fields)
    write_exam(exam, arrays)
    return exam


def small_cohort(folder, splits=("train", "train", "validation"), **fields):
    for index, split in enumerate(splits):
        small_exam(folder / f"{index:03}", small_arrays(index, fields.get("grid", GRID).shape), split=split, **fields)
    return read_cohort(folder)
