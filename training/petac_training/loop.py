"""The one training loop. It needs torch, numpy and scipy only: bars and curves are passed in."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

import numpy as np
from torch.utils.data import DataLoader

from petac_imaging.progress import Progress, no_progress
from petac_training.cohort import Exam
from petac_training.patches.batches import Batches
from petac_training.recipe import Recipe
from petac_training.runs import folder
from petac_training.runs.opening import hold, open_run
from petac_training.runs.team import join_team
from petac_training.runs.trainer import Position, Trainer

Log = Callable[[int, Mapping[str, float], Mapping[str, np.ndarray]], None]
"""Called on the leading process with the step, figures by name, and 2D pictures by name."""

LOADING_PROCESSES = 4  # beside a GPU; on the CPU they would only take cores from the network
PROGRESS_PARTS = 1000  # where only the clock limits the run


def train(
    recipe: Recipe,
    exams: Sequence[Exam],
    run: Path,
    *,
    device: str = "auto",
    progress: Progress = no_progress,
    log: Log | None = None,
) -> Position:
    """Train into `run`, or go on from its checkpoint. Exams of the test split are never read."""
    with join_team(device) as team, ExitStack() as stack:
        if team.leads:
            stack.enter_context(hold(run))
        else:
            progress, log = no_progress, None
        trainer, training, validation = open_run(recipe, exams, run, team, progress)
        _Loop(trainer, training, validation, run, log).finish(progress)
        return trainer.position


@dataclass
class _Loop:
    trainer: Trainer
    training: Batches
    validation: Batches
    run: Path
    log: Log | None

    def finish(self, progress: Progress) -> None:
        schedule, team, position = self.trainer.schedule, self.trainer.team, self.trainer.position
        epoch = math.ceil(self.training.per_epoch / team.size)
        steps = schedule.steps or (schedule.epochs or 0) * epoch
        numbers = range(position.step * team.size + team.rank, 2**62, team.size)
        on_gpu = team.device.type == "cuda"
        batches = iter(
            DataLoader(self.training, None, sampler=numbers, num_workers=LOADING_PROCESSES * on_gpu, pin_memory=on_gpu)
        )
        began, saved_s = monotonic() - position.seconds, position.seconds
        while (fraction := self._fraction(steps)) < 1:
            losses = self.trainer.step(next(batches), fraction)
            position.seconds = team.gather(monotonic() - began)[0]  # one clock, so that all stop together
            fraction = self._fraction(steps)
            if self.log:
                self.log(position.step, losses, {})
            due = fraction >= 1 or position.step % (schedule.validate_every or epoch) == 0
            if due:
                self._validate()
            if team.leads and (due or position.seconds - saved_s >= 60 * schedule.checkpoint_minutes):
                folder.save(self.run / folder.CHECKPOINT, self.trainer.state())
                saved_s = position.seconds
            parts = steps or PROGRESS_PARTS
            progress("Training", round(min(fraction, 1) * parts), parts)

    def _fraction(self, steps: int) -> float:
        position, minutes = self.trainer.position, self.trainer.schedule.minutes
        return max(position.step / steps if steps else 0, position.seconds / 60 / minutes if minutes else 0)

    def _validate(self) -> None:
        team, position, exams = self.trainer.team, self.trainer.position, len(self.validation.sources)
        errors = self.trainer.validate(map(self.validation.validation, range(team.rank, exams, team.size)))
        if (error := next(iter(errors.values()), math.inf)) < position.best_error:
            position.best_error = error
            if team.leads:
                folder.save(self.run / folder.BEST, self.trainer.weights())
        if self.log:
            pictures = self.trainer.pictures((self.validation if exams else self.training)[0])
            self.log(position.step, {f"validation/{name}": value for name, value in errors.items()}, pictures)
