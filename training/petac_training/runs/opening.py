"""Everything before a run's first step, whether it is new or resumed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import torch
from filelock import FileLock, Timeout

from petac_imaging.progress import Progress
from petac_imaging.refusal import Refusal
from petac_training.cohort import Exam
from petac_training.method import Method, build_method
from petac_training.patches import preparation
from petac_training.patches.batches import Batches
from petac_training.patches.scale import scanner_factors
from petac_training.patches.source import Source, on_model_grid
from petac_training.recipe import Recipe
from petac_training.runs import folder
from petac_training.runs.first_weights import start_from
from petac_training.runs.provenance import summary
from petac_training.runs.team import Team
from petac_training.runs.trainer import Trainer
from petac_training.tables import mistake

T = TypeVar("T")


@contextmanager
def hold(run: Path) -> Iterator[None]:
    """Two trainings in one folder would overwrite each other's checkpoints."""
    run.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(run / "lock", blocking=False):
            yield
    except Timeout as error:
        raise Refusal("run_in_use", f"Another training is writing to {run}. Stop it, or use a new folder.") from error


def open_run(
    recipe: Recipe, exams: Sequence[Exam], run: Path, team: Team, progress: Progress
) -> tuple[Trainer, Batches, Batches]:
    """The trainer at the run's last checkpoint, and the training and validation batches."""
    schedule = recipe.training
    torch.manual_seed(schedule.seed)
    method = build_method(recipe)
    _try_patch(method, recipe)
    exams = preparation.usable(exams, method, preparation.takes_suv(recipe.normalisation, method))
    training = [exam for exam in exams if exam.split == "train"]
    validation = [exam for exam in exams if exam.split == "validation"][: schedule.validation_exams]
    if schedule.keep == "best" and not validation:
        raise mistake("training.keep", 'is "best", which needs exams in the validation split. Add some, or keep "last"')

    resuming = team.gather((run / folder.CHECKPOINT).is_file())[0]
    if resuming:
        record = folder.resumed(run, recipe, tuple(map(summary, training)))
    else:
        record = _new_record(recipe, training, method)
    record = replace(record, credits=tuple(sorted({*record.credits, *(exam.credit for exam in training)} - {""})))
    sources = _sources([*training, *validation], record, method, run, team, progress)
    trainer = Trainer(method, schedule, team)
    if resuming:
        trainer.restore(folder.load(run / folder.CHECKPOINT))
    elif team.leads:  # left by a run that was killed before its first checkpoint
        (run / folder.BEST).unlink(missing_ok=True)
    if team.leads:
        folder.write_record(run, record)
    how = (record.tiling, recipe.sampling, schedule.batch, schedule.seed)
    return trainer, Batches(sources[: len(training)], *how), Batches(sources[len(training) :], *how)


@torch.no_grad()
def _try_patch(method: Method, recipe: Recipe) -> None:
    patch = recipe.tiling.network_patch
    try:
        output = method.eval().network(torch.zeros(1, 1 + len(method.hints), *patch))
        fits = output.shape == (1, len(method.channels), *patch)
    except (RuntimeError, ValueError):
        fits = False
    if not fits:
        raise mistake(
            "tiling.patch", f"of {list(recipe.tiling.patch)} does not fit the levels of this method's network"
        )
    method.train()


def _new_record(recipe: Recipe, exams: Sequence[Exam], method: Method) -> folder.Record:
    origin = start_from(recipe.training.start_from, method) if recipe.training.start_from else ((), ())
    tiling = preparation.fitted_tiling(recipe.tiling, exams)
    normalisation = preparation.fitted_normalisation(recipe.normalisation, tiling, exams)
    return folder.Record(recipe, tiling, normalisation, tuple(map(summary, exams)), *origin)


def _sources(
    exams: Sequence[Exam], record: folder.Record, method: Method, run: Path, team: Team, progress: Progress
) -> list[Source]:
    def shared(stage: str, work: Callable[[Exam], T]) -> list[T]:
        mine = {}
        for index in range(team.rank, len(exams), team.size):
            try:
                mine[index] = work(exams[index])
            except Refusal as error:
                raise Refusal("bad_exam", f"Remove exam {exams[index].name} from the cohort: {error}") from error
            progress(stage, index + 1, len(exams))
        done = {index: result for share in team.gather(mine) for index, result in share.items()}
        return [done[index] for index in range(len(exams))]

    exams = shared("Resampling", lambda exam: on_model_grid(exam, record.tiling, run / "cache"))
    # Training exams come first, so they are the ones that a scanner's factor is taken from.
    scales = scanner_factors(exams) if "ac" in method.needs else {}
    tiling = replace(record.tiling, crop_to_body=record.tiling.crop_to_body or record.recipe.sampling.order == "random")
    return shared("Measuring", lambda exam: preparation.measure(exam, tiling, record.normalisation, method, scales))
