"""The commands around training, and briefly trained bundles of the papers' networks at full width."""

import shutil
import time
from functools import partial
from pathlib import Path

import torch

from benchmarks.speed.measuring import Timing, print_row, python, seconds
from benchmarks.speed.scans import scan_folder
from petac_imaging.progress import no_progress
from petac_training.cohort import read_cohort
from petac_training.recipe import load_recipe
from petac_training.runs.opening import open_run
from petac_training.runs.processes import ProcessGroup

EXAMS, STEPS = 40, 20
# What is learned matters only in that air must come out as air. The first training has small patches, to be quick. The
# second takes one idle step with the recipe's own patch, on voxels like the paper's or the usual scan's.
_IDLE = ["training={batch=1,steps=1,validation_exams=1}", "settings.learning_rate=0", "sampling.order='random'"]
_TRAININGS = {
    "dong2019": (
        ["tiling.patch=[20,48,48]", "training={batch=1,steps=120}", "settings.learning_rate=2e-3"],
        ["tiling.spacing_mm=[3.27,3.65,3.65]"],
    ),
    "ma2024-suv": (["training={batch=2,steps=40}"], ["tiling.spacing_mm=['none',2.73,2.73]", "training.batch=2"]),
}
PAPERS = tuple(_TRAININGS)
petac = partial(python, "petac")


def _simulate(ct: Path, cohort: Path) -> None:
    petac("simulate", "--ct", ct, "--count", EXAMS, "-o", cohort)


def paper_bundle(recipe: str, ct: Path, work: Path) -> Path:
    """Return the folder of a briefly trained bundle of a paper's recipe, which is made at the first call."""
    bundle, cohort, first, second = (work / name for name in (recipe, "cohort", f"{recipe}-1", f"{recipe}-2"))
    if not bundle.exists():
        _simulate(ct, cohort)
        quick, full = _TRAININGS[recipe]
        quick = [*quick, "sampling.order='random'", "training={validate_every=1000,validation_exams=1}"]
        train = partial(petac, "train", recipe, "--cohort", cohort)
        train("-o", first, *(f"--set={line}" for line in quick))
        train("-o", second, "--from", first, *(f"--set={line}" for line in _IDLE + full))
        petac("export", second, "-o", bundle, "--set=card.checks={}")
    return bundle


def time_training(ct: Path, work: Path) -> None:
    """Print the times of simulating, preparing, evaluating and one step of training."""

    def row(command: str, what: str, *arguments: object) -> None:
        print_row(f"`petac {command}`", "", what, Timing(seconds(partial(petac, command, *arguments))))

    print_row("`petac --help`", "", "", Timing(seconds(partial(petac, "--help"), 3)))
    made = work / "made"
    shutil.rmtree(made, ignore_errors=True)
    (made / "run").mkdir(parents=True)
    for kind in ("nac", "ac", "ct"):
        exam = scan_folder(work, "usual", kind=kind).parent
    row("simulate", f"{EXAMS} exams", "--ct", ct, "--count", EXAMS, "-o", made / "cohort")
    row("prepare", "One usual exam", exam, "-o", made / "prepared")
    row("evaluate", "One usual exam", exam, "-o", made / "report", "--no-noise-test")

    exams, processes = read_cohort(made / "cohort"), ProcessGroup(torch.device("cpu"))
    trainer, batches, _ = open_run(load_recipe("default"), exams, made / "run", processes, no_progress)
    trainer.step(batches[0], 0)
    began, waited_s = time.perf_counter(), 0.0
    for step in range(1, STEPS + 1):
        asked = time.perf_counter()
        batch = batches[step]
        waited_s += time.perf_counter() - asked
        trainer.step(batch, 0)
    taken_s = time.perf_counter() - began
    waiting = f"{100 * waited_s / taken_s:.0f} % waiting for data"
    print_row("`petac train default`", "", "One step", Timing(taken_s / STEPS), waiting)
