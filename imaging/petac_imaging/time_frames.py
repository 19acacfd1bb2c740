"""A dynamic or gated scan: one volume for each time frame, all on one grid. A gate counts as a time frame."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from petac_imaging.volume import Volume


@dataclass(frozen=True)
class TimeFrames:
    """The frames in the order of their times. Each is read or computed when it is asked for, and is not kept."""

    count: int
    volume: Callable[[int], Volume]
    gated: bool = False
    durations_s: Sequence[float] | None = None
    after_injection_s: Sequence[float] | None = None  # the middle of each frame

    def __iter__(self) -> Iterator[Volume]:
        return map(self.volume, range(self.count))
