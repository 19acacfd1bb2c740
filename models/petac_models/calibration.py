"""A site's calibrations: one JSON file for each scanner, protocol, tracer and model, in <data folder>/calibrations."""

import hashlib
import json
import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import date
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from petac_imaging.body import outline_of_uptake, trunk_diameter_mm
from petac_imaging.drafts import draft_of
from petac_imaging.facts import ScanFacts, Scanner
from petac_imaging.physics.attenuation import WATER_MU_PER_CM
from petac_imaging.physics.table import MeasuredTable
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.volume import Array, Grid, Unit, Volume

NO_TRACER = "not stated"
SIZE_MARGIN = 0.1  # one patient in five is thinner or larger than all of ten others
# 64 cm across, from 12 cm before the patient's back to 16 cm behind it. Stored tables depend on this grid.
TABLE_GRID = Grid((1, 112, 256), (10.0, 2.5, 2.5), (-318.75, -118.75, 0.0))
BRIDGEABLE = {"software version", "time per bed"}
_TIME_PER_BED = re.compile(r"(?:^|; )(\d+) s a bed$")
_FIELD_NAMES = {"model": "scanner model", "serial": "serial number", "software": "software version", "units": "unit"}


class SiteTable(BaseModel):
    """A patient table on `TABLE_GRID`, in a form that JSON can hold."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_bytes="base64", val_json_bytes="base64")

    mu_per_cm: bytes = Field(repr=False)  # little-endian float16, compressed by zlib

    @field_validator("mu_per_cm")
    @classmethod
    def _whole(cls, packed: bytes) -> bytes:
        with suppress(zlib.error):
            if len(zlib.decompress(packed)) == 2 * np.prod(TABLE_GRID.shape):
                return packed
        raise ValueError("the table is damaged")

    @classmethod
    def of(cls, attenuation: Volume) -> Self:
        """Return the stored form of a measured table's slice."""
        return cls(mu_per_cm=zlib.compress(resample(attenuation, TABLE_GRID).array.astype("<f2").tobytes()))

    @property
    def array(self) -> Array:
        """The attenuation in 1/cm."""
        return np.frombuffer(zlib.decompress(self.mu_per_cm), "<f2").reshape(TABLE_GRID.shape).astype(np.float32)

    @property
    def water_cm2(self) -> float:
        """The cross-section of water that stops as much."""
        return float(self.array.sum()) / WATER_MU_PER_CM * TABLE_GRID.spacing_mm[1] * TABLE_GRID.spacing_mm[2] / 100

    def measured(self) -> MeasuredTable:
        """Return the table as `correct` takes one."""
        return MeasuredTable(Volume(self.array, TABLE_GRID, Unit.MU_PER_CM))


@dataclass(frozen=True)
class Setup:
    """What one calibration is for."""

    scanner: Scanner
    model_sha256: str
    tracer: str | None  # None stands for every tracer, as in a calibration of format 1

    @classmethod
    def of(cls, facts: ScanFacts, model_sha256: str) -> Self:
        """Return the setup of a scan that this model corrects."""
        return cls(facts.scanner, model_sha256, facts.tracer or NO_TRACER)

    @property
    def id(self) -> str:
        """A digest that names the setup in a URL and on disk, where header text would not be safe."""
        return _digest(asdict(self.scanner), self.model_sha256, *filter(None, [self.tracer]))

    @property
    def time_per_bed_s(self) -> int | None:
        """The time per bed position, which the protocol holds only for units of counts."""
        return int(found[1]) if (found := _TIME_PER_BED.search(self.scanner.protocol)) else None

    def fields(self) -> dict[str, str | None]:
        """Return all that a calibration must match, by the names that users are shown."""
        scanner = replace(self.scanner, protocol=_TIME_PER_BED.sub("", self.scanner.protocol))
        named = {_FIELD_NAMES.get(name, name): value for name, value in asdict(scanner).items()}
        bed = f"{self.time_per_bed_s} s" if self.time_per_bed_s else ""
        return named | {"time per bed": bed, "tracer": self.tracer, "hash of petac's model": self.model_sha256[:12]}

    def differences(self, other: "Setup") -> dict[str, tuple[str, str]]:
        """Return each field that differs, with this setup's value and the other's. Of protocols, only the parts."""
        found, theirs = {}, other.fields()
        for name, own in self.fields().items():
            if own is not None and (their := theirs[name]) is not None and own != their:
                a, b = own.split("; "), their.split("; ")
                found[name] = "; ".join(x for x in a if x not in b), "; ".join(x for x in b if x not in a)
        return found


class Calibration(BaseModel):
    """What a site has measured and accepted. It holds nothing about any one patient."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=())

    format_version: Literal[1, 2] = 2  # 1 ends with `accepted`
    scanner: Scanner
    model_sha256: str
    # Bq/mL for one unit of the corrected PET. None where the model's output is in Bq/mL already.
    scale: Annotated[float, Field(gt=0)] | None
    # 95 % limits of the error in mean body uptake, with each patient's scale fitted on the others.
    limits_of_agreement_percent: tuple[float, float]
    exams: int
    measured_on: date
    accepted: bool = False
    tracer: str | None = None
    hot_spot_limits_percent: tuple[float, float] | None = None  # likewise, of a hot spot's highest value
    diameters_mm: tuple[float, float] | None = None  # the trunks that it covers, by `scan_diameter_mm`
    table: SiteTable | None = None  # the scale was fitted with it; None is the usual table
    bridged_from: str | None = None  # the id of the calibration that three exams have carried over
    # Seconds since 1970. Exams scored before `counts_from` are of an earlier scale, or were given to `petac calibrate`.
    counts_from: float = 0
    accepted_at: float = 0
    drifted_at: float | None = None  # while this is set, the calibration is not applied

    @property
    def setup(self) -> Setup:
        """What the calibration is for."""
        return Setup(self.scanner, self.model_sha256, self.tracer)

    @property
    def in_force(self) -> bool:
        """Whether it is accepted and has not drifted."""
        return self.accepted and self.drifted_at is None

    @property
    def fingerprint(self) -> str:
        """A digest for a job's identity and UIDs. It changes exactly when the calibration would change an image."""
        table = [self.table.measured().fingerprint] if self.table else []
        return _digest(asdict(self.scanner), self.model_sha256, self.scale, *table)

    def covers(self, diameter_mm: float | None) -> bool:
        """Return whether a trunk is of a size that was measured. One of unknown size counts as covered."""
        return not (self.diameters_mm and diameter_mm) or self.diameters_mm[0] <= diameter_mm <= self.diameters_mm[1]


def scan_diameter_mm(nac: Volume) -> float:
    """Return the trunk's diameter by the NAC's outline, which every scan has, with or without a CT."""
    coarse = resample(nac, nac.grid.upright().with_spacing((20.0, 8.0, 8.0)))
    return round(trunk_diameter_mm(outline_of_uptake(coarse, 0.5), coarse.grid), 1)


def calibration_path(data_dir: Path, setup: Setup) -> Path:
    """Return where a calibration is stored."""
    return data_dir / "calibrations" / f"{setup.id}.json"


def stored_calibration(data_dir: Path, setup: Setup) -> Calibration | None:
    """Return the calibration that decides for a setup, in force or not: its own, or else one for every tracer."""
    for wanted in (setup, replace(setup, tracer=None)):
        path = calibration_path(data_dir, wanted)
        try:
            found = Calibration.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            continue
        except ValidationError as error:
            cause = f"The calibration {path.name} is damaged, or was written by a newer petac."
            raise Refusal("calibration_unreadable", f"{cause} Run `petac calibrate` again, or delete it.") from error
        if found.setup == wanted:  # a file renamed by hand must not lend its factor to another scanner
            return found
    return None


def find_calibration(data_dir: Path, setup: Setup, diameter_mm: float | None = None) -> Calibration | None:
    """Return the calibration that is in force for exactly this setup and covers this trunk, or None."""
    found = stored_calibration(data_dir, setup)
    return found if found and found.in_force and found.covers(diameter_mm) else None


def all_calibrations(data_dir: Path) -> list[Calibration]:
    """Return the stored calibrations. A damaged file is passed over here, and refused by the scans that it is for."""
    found = []
    for path in sorted((data_dir / "calibrations").glob("*.json")):
        with suppress(ValidationError, FileNotFoundError):
            if (one := Calibration.model_validate_json(path.read_bytes())).setup.id == path.stem:
                found.append(one)
    return found


def bridgeable(setup: Setup, calibrations: Sequence[Calibration]) -> Calibration | None:
    """Return the newest calibration in force that differs from a setup only in software version or time per bed."""
    near = [one for one in calibrations if set() < setup.differences(one.setup).keys() <= BRIDGEABLE]
    # A tracer's own calibration overrules one for every tracer, also when it is withdrawn or has drifted.
    near = [one for one in near if one.tracer or not any(two.tracer and two.scanner == one.scanner for two in near)]
    return max((one for one in near if one.in_force), key=lambda one: one.accepted_at, default=None)


def why_no_calibration(data_dir: Path, setup: Setup, diameter_mm: float | None = None) -> str | None:
    """Say why `find_calibration` finds none. Return None if it finds one, or if the site has none to compare with."""
    if own := stored_calibration(data_dir, setup):
        if not own.accepted:
            return "The calibration for this scanner, protocol and tracer has been withdrawn."
        if own.drifted_at is not None:
            return "The calibration is suspended: the scanner's own corrected PET has drifted beyond its limits."
        if own.diameters_mm and not own.covers(diameter_mm):
            low, high = (mm / 10 for mm in own.diameters_mm)
            return f"No calibration fits this body size: the one for this scanner covers {low:.0f} to {high:.0f} cm."
        return None
    others = [setup.differences(other.setup) for other in all_calibrations(data_dir) if other.accepted]
    if not others:
        return None
    nearest = min(others, key=lambda found: ("serial number" in found, len(found)))
    parts = [f'the {name} is "{own}" here and "{their}" there' for name, (own, their) in nearest.items()]
    return "".join(filter(str.isprintable, f"No calibration fits. Against the nearest, {'; '.join(parts)}."))


@dataclass(frozen=True)
class CalibrationMatch:
    """The calibration that one scan gets, if any, and what its report says of that."""

    calibration: Calibration | None = None
    diameter_mm: float | None = None  # measured only where it decides
    note: str | None = None


def match_calibration(data_dir: Path, setup: Setup, nac: Volume | None = None) -> CalibrationMatch:
    """Return the calibration for a scan, or a note on why it has none. Without `nac`, its size is not looked at."""
    found = find_calibration(data_dir, setup)
    diameter_mm = scan_diameter_mm(nac) if found and found.diameters_mm and nac else None
    if not (found and found.covers(diameter_mm)):
        return CalibrationMatch(None, diameter_mm, why_no_calibration(data_dir, setup, diameter_mm))
    old = "The calibration does not record which tracer and body sizes it was measured on. Measure it again."
    return CalibrationMatch(found, diameter_mm, None if found.diameters_mm else old)


def save_calibration(data_dir: Path, calibration: Calibration) -> Path:
    """Store a calibration and return its path. It replaces the earlier one in one step, as a worker may be reading."""
    path = calibration_path(data_dir, calibration.setup)
    with draft_of(path) as draft:
        draft.write_text(calibration.model_copy(update={"format_version": 2}).model_dump_json(indent=1), "utf-8")
    return path


def _digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]
