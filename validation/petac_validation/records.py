"""What is kept of one scan once its volumes are gone. A report needs nothing else, and a record names no patient."""

import math
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict

from petac_imaging.facts import ScanFacts, Scanner
from petac_imaging.volume import Unit

# A figure that is undefined, such as the correlation of a flat region, is None. JSON has no NaN.
Figure = Annotated[float | None, AfterValidator(lambda x: x if x is not None and math.isfinite(x) else None)]
Origin = Literal["contoured", "simulated", "automatic"]
WHOLE_BODY = "whole body"


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, from_attributes=True)


class ScanLabel(Record):
    name: str
    patient: str  # any text that is equal for one patient's scans, and is no name or ID
    scanner: Scanner = Scanner()
    groups: dict[str, str] = {}


class CheckValue(Record):
    name: str
    value: Figure
    low: Figure
    high: Figure
    passed: bool


class Moments(Record):
    """Mean products of our PET and the reference, from which the squared error follows at any scale."""

    ours: float
    both: float
    truth: float

    def squared_error(self, gain: float) -> float:
        return max(gain**2 * self.ours - 2 * gain * self.both + self.truth, 0.0)


class Lesion(Record):
    origin: Origin
    max_ratio: float  # ours over the reference's
    mean_ratio: float
    suv_max: Figure  # the reference's; None where it has no SUV
    suv_mean: Figure
    volume_ml: float
    diameter_mm: float
    hu_mean: Figure
    hu_max: Figure
    site: str | None
    psma_rads: str | None


class Level(Record):
    """How our PET's mean in the body stands to the reference's."""

    shape_scale: float  # the factor that makes them equal
    known_scale: float | None  # the true factor between their units
    units: tuple[Unit, Unit]  # ours, and the reference's


class PetFigures(Record):
    """Of our PET times `level.shape_scale`.

    The scale to judge a scan at may depend on patients who are yet to be measured, so all of this can be rescaled by a
    `gain`, which is 1 for shape only.
    """

    level: Level
    body: Moments
    image: Moments
    peak: float
    lung_ratio: Figure
    tumour_ratio: Figure
    region_ratios: dict[str, float]
    gains: list[float]  # at which the next two were worked out
    mae_percent: list[float]
    ssim: list[Figure]
    lesions: list[Lesion]


class CtFigures(Record):
    mae_hu: float
    correction_factor_percent: Figure
    ncc: Figure
    psnr_db: Figure


class ReprojectedFigures(Record):
    """Dong's figures for one region. A positive ME means that the synthetic CT gives too little uptake."""

    me_percent: Figure
    nmse_percent: Figure
    ncc: Figure
    psnr_db: Figure


class NoiseFigures(Record):
    mae_hu: float
    me_percent: Figure


class ScanRecord(Record):
    format_version: Literal[1] = 1
    label: ScanLabel
    simulated: bool
    body_diameter_mm: float
    checks: list[CheckValue] = []
    overridden: list[str] = []  # the limits of the card that the scan lies outside
    notes: list[str] = []
    ct: CtFigures | None = None
    pet: PetFigures | None = None
    reprojected: dict[str, ReprojectedFigures] = {}
    noise: dict[int, NoiseFigures] = {}  # by the noise added, in percent
    pictures: dict[str, str] = {}  # data URLs, by caption

    @property
    def refused(self) -> bool:
        """Whether the service would have withheld this result."""
        return not all(check.passed for check in self.checks)


def groups_of(facts: ScanFacts) -> dict[str, str]:
    """What a report groups real scans by."""
    scanner = f"{facts.scanner.manufacturer} {facts.scanner.model}".strip()
    return {"tracer": facts.tracer or "not stated", "scanner": scanner or "not stated"}
