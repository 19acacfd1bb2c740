"""A site's calibrations: one JSON file for each scanner, protocol and model, in <data folder>/calibrations."""

import hashlib
import json
from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from petac_imaging.drafts import draft_of
from petac_imaging.facts import Scanner
from petac_imaging.refusal import Refusal


class Calibration(BaseModel):
    """What `petac calibrate` measured. It holds nothing about any one patient."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=())

    format_version: Literal[1] = 1
    scanner: Scanner
    model_sha256: str
    # Bq/mL for one unit of the corrected PET. None where the model's output is in Bq/mL already.
    scale: Annotated[float, Field(gt=0)] | None
    # 95 % limits of the error in mean body uptake, with each patient's scale fitted on the others.
    limits_of_agreement_percent: tuple[float, float]
    exams: int
    measured_on: date
    accepted: bool = False

    @property
    def fingerprint(self) -> str:
        """A digest for a job's identity and UIDs. It changes exactly when the calibration would change an image."""
        return _digest(asdict(self.scanner), self.model_sha256, self.scale)


def calibration_path(data_dir: Path, scanner: Scanner, model_sha256: str) -> Path:
    """Return where a calibration is stored. The name is a digest, since header text is no safe file name."""
    return data_dir / "calibrations" / f"{_digest(asdict(scanner), model_sha256)}.json"


def find_calibration(data_dir: Path, scanner: Scanner, model_sha256: str) -> Calibration | None:
    """Return the calibration that the site accepted for exactly this scanner, protocol and model, or None."""
    path = calibration_path(data_dir, scanner, model_sha256)
    try:
        found = Calibration.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError as error:
        raise Refusal(
            "calibration_unreadable",
            f"The calibration {path.name} is damaged, or was written by a newer petac. Run `petac calibrate` again.",
        ) from error
    # A file renamed by hand must not lend its factor to another scanner.
    return found if found.accepted and (found.scanner, found.model_sha256) == (scanner, model_sha256) else None


def save_calibration(data_dir: Path, calibration: Calibration) -> Path:
    """Store a calibration and return its path. It replaces the earlier one in one step, as a worker may be reading."""
    path = calibration_path(data_dir, calibration.scanner, calibration.model_sha256)
    with draft_of(path) as draft:
        draft.write_text(calibration.model_dump_json(indent=1), encoding="utf-8")
    return path


def _digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]
