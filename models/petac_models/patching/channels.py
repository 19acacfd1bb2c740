"""What each output channel of a network means.

`encode` makes a training target from physical values and `decode` is its inverse. `outside` is the physical value of
air, or None to continue the nearest edge. `error` measures a departure in the terms of `tolerance`, which is the most
that any fast path may cost.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from petac_imaging.physics.attenuation import WATER_MU_PER_CM, hu_to_mu, mu_to_hu
from petac_imaging.volume import AIR_HU, Array, Unit


class _SyntheticCt:
    name: ClassVar[str] = "sct"
    unit: ClassVar[Unit] = Unit.HU
    outside: ClassVar[float | None] = AIR_HU
    measure: ClassVar[str] = "mean error in HU"
    tolerance: ClassVar[float] = 2.0

    def error(self, values: Array, expected: Array) -> float:
        return float(np.abs(values - expected).mean())


@dataclass(frozen=True)
class Hounsfield(_SyntheticCt):
    """A synthetic CT, with -1 to 1 standing for a range of HU."""

    low_hu: float = AIR_HU
    high_hu: float = 3000.0
    kind: Literal["hounsfield"] = "hounsfield"

    def __post_init__(self) -> None:
        if self.high_hu <= self.low_hu:
            raise ValueError("high_hu must be above low_hu")

    def encode(self, hu: Array) -> Array:
        return ((hu - self.low_hu) * (2 / (self.high_hu - self.low_hu)) - 1).clip(-1, 1)

    def decode(self, raw: Array) -> Array:
        return (raw.clip(-1, 1) + 1) * ((self.high_hu - self.low_hu) / 2) + self.low_hu


@dataclass(frozen=True)
class RelativeAttenuation(_SyntheticCt):
    """A synthetic CT, as attenuation at 511 keV over that of water. Its HU are those of 120 kVp."""

    kind: Literal["relative-attenuation"] = "relative-attenuation"

    def encode(self, hu: Array) -> Array:
        return hu_to_mu(hu) / WATER_MU_PER_CM

    def decode(self, raw: Array) -> Array:
        return mu_to_hu(raw * WATER_MU_PER_CM)


class _Unscaled:
    unit: ClassVar[Unit] = Unit.PROPORTIONAL

    def encode(self, values: Array) -> Array:
        return values

    def decode(self, raw: Array) -> Array:
        return raw


@dataclass(frozen=True)
class LogRatio(_Unscaled):
    """The model's estimate of the corrected PET is the NAC times the exponential of this."""

    kind: Literal["log-ratio"] = "log-ratio"

    name: ClassVar[str] = "log_ratio"
    outside: ClassVar[float | None] = None
    measure: ClassVar[str] = "largest error in uptake, %"
    tolerance: ClassVar[float] = 0.5

    def error(self, values: Array, expected: Array) -> float:
        return 100 * float(np.expm1(np.abs(values - expected).max().clip(max=20)))


@dataclass(frozen=True)
class Offset(_Unscaled):
    """Added to the corrected PET after the ratio, in units of the scan's robust level."""

    kind: Literal["offset"] = "offset"

    name: ClassVar[str] = "offset"
    outside: ClassVar[float | None] = 0.0
    measure: ClassVar[str] = "largest error, % of the level"
    tolerance: ClassVar[float] = 2.0  # once corrected, a lesion is ten times the level or more: 0.2 % of it

    def error(self, values: Array, expected: Array) -> float:
        return 100 * float(np.abs(values - expected).max())


@dataclass(frozen=True)
class Suv:
    """The corrected PET itself, with 0 to 1 standing for SUV from 0 to the clip."""

    clip_suv: float = 100.0
    kind: Literal["suv"] = "suv"

    name: ClassVar[str] = "pet"
    unit: ClassVar[Unit] = Unit.SUV_BW
    outside: ClassVar[float | None] = 0.0
    measure: ClassVar[str] = "largest error in uptake, %"
    tolerance: ClassVar[float] = 0.5

    def __post_init__(self) -> None:
        if self.clip_suv <= 0:
            raise ValueError("clip_suv must be positive")

    def encode(self, suv: Array) -> Array:
        return (suv / self.clip_suv).clip(0, 1)

    def decode(self, raw: Array) -> Array:
        return raw.clip(0, 1) * self.clip_suv

    def error(self, values: Array, expected: Array) -> float:
        # Nothing below an SUV of 1 is a lesion, and a share of nearly nothing means nothing.
        return 100 * float((np.abs(values - expected) / np.maximum(expected, 1)).max())


@dataclass(frozen=True)
class Extra(_Unscaled):
    """Anything else, such as a predicted uncertainty. It is passed on under its name."""

    name: str
    outside: float | None = 0.0
    kind: Literal["extra"] = "extra"

    measure: ClassVar[str] = "mean error, %"
    tolerance: ClassVar[float] = 2.0

    def error(self, values: Array, expected: Array) -> float:
        return 100 * float(np.abs(values - expected).mean() / max(float(np.abs(expected).mean()), 1e-6))


Channel = Hounsfield | RelativeAttenuation | LogRatio | Offset | Suv | Extra
