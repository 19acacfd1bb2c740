"""A cohort on disk: what `simulate` and `prepare` write, and `train` and `evaluate` read.

    COHORT/<exam>/exam.json             an `Exam`; written last, so a folder without it is unfinished
    COHORT/<exam>/{nac,ac,ct}.npy       float32, on one upright grid; `ac` or `ct` may be absent
    COHORT/<exam>/ct_seen.npy           uint8, 1 inside the CT's field of view; absent where it saw everything
    COHORT/<exam>/{lesions,regions}.npy uint8 labels; optional
    COHORT/<exam>/table.npy             float32, one slice in 1/cm: the patient table under every slice; optional

`ct` holds the patient only, without the table. Arrays are memory-mapped, so a cohort may be larger than memory.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from petac_imaging.drafts import draft_of
from petac_imaging.facts import ScanFacts, Scanner
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Array, Grid, Unit, Volume, triple

FORMAT_VERSION = 2
Split = Literal["train", "validation", "test"]


@dataclass(frozen=True)
class Exam:
    """One exam of a cohort: what its exam.json says, and access to its arrays."""

    folder: Path
    patient: str  # a running number or a public data set's label, never a name or an ID
    split: Split
    simulated: bool
    grid: Grid
    units: Mapping[str, Unit]  # of each stored array, by name
    facts: ScanFacts  # of the NAC series; its `suv_factor` also serves `ac` where that is in Bq/mL
    regions: Mapping[int, str] = field(default_factory=dict)  # the name of each label in `regions`
    lesions: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)  # "site", "psma_rads", "diameter_mm"
    groups: Mapping[str, str] = field(default_factory=dict)  # what a report may group by, such as the scanner type
    credit: str = ""  # the public source and its licence, for the card

    @property
    def name(self) -> str:
        """The name of the exam's folder."""
        return self.folder.name

    def array(self, name: str) -> np.ndarray:
        """Return a stored array, memory-mapped and in its stored type."""
        return np.load(self.folder / f"{name}.npy", mmap_mode="r")

    def volume(self, name: str) -> Volume:
        """Read a stored array into memory as a volume."""
        return Volume(np.array(self.array(name), dtype=np.float32), self.grid, self.units[name])

    def table(self) -> Array | None:
        """Return the patient table's attenuation in 1/cm (rows x columns), or None where none was stored."""
        path = self.folder / "table.npy"
        return np.load(path) if path.exists() else None


def write_exam(exam: Exam, arrays: Mapping[str, np.ndarray]) -> None:
    """Write the arrays that `exam.units` names, the array "table" if there is one, and last of all exam.json."""
    exam.folder.mkdir(parents=True, exist_ok=True)
    for name, unit in exam.units.items():
        np.save(exam.folder / f"{name}.npy", arrays[name].astype(np.uint8 if unit is Unit.LABEL else np.float32))
    if "table" in arrays:
        np.save(exam.folder / "table.npy", arrays["table"].astype(np.float32))
    record = asdict(exam) | {"format_version": FORMAT_VERSION}
    del record["folder"]
    with draft_of(exam.folder / "exam.json") as draft:
        draft.write_text(json.dumps(record, indent=1), encoding="utf-8")


def read_exam(folder: Path) -> Exam:
    """Read the exam in a folder, whichever release of petac up to this one wrote it."""
    record = json.loads((folder / "exam.json").read_text(encoding="utf-8"))
    if (version := record.pop("format_version")) > FORMAT_VERSION:
        raise Refusal("cohort_too_new", f"{folder} has cohort format {version}. Upgrade petac to read it.")
    grid, facts = record["grid"], record["facts"]
    facts.setdefault("septa", "RING" in facts["scanner"]["protocol"].upper().split("; "))  # format 1 had it only there
    a, b, c = map(triple, grid["axes"])
    record |= {
        "grid": Grid(tuple(grid["shape"]), triple(grid["spacing_mm"]), triple(grid["origin_mm"]), (a, b, c)),
        "facts": ScanFacts(**facts | {"scanner": Scanner(**facts["scanner"])}),
        "units": {name: Unit(unit) for name, unit in record["units"].items()},
        "regions": {int(label): name for label, name in record["regions"].items()},
        "lesions": {int(label): lesion for label, lesion in record["lesions"].items()},
    }
    return Exam(folder=folder, **record)


def is_cohort(path: Path) -> bool:
    """Return whether a path is a folder with at least one finished exam."""
    return any(path.glob("*/exam.json"))


def read_cohort(folder: Path, split: Split | None = None) -> list[Exam]:
    """Return the finished exams of a cohort, or of one of its splits, in the order of their names."""
    exams = [read_exam(path.parent) for path in sorted(folder.glob("*/exam.json"))]
    if not exams:
        raise Refusal("no_cohort", f"{folder} holds no exams. Make a cohort with `petac prepare` or `petac simulate`.")
    return [exam for exam in exams if split in (None, exam.split)]
