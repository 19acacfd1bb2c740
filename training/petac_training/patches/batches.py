"""Which patches make up each step's batch. A batch depends on its number and the seed alone, so resuming is exact."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import torch
from torch.utils.data import Dataset

from petac_models.patching.tiling import Tiling
from petac_training.method import Batch
from petac_training.patches.source import PatchSource
from petac_training.recipe import Sampling


class Batches(Dataset[Batch]):
    """An endless sequence of batches of `size` patches, indexed by their number."""

    def __init__(
        self, sources: Sequence[PatchSource], tiling: Tiling, sampling: Sampling, size: int, seed: int
    ) -> None:
        self.sources, self.tiling, self.sampling, self.size, self.seed = sources, tiling, sampling, size, seed
        # With random patches too, an epoch has as many of them as it takes to tile the cohort.
        self._counts = np.array([math.ceil(len(self._tiles(source)) / size) for source in sources])
        self.per_epoch = int(self._counts.sum())

    def __getitem__(self, number: int) -> Batch:
        random = np.random.default_rng([self.seed, 0, number])
        if self.sampling.order == "tiles":
            places = self._next_tiles(number)
        else:
            chosen = [self.sources[index] for index in random.integers(len(self.sources), size=self.size)]
            places = [(source, self._near_body(source, random)) for source in chosen]
        mirrored = self.sampling.mirror & (random.random(len(places)) < 0.5)
        gains = self.sampling.gain ** random.uniform(-1, 1, len(places))
        places = [(source.brighter(gain), start) for (source, start), gain in zip(places, gains.tolist(), strict=True)]
        return self._stack(places, mirrored)

    def validation(self, index: int) -> Iterator[Batch]:
        """Yield the same patches of one exam every time: all its tiles, or one random batch."""
        source = self.sources[index]
        if self.sampling.order == "tiles":
            starts = self._tiles(source)
        else:
            random = np.random.default_rng([self.seed, 1, index])
            starts = np.array([self._near_body(source, random) for _ in range(self.size)])
        for first in range(0, len(starts), self.size):
            places = [(source, start) for start in starts[first : first + self.size]]
            yield self._stack(places, mirrored=np.zeros(len(places)))

    def _next_tiles(self, number: int) -> list[tuple[PatchSource, np.ndarray]]:
        """Return one batch's tiles. An epoch shuffles the exams, and each exam's tiles."""
        epoch, number = divmod(number, self.per_epoch)
        order = np.random.default_rng([self.seed, 2, epoch]).permutation(len(self.sources))
        ends = np.cumsum(self._counts[order])
        turn = int(np.searchsorted(ends, number, side="right"))
        source, batch = self.sources[order[turn]], ends[turn] - 1 - number
        starts = np.random.default_rng([self.seed, 3, epoch, turn]).permutation(self._tiles(source))
        # An exam's last batch is filled from its first, since batch normalisation suffers from a batch of one.
        return [(source, starts[(batch * self.size + offset) % len(starts)]) for offset in range(self.size)]

    def _tiles(self, source: PatchSource) -> np.ndarray:
        start, shape = source.window
        return np.array(list(product(*self.tiling.starts(shape)))) + start

    def _near_body(self, source: PatchSource, random: np.random.Generator) -> np.ndarray:
        patch, (start, shape) = np.array(self.tiling.patch), np.array(source.window)
        jitter = np.array(self.sampling.jitter)
        # A window that is widened in serving has patches with the body off centre, and more of the halo than usual.
        if self.sampling.far_share and random.random() < self.sampling.far_share:
            jitter[1:] *= 4
        low, high = start - jitter, start + shape - patch + jitter
        # The corner is drawn from a wider range and then clipped, or the outermost voxels would hardly ever be seen.
        margin = np.where(shape > patch, patch // 8, 0)
        corner = random.integers(low - margin, high + margin, endpoint=True).clip(low, high)
        return corner.clip(1 - patch, np.subtract(source.exam.grid.shape, 1))

    def _stack(self, places: list[tuple[PatchSource, np.ndarray]], mirrored: np.ndarray) -> Batch:
        patches = [source.patch(tuple(start.tolist()), self.tiling.patch) for source, start in places]
        batch = {}
        for name in patches[0]:
            arrays = [patch[name][..., :: -1 if flip else 1] for patch, flip in zip(patches, mirrored, strict=True)]
            stacked = torch.from_numpy(np.stack(arrays, dtype=np.float32))
            batch[name] = stacked.view(len(places), -1, *self.tiling.network_patch)
        return batch
