"""What a network is told from the header, because it cannot see it in the image."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from petac_imaging.facts import ScanFacts
from petac_imaging.volume import Array

Hint = Literal["septa"]  # each is a field of ScanFacts


def hint_values(hints: Sequence[Hint], facts: ScanFacts) -> tuple[float, ...]:
    return tuple(float(getattr(facts, hint)) for hint in hints)


def with_hints(batch: Array, values: Sequence[float]) -> Array:
    """One constant channel for each, after the image's."""
    return np.concatenate([batch, *(np.full_like(batch, value) for value in values)], axis=1)
