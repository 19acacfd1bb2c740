"""Running every scan in a user's input, each on its own, so that a bad one does not stop the others."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from petac_imaging.dicom import Series
from petac_imaging.progress import Progress
from petac_imaging.refusal import Refusal
from petac_worker.pipeline.inputs import Inputs, Scan
from petac_worker.pipeline.options import Options
from petac_worker.pipeline.output_folder import PREVIEW, check_free, make_room_for_several

if TYPE_CHECKING:
    from petac_models.model import Model


@dataclass(frozen=True)
class Result:
    """The folder of one scan's outputs, and the content of its report.json."""

    folder: Path
    report: dict[str, Any]


@dataclass
class RunOutcome:
    """What became of each series in the input."""

    results: list[Result] = field(default_factory=list)
    refused: list[Refusal] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)


def run_scans(
    inputs: Inputs,
    load: Callable[[], "Model"],
    folder: Path,
    options: Options,
    progress: Progress,
    data_dir: Path | None = None,
) -> RunOutcome:
    """Process one scan into `folder`, or several into a folder each inside it. `load` returns the model."""
    several = len(inputs.scans) > 1
    (make_room_for_several if several else check_free)(folder)
    outcome = RunOutcome(refused=list(inputs.unreadable), passed_over=inputs.passed_over)
    whole = []
    for scan in inputs.scans:
        if isinstance(scan, Series) and (problem := scan.problem()):
            outcome.refused.append(_attributed(problem, scan, several))
        else:
            whole.append(scan)
    if not whole:
        return outcome
    # These are slow to import, and a refusal should come at once.
    from petac_models.correction import Stopped
    from petac_worker.pipeline.process import process

    model = load()
    for done, scan in enumerate(whole):
        if several:
            progress("scans", done, len(whole))
        target = folder / _folder_name(scan) if several else folder
        try:
            report = process(scan, model, target, options, data_dir=data_dir, progress=progress)
            outcome.results.append(Result(target, report))
        except Refusal as refusal:
            hint = f" No series was written. {target / PREVIEW} shows why." if isinstance(refusal, Stopped) else ""
            # A new Refusal is kept, since this one and its traceback would hold the scan's volumes in memory.
            outcome.refused.append(_attributed(Refusal(refusal.code, refusal.message + hint), scan, several))
    return outcome


def _attributed(refusal: Refusal, scan: Scan, several: bool) -> Refusal:
    """Add the scan's UID or path to a refusal, since all exams of one protocol have the same label."""
    if not several:
        return refusal
    return Refusal(refusal.code, f"{scan.uid if isinstance(scan, Series) else scan.path}: {refusal.message}")


def _folder_name(scan: Scan) -> str:
    """Return a name for the scan's folder that is the same in every run, and holds no text from a header."""
    if isinstance(scan, Series):
        stem, identity = f"series-{abs(scan.number or 0)}", scan.uid
    else:
        stem, identity = scan.path.name[: scan.path.name.lower().rindex(".nii")], str(scan.path.resolve())
    return f"{stem}-{hashlib.sha256(identity.encode(errors='replace')).hexdigest()[:10]}"
