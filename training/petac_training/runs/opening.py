"""Everything before a run's first step, whether it is new or resumed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import torch

from petac_imaging.progress import Progress
from petac_imaging.refusal import Refusal
from petac_training.cohort import Exam
from petac_training.method import Method, build_method
from petac_training.patches import preparation
from petac_training.patches.batches import Batches
from petac_training.patches.source import PatchSource, on_model_grid
from petac_training.recipe import Recipe, recipe_error
from petac_training.runs import folder
from petac_training.runs.first_weights import start_from
from petac_training.runs.processes import ProcessGroup
from petac_training.runs.provenance import summary
from petac_training.runs.trainer import Trainer

T = TypeVar("T")


def open_run(
    recipe: Recipe, exams: Sequence[Exam], run: Path, processes: ProcessGroup, progress: Progress
) -> tuple[Trainer, Batches, Batches]:
    """Return the trainer at the run's last checkpoint, and the training and validation batches."""
    schedule = recipe.training
    torch.manual_seed(schedule.seed)
    method = build_method(recipe)
    _try_patch(method, recipe)
    exams = preparation.usable(exams, method, preparation.takes_suv(recipe.normalisation, method))
    training = [exam for exam in exams if exam.split == "train"]
    validation = [exam for exam in exams if exam.split == "validation"][: schedule.validation_exams]
    if schedule.keep == "best" and not validation:
        raise recipe_error(
            "training.keep", 'is "best", which needs exams in the validation split. Add some, or keep "last"'
        )

    resuming = processes.all_gather((run / folder.CHECKPOINT).is_file())[0]
    if resuming:
        record = folder.resumed_record(run, recipe, tuple(map(summary, training)))
    else:
        record = _new_record(recipe, training, method)
    record = replace(record, credits=tuple(sorted({*record.credits, *(exam.credit for exam in training)} - {""})))
    sources = _sources([*training, *validation], record, method, run, processes, progress)
    trainer = Trainer(method, schedule, processes)
    if resuming:
        trainer.restore(folder.load(run / folder.CHECKPOINT))
    elif processes.is_main:  # a run that was killed before its first checkpoint may have left this file
        (run / folder.BEST).unlink(missing_ok=True)
    if processes.is_main:
        folder.write_record(run, record)
    how = (record.tiling, recipe.sampling, schedule.batch, schedule.seed)
    return trainer, Batches(sources[: len(training)], *how), Batches(sources[len(training) :], *how)


@torch.no_grad()
def _try_patch(method: Method, recipe: Recipe) -> None:
    """Refuse a patch size that the network does not give back unchanged."""
    patch = recipe.tiling.network_patch
    try:
        output = method.eval().network(torch.zeros(1, 1 + len(method.hints), *patch))
        fits = output.shape == (1, len(method.channels), *patch)
    except (RuntimeError, ValueError):
        fits = False
    if not fits:
        raise recipe_error(
            "tiling.patch", f"of {list(recipe.tiling.patch)} does not fit the levels of this method's network"
        )
    method.train()


def _new_record(recipe: Recipe, exams: Sequence[Exam], method: Method) -> folder.RunRecord:
    origin = start_from(recipe.training.start_from, method) if recipe.training.start_from else {}
    tiling = preparation.fitted_tiling(recipe.tiling, exams)
    normalisation = preparation.fitted_normalisation(recipe.normalisation, tiling, exams)
    return folder.RunRecord(recipe, tiling, normalisation, tuple(map(summary, exams)), **origin)


def _sources(
    exams: Sequence[Exam],
    record: folder.RunRecord,
    method: Method,
    run: Path,
    processes: ProcessGroup,
    progress: Progress,
) -> list[PatchSource]:
    """Resample and measure each exam. The processes share the work, and each gets all the results."""

    def shared(stage: str, work: Callable[[Exam], T]) -> list[T]:
        mine = {}
        for index in range(processes.rank, len(exams), processes.world_size):
            try:
                mine[index] = work(exams[index])
            except Refusal as error:
                raise Refusal("bad_exam", f"Remove exam {exams[index].name} from the cohort: {error}") from error
            progress(stage, index + 1, len(exams))
        done = {index: result for share in processes.all_gather(mine) for index, result in share.items()}
        return [done[index] for index in range(len(exams))]

    exams = shared("Resampling", lambda exam: on_model_grid(exam, record.tiling, run / "cache"))
    # Training exams come first, so they are the ones that a scanner's factor is taken from.
    scales = preparation.scanner_factors(exams) if "ac" in method.needs else {}
    tiling = replace(record.tiling, crop_to_body=record.tiling.crop_to_body or record.recipe.sampling.order == "random")
    return shared("Measuring", lambda exam: preparation.measure(exam, tiling, record.normalisation, method, scales))
