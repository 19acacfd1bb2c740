"""What is kept of one scan once its volumes are gone. A report needs nothing else, and a record names no patient."""

import math
from typing import Annotated, Final, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict

from petac_imaging.facts import ScanFacts, Scanner
from petac_imaging.volume import Triple, Unit

# A figure that is undefined, such as the correlation of a flat region, is None. JSON has no NaN.
Figure = Annotated[float | None, AfterValidator(lambda x: x if x is not None and math.isfinite(x) else None)]
Origin = Literal["contoured", "simulated", "automatic"]
Tissue = Literal["lung", "soft tissue", "bone"]
FORMAT_VERSION: Final = 2
WHOLE_BODY = "whole body"
MOST_SHIFT_MM = 12.0
MOST_DIAPHRAGM_MM = 20.0  # quiet breathing moves it by 10 to 20 mm, so less is in most exams


class Record(BaseModel):
    """The base of the immutable parts of a record."""

    model_config = ConfigDict(frozen=True, from_attributes=True)


class ScanLabel(Record):
    """What a report names and groups a scan by."""

    name: str
    patient: str  # any text that is equal for one patient's scans, and is no name or ID
    scanner: Scanner = Scanner()
    groups: dict[str, str] = {}


class CheckValue(Record):
    """The value of one check, with its limits."""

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
        """Return the mean squared error of our PET times `gain`."""
        return max(gain**2 * self.ours - 2 * gain * self.both + self.truth, 0.0)


class Lesion(Record):
    """One contoured, simulated or automatic lesion, with the features that Ma et al. analyse."""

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


class HotSpot(Record):
    """A peak of the reference that stands clear of its surroundings."""

    position_mm: Triple  # x, y and z in the patient
    max_ratio: float  # our highest value in its outline over the reference's
    suv_max: Figure  # the reference's; None where it has no SUV


class InsertedLesion(Record):
    """One lesion of the insertion test."""

    tissue: Tissue
    position_mm: Triple
    kept: float  # the height that it adds to the corrected PET, over the height that it should add


class UptakeLevel(Record):
    """The factors between our PET and the reference."""

    shape_scale: float  # the factor that makes their means in the body equal
    known_scale: float | None  # the true factor between their units
    units: tuple[Unit, Unit]  # ours, and the reference's


class PetFigures(Record):
    """The figures of our PET times `level.shape_scale`.

    The scale at which a scan is judged may depend on patients who are yet to be measured. So every figure can be
    rescaled later by a gain, which is 1 for shape only.
    """

    level: UptakeLevel
    body: Moments
    image: Moments
    peak: float
    lung_ratio: Figure
    region_ratios: dict[str, float]
    gains: list[float]  # `mae_percent` and `ssim` hold one value for each of these
    mae_percent: list[float]
    ssim: list[Figure]
    lesions: list[Lesion]
    hot_spots: list[HotSpot] | None = None  # None in a record of format 1


class Alignment(Record):
    """Where an exam's CT lies against the synthetic CT, and so against the PET."""

    shift_mm: Triple  # towards the patient's left, back and head
    diaphragm_mm: Figure  # towards the head, with the shift in it; None if the scan shows no base of the lungs

    @property
    def mismatch(self) -> str | None:
        """A warning if the two lie so far apart that the CT-corrected PET is wrong."""
        shift_mm, diaphragm_mm = math.hypot(*self.shift_mm), self.diaphragm_mm or 0
        found = [f"by {shift_mm:.0f} mm as a whole"] * (shift_mm > MOST_SHIFT_MM)
        found += [f"by {abs(diaphragm_mm):.0f} mm at the diaphragm"] * (abs(diaphragm_mm) > MOST_DIAPHRAGM_MM)
        if not found:
            return None
        return f"The CT lies apart from the PET, {' and '.join(found)}, so the scanner's corrected PET is unreliable."


class CtFigures(Record):
    """The figures of the synthetic CT."""

    mae_hu: float
    bone_dice: Figure = None
    correction_factor_percent: Figure
    worst_slab_percent: Figure = None
    ncc: Figure
    psnr_db: Figure


class ReprojectedFigures(Record):
    """Dong's figures for one region. A positive ME means that the synthetic CT gives too little uptake."""

    me_percent: Figure
    nmse_percent: Figure
    ncc: Figure
    psnr_db: Figure


class NoiseFigures(Record):
    """Dong's figures at one level of added noise."""

    mae_hu: float
    me_percent: Figure


class ScanRecord(Record):
    """Everything that was measured of one scan. The web page stores it as JSON."""

    format_version: Literal[1, 2] = FORMAT_VERSION  # 1 lacks hot spots, insertions, bone Dice and the worst slab
    label: ScanLabel
    simulated: bool
    body_diameter_mm: float
    calibrated: bool = False  # whether the site's calibration was applied
    checks: list[CheckValue] = []
    overridden: list[str] = []  # the limits of the card that the scan lies outside
    notes: list[str] = []
    ct: CtFigures | None = None
    alignment: Alignment | None = None
    pet: PetFigures | None = None
    reprojected: dict[str, ReprojectedFigures] = {}
    noise: dict[int, NoiseFigures] = {}  # by the noise added, in percent
    inserted: list[InsertedLesion] = []
    pictures: dict[str, str] = {}  # data URLs, by caption

    @property
    def refused(self) -> bool:
        """Whether the service would have withheld this result."""
        return not all(check.passed for check in self.checks)


def groups_of(facts: ScanFacts) -> dict[str, str]:
    """Return the tracer and the scanner, by which a report groups scans."""
    scanner = f"{facts.scanner.manufacturer} {facts.scanner.model}".strip()
    return {"tracer": facts.tracer or "not stated", "scanner": scanner or "not stated"}
