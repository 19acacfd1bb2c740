"""A slice of a series, and reading the values of many."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np

from petac_imaging.cores import in_order
from petac_imaging.dicom.files.codec import Codec
from petac_imaging.dicom.files.frames import Frame
from petac_imaging.dicom.files.header import PARSE_ERRORS, named
from petac_imaging.dicom.files.instance import Instance
from petac_imaging.dicom.files.pixels import decode
from petac_imaging.dicom.files.walk import READ_ERRORS
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal

FILES_AT_ONCE = 32


@dataclass(frozen=True, slots=True)
class Slice:
    instance: Instance
    index: int  # of its frame in the instance

    @property
    def frame(self) -> Frame:
        return self.instance.frames[self.index]


def read_values(
    slices: Sequence[Slice], take: Callable[[int, np.ndarray], None], progress: Progress = no_progress
) -> None:
    """Give `take`, in any thread, each slice's place in `slices` and its stored values. No file is decoded twice."""
    wanted: dict[int, dict[int, int]] = {}
    for place, one in enumerate(slices):
        wanted.setdefault(id(one.instance), {})[one.index] = place
    files, codecs, done = list(wanted.values()), threading.local(), 0

    def read(some: Sequence[dict[int, int]]) -> int:
        if not hasattr(codecs, "own"):
            codecs.own = stack.enter_context(Codec())
        for places in some:
            for index, stored in _frames(slices[next(iter(places.values()))].instance, codecs.own):
                if index in places:
                    take(places[index], stored)
        return sum(map(len, some))

    groups = [files[first : first + FILES_AT_ONCE] for first in range(0, len(files), FILES_AT_ONCE)]
    with ExitStack() as stack, closing(in_order(read, groups)) as counts:
        for count in counts:
            progress("reading", done := done + count, len(slices))


def _frames(instance: Instance, codec: Codec) -> Iterator[tuple[int, np.ndarray]]:
    assert instance.pixels is not None
    try:
        frames = decode(instance.body, instance.pixels, instance.layout, codec)
        yield from zip(range(instance.layout.frames), frames, strict=True)
    except (*READ_ERRORS, *PARSE_ERRORS) as error:
        raise Refusal(
            "damaged_pixels",
            f"{instance.series_label} has a damaged file: the {named('PixelData')} of {instance.name} cannot be "
            "decoded. Send the series again, uncompressed if this recurs.",
        ) from error
