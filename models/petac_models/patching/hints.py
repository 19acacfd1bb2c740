"""What a network is told from the header, because it cannot see it in the image."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from petac_imaging.facts import ScanFacts
from petac_imaging.volume import Array

Hint = Literal["septa", "time_of_flight", "scatter_corrected"]  # each is a field of ScanFacts


def hint_values(hints: Sequence[Hint], facts: ScanFacts) -> tuple[float, ...]:
    """Return 1 for yes, -1 for no and 0 for unknown. A header shows septa only where there are some, so no is 0."""
    told = {hint: getattr(facts, hint) for hint in hints}
    return tuple(1.0 if value else 0.0 if value is None or hint == "septa" else -1.0 for hint, value in told.items())


def with_hints(batch: Array, values: Sequence[float]) -> Array:
    """Append one constant channel for each value to a batch of images."""
    return np.concatenate([batch, *(np.full_like(batch, value) for value in values)], axis=1)
