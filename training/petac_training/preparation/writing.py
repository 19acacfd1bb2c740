"""Writing exams as a cohort, split by patient."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.volume import Unit
from petac_training.cohort import Exam, Split, write_exam
from petac_training.preparation.contours import label_volume
from petac_training.preparation.sources import PairedExam, Source, Tell, Walk

# In the order in which they get their first patient: a single exam is for testing, and is never trained on.
Shares = Mapping[Split, float]
USUAL_SHARES: Shares = {"test": 0.2, "train": 0.6, "validation": 0.2}


def prepare(
    sources: Sequence[Source],
    folder: Path,
    tell: Tell,
    shares: Shares = USUAL_SHARES,
    seed: int = 0,
    progress: Progress = no_progress,
) -> list[Exam]:
    """Patients take their split as they succeed, so those left out do not upset the shares."""
    patients: dict[str, tuple[str, Split]] = {}

    def write(name: str, source: Source, paired: PairedExam) -> Exam:
        counts = Counter(split for _, split in patients.values())
        wanting = min((split for split in shares if shares[split]), key=lambda split: counts[split] / shares[split])
        patient, split = patients.setdefault(source.patient, (f"patient-{len(patients) + 1:04}", wanting))
        return store(paired, folder / name, patient, split)

    walk = Walk("preparing", tell, progress)
    if exams := list(walk.over(sorted(sources, key=lambda source: draw(source.patient, seed)), write)):
        return exams
    raise walk.nothing_usable()


def require_empty(folder: Path) -> None:
    """Adding to a cohort could put one patient into two splits, since a cohort does not know its patients again."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Refusal("output_exists", f"{folder} is not an empty folder. Give a new one.")


def draw(patient: str, seed: int) -> float:
    """A number from 0 to 1 that depends on nothing but its arguments."""
    return int.from_bytes(hashlib.sha256(f"{seed} {patient}".encode()).digest()[:6]) / 2**48


def store(paired: PairedExam, folder: Path, patient: str, split: Split) -> Exam:
    reference = paired.reference
    volumes = {"nac": resample(paired.nac, reference.grid), "ac": reference.ac, "ct": reference.ct}
    regions = [np.flatnonzero(mask) for mask in reference.regions.values()]
    labels = {
        "ct_seen": reference.ct_seen,
        "lesions": reference.lesion_labels,
        "regions": label_volume(regions, reference.grid) if regions else None,
    }
    arrays: dict[str, np.ndarray] = {name: volume.array for name, volume in volumes.items() if volume}
    arrays |= {name: array for name, array in labels.items() if array is not None}
    exam = Exam(
        folder=folder,
        patient=patient,
        split=split,
        simulated=False,
        grid=reference.grid,
        units=dict.fromkeys(arrays, Unit.LABEL) | {name: volume.unit for name, volume in volumes.items() if volume},
        facts=paired.facts,
        regions=dict(enumerate(reference.regions, start=1)),
        lesions=reference.lesions,
        groups=paired.groups,
        credit=paired.credit,
    )
    write_exam(exam, arrays)
    return exam
