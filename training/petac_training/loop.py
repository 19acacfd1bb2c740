"""The one training loop. Progress bars and curves are passed in, so it needs neither rich nor TensorBoard."""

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
from petac_training.runs.opening import open_run
from petac_training.runs.processes import process_group
from petac_training.runs.trainer import RunState, Trainer

Log = Callable[[int, Mapping[str, float], Mapping[str, np.ndarray]], None]
"""Called on the main process with the step, figures by name, and 2D pictures by name."""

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
) -> RunState:
    """Train into `run`, or go on from its checkpoint. Exams of the test split are never read."""
    with process_group(device) as processes, ExitStack() as stack:
        if processes.is_main:
            stack.enter_context(folder.lock_run(run))
        else:
            progress, log = no_progress, None
        trainer, training, validation = open_run(recipe, exams, run, processes, progress)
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
        schedule, processes, position = self.trainer.schedule, self.trainer.processes, self.trainer.position
        epoch = math.ceil(self.training.per_epoch / processes.world_size)
        steps = schedule.steps or (schedule.epochs or 0) * epoch
        numbers = range(position.step * processes.world_size + processes.rank, 2**62, processes.world_size)
        on_gpu = processes.device.type == "cuda"
        batches = iter(
            DataLoader(self.training, None, sampler=numbers, num_workers=LOADING_PROCESSES * on_gpu, pin_memory=on_gpu)
        )
        began, saved_s = monotonic() - position.seconds, position.seconds
        while (fraction := self._fraction(steps)) < 1:
            losses = self.trainer.step(next(batches), fraction)
            position.seconds = processes.all_gather(monotonic() - began)[0]  # one clock, so that all stop together
            fraction = self._fraction(steps)
            if self.log:
                self.log(position.step, losses, {})
            due = fraction >= 1 or position.step % (schedule.validate_every or epoch) == 0
            if due:
                self._validate()
            if processes.is_main and (due or position.seconds - saved_s >= 60 * schedule.checkpoint_minutes):
                folder.save(self.run / folder.CHECKPOINT, self.trainer.state())
                saved_s = position.seconds
            parts = steps or PROGRESS_PARTS
            progress("Training", round(min(fraction, 1) * parts), parts)

    def _fraction(self, steps: int) -> float:
        position, minutes = self.trainer.position, self.trainer.schedule.minutes
        return max(position.step / steps if steps else 0, position.seconds / 60 / minutes if minutes else 0)

    def _validate(self) -> None:
        processes, position, exams = self.trainer.processes, self.trainer.position, len(self.validation.sources)
        errors = self.trainer.validate(
            map(self.validation.validation, range(processes.rank, exams, processes.world_size))
        )
        if (error := next(iter(errors.values()), math.inf)) < position.best_error:
            position.best_error = error
            if processes.is_main:
                folder.save(self.run / folder.BEST, self.trainer.weights())
        if self.log:
            pictures = self.trainer.pictures((self.validation if exams else self.training)[0])
            self.log(position.step, {f"validation/{name}": value for name, value in errors.items()}, pictures)
