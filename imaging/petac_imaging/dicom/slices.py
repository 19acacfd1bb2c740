"""A slice of a series, and reading the values of many."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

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
    for places in wanted.values():
        instance = slices[next(iter(places.values()))].instance
        assert instance.pixels is not None
        try:
            frames = decode(instance.body, instance.pixels, instance.layout)
            for index, stored in zip(range(instance.layout.frames), frames, strict=True):
                if index in places:
                    yield places[index], stored
        except (*READ_ERRORS, *PARSE_ERRORS, RuntimeError) as error:
            raise Refusal(
                "damaged_pixels",
                f"{instance.series_label} has a damaged file: the {named('PixelData')} of {instance.name} cannot be "
                "decoded. Send the series again, uncompressed if this recurs.",
            ) from error
