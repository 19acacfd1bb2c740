"""How a scan's values become a network's input. Training and serving share this module; a card names one class.

`for_scan` measures the whole scan, on the model's grid and before any cropping or padding. The curve that it returns
then maps any part of that scan.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from petac_imaging.refusal import Refusal
from petac_imaging.volume import Array, Volume

HOT_ORGANS_ML = 2000.0  # a brain and a full bladder
TISSUE_SHARE_OF_LEVEL = 0.4  # in simulated scans, less lets in the halo around the body and more drifts to organs
NYUL_PERCENTILES = np.linspace(80, 99, 20)
ENOUGH_VOXELS = 8_000_000

_levels: WeakKeyDictionary[Volume, float] = WeakKeyDictionary()  # one run asks for a scan's level several times


def robust_level(volume: Volume) -> float:
    """Return the typical value of tissue: the median of the voxels above 40 % of that same median.

    Noisy air and a hot organ can each satisfy that definition too. So the search starts where half the activity lies,
    which air cannot reach, after capping the hottest two litres, so that no organ can.
    """
    if volume not in _levels:
        _levels[volume] = _measured_level(volume)
    return _levels[volume]


def _measured_level(volume: Volume) -> float:
    values = _sample(volume.array)
    voxel_ml = volume.grid.voxel_ml * volume.array.size / values.size
    values = np.sort(values[values > 0])
    if values.size == 0:
        raise _no_activity()
    hot = min(int(HOT_ORGANS_ML / voxel_ml), values.size // 2)
    activity = np.cumsum(np.minimum(values, values[-1 - hot]), dtype=np.float64)
    index, previous = int(np.searchsorted(activity, activity[-1] / 2)), -1
    while index != previous:  # each step moves the same way, so this ends
        first = int(np.searchsorted(values, values[index] * np.float32(TISSUE_SHARE_OF_LEVEL)))
        index, previous = (first + values.size) // 2, index
    return float(values[index])


@dataclass(frozen=True)
class Curve:
    """A rising, piecewise linear map, continued straight beyond its ends, then clipped if it has a ceiling."""

    knots: tuple[float, ...]
    values: tuple[float, ...]
    ceiling: float | None = None

    def __call__(self, array: Array) -> Array:
        slope = (self.values[-1] - self.values[-2]) / (self.knots[-1] - self.knots[-2])
        mapped = np.asarray(array, dtype=np.float32) * slope + (self.values[-2] - self.knots[-2] * slope)
        if len(self.knots) > 2:
            inner = array < self.knots[-2]
            mapped[inner] = np.interp(array[inner], self.knots, self.values)
        return mapped if self.ceiling is None else mapped.clip(0, self.ceiling, out=mapped)


@dataclass(frozen=True)
class Relative:
    """The scan over its robust level, unclipped. Takes any units."""

    kind: Literal["relative"] = "relative"

    def for_scan(self, volume: Volume) -> Curve:
        return Curve((0.0, robust_level(volume)), (0.0, 1.0))


@dataclass(frozen=True)
class Standardised:
    """(x - mean) / (99th - 5th percentile) over the whole image, as in Dong et al. 2019. Takes any units."""

    kind: Literal["standardised"] = "standardised"

    def for_scan(self, volume: Volume) -> Curve:
        values = _sample(volume.array)
        low, high = np.percentile(values, [5, 99]).tolist()
        if high <= low:
            raise _no_activity()
        mean = float(values.mean(dtype=np.float64))
        return Curve((mean, mean + high - low), (0.0, 1.0))


@dataclass(frozen=True)
class ClippedSuv:
    """SUV from 0 to the clip becomes 0 to 1, as in Ma et al. 2024."""

    clip_suv: float = 100.0
    kind: Literal["clipped-suv"] = "clipped-suv"

    def __post_init__(self) -> None:
        if self.clip_suv <= 0:
            raise ValueError("clip_suv must be positive")

    def for_scan(self, volume: Volume) -> Curve:
        return Curve((0.0, self.clip_suv), (0.0, 1.0), ceiling=1.0)


@dataclass(frozen=True)
class Nyul:
    """The image's 80th to 99th percentiles are moved to the training set's, then clipped and scaled as `ClippedSuv`."""

    standard: tuple[float, ...]  # the training set's mean landmarks, in SUV
    clip_suv: float = 100.0
    kind: Literal["nyul"] = "nyul"

    def __post_init__(self) -> None:
        if len(self.standard) != len(NYUL_PERCENTILES) or (np.diff((0, *self.standard)) < 0).any():
            raise ValueError(f"standard must hold {len(NYUL_PERCENTILES)} rising landmarks")
        if self.clip_suv <= 0:
            raise ValueError("clip_suv must be positive")

    @classmethod
    def fit(cls, volumes: Iterable[Volume], clip_suv: float = 100.0) -> Self:
        """Take the mean landmarks of the training scans, which are in SUV, as the standard."""
        return cls(tuple(np.mean([_landmarks(volume) for volume in volumes], axis=0).tolist()), clip_suv)

    def for_scan(self, volume: Volume) -> Curve:
        # Where the body fills less than a fifth of the image, the first landmarks are all zero; air stays air.
        knots, first = np.unique(np.append(0.0, _landmarks(volume)), return_index=True)
        if len(knots) < 2:
            raise _no_activity()
        values = np.append(0.0, self.standard)[first] / self.clip_suv
        return Curve(tuple(knots.tolist()), tuple(values.tolist()), ceiling=1.0)


Normalisation = Relative | Standardised | ClippedSuv | Nyul


def _landmarks(volume: Volume) -> NDArray[np.float64]:
    return np.percentile(_sample(volume.array), NYUL_PERCENTILES).clip(0).astype(np.float64)


def _sample(array: Array) -> Array:
    """Return every voxel, or a regular lattice of them in a large image."""
    step = int(np.ceil(np.cbrt(array.size / ENOUGH_VOXELS)))
    return np.ravel(array[::step, ::step, ::step])


def _no_activity() -> Refusal:
    return Refusal("empty_image", "The image is empty or nearly so: it shows no body. Send the patient's NAC series.")
