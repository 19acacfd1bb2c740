"""A slice of a series, and reading the values of many."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from petac_imaging.dicom.files.codec import Codec
from petac_imaging.dicom.files.frames import Frame
from petac_imaging.dicom.files.header import PARSE_ERRORS, named
from petac_imaging.dicom.files.instance import Instance
from petac_imaging.dicom.files.pixels import decode
from petac_imaging.dicom.files.walk import READ_ERRORS
from petac_imaging.refusal import Refusal


@dataclass(frozen=True, slots=True)
class Slice:
    instance: Instance
    index: int  # of its frame in the instance

    @property
    def frame(self) -> Frame:
        return self.instance.frames[self.index]


def stored_values(slices: Sequence[Slice]) -> Iterator[tuple[int, np.ndarray]]:
    """Each slice's place in `slices` and its stored values, file by file, so that no file is decoded twice."""
    wanted: dict[int, dict[int, int]] = {}
    for place, one in enumerate(slices):
        wanted.setdefault(id(one.instance), {})[one.index] = place
    with Codec() as codec:
        for places in wanted.values():
            frames = _frames(slices[next(iter(places.values()))].instance, codec)
            yield from ((places[index], stored) for index, stored in frames if index in places)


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
