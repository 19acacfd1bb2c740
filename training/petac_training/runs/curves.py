"""TensorBoard curves and sample pictures."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from torch.utils.tensorboard import SummaryWriter

from petac_training.loop import Log


@contextmanager
def tensorboard_log(run: Path) -> Iterator[Log]:
    """Yield a log for `train` that writes to the run's `curves` folder."""
    with ExitStack() as stack:
        writers: list[SummaryWriter] = []

        def log(step: int, figures: Mapping[str, float], pictures: Mapping[str, np.ndarray]) -> None:
            # The writer opens at the first step, since it must drop what a killed run logged from that step on.
            if not writers:
                writers.append(stack.enter_context(SummaryWriter(str(run / "curves"), purge_step=step, flush_secs=30)))
            for name, value in figures.items():
                writers[0].add_scalar(name, value, step)
            for name, picture in pictures.items():
                low, high = np.percentile(picture, [0, 99.8])
                writers[0].add_image(name, ((picture - low) / (high - low or 1)).clip(0, 1), step, dataformats="HW")

        yield log
