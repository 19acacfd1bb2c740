"""A paired exam in any format, and the loop in which `prepare`, `evaluate` and `calibrate` go through many."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
from scipy import ndimage

from petac_imaging.facts import ScanFacts
from petac_imaging.progress import Progress
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.volume import Volume
from petac_validation.reference import Reference

Outcome = TypeVar("Outcome")
Echo = Callable[[str], None]
"""Shows a line to the user. The line may name their files, so it must not be stored."""

LEAST_DEPTH_EFFECT = 1.05


@dataclass(frozen=True)
class PairedExam:
    """A NAC and its reference, in memory. `notes` are for the user, and `credit` names a public source."""

    nac: Volume
    facts: ScanFacts
    reference: Reference
    groups: Mapping[str, str]
    notes: Sequence[str] = ()
    credit: str = ""


@dataclass(frozen=True)
class ExamSource:
    """An exam that has been found but not read yet."""

    patient: str  # equal for one patient's exams; it may be derived from an ID, so it is never stored
    where: str  # how the user finds the exam again; it may name a file, so it is never stored either
    load: Callable[[], PairedExam]  # raises the Refusal that says why the exam is of no use
    name: str = ""  # by default a running number


@dataclass
class ExamLoop:
    """Goes through exams, tells the user what became of each, and keeps the reasons for those left out."""

    stage: str
    echo: Echo
    progress: Progress
    left_out: dict[str, str] = field(default_factory=dict)

    def over(
        self, sources: Sequence[ExamSource], work: Callable[[str, ExamSource, PairedExam], Outcome]
    ) -> Iterator[Outcome]:
        """Read each exam and yield what `work` returns for it. A refusal leaves only that exam out."""
        for number, source in enumerate(sources, start=1):
            self.progress(self.stage, number - 1, len(sources))
            name = source.name or f"exam-{number:04}"
            try:
                exam = source.load()
                result = work(name, source, exam)
            except Refusal as refusal:
                self.left_out[name] = refusal.message
                self.echo(f"{name}: {source.where}\n  Left out. {refusal.message}")
            else:
                self.echo("\n  ".join([f"{name}: {source.where}", *exam.notes]))
                yield result
        self.progress(self.stage, len(sources), len(sources))

    def nothing_usable(self) -> Refusal:
        """Return the refusal for a run in which every exam was left out."""
        first = next(iter(self.left_out.values()), "")
        return Refusal("no_usable_exam", f"No exam can be used. {first}")


def require_pair(nac: Volume, reference: Reference) -> None:
    """Refuse an exam unless correction has raised the depth of the body more than its surface.

    This catches headers that are wrong, and swapped columns in a manifest.
    """
    body = reference.body
    if reference.ac is None:
        return
    slices = np.flatnonzero(body.any(axis=(1, 2)))[::4]
    depth = np.stack([ndimage.distance_transform_edt(np.pad(plane, 1))[1:-1, 1:-1] for plane in body[slices]])
    deep = depth > np.median(depth[depth > 0])
    pair = reference.ac.array[slices], resample(nac, reference.grid).array[slices]
    inner, outer = ([float(array[part].sum()) for array in pair] for part in (deep, body[slices] & ~deep))
    if not inner[0] * outer[1] > LEAST_DEPTH_EFFECT * inner[1] * outer[0]:
        raise Refusal(
            "not_a_pair",
            "The corrected PET is no brighter in the depth of the body than the NAC is. "
            "Check that the NAC is uncorrected, and that the two are not swapped.",
        )
