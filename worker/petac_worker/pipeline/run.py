"""Running every scan in a user's input, each on its own, so that a bad one does not stop the others."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from petac_imaging.dicom import Series
from petac_imaging.nifti import stem_of
from petac_imaging.progress import Progress
from petac_imaging.refusal import Refusal
from petac_worker.pipeline.index import Index
from petac_worker.pipeline.inputs import Inputs
from petac_worker.pipeline.options import Options
from petac_worker.pipeline.output_folder import PREVIEW, check_free, make_room_for_several, read_report
from petac_worker.pipeline.scans import Scan, VolumeScan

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
    index: Path | None = None  # of a batch


def run_scans(
    inputs: Inputs,
    load: Callable[[], "Model"],
    folder: Path,
    options: Options,
    progress: Progress,
    data_dir: Path | None = None,
) -> RunOutcome:
    """Process one scan into `folder`, or several into a folder each inside it. `load` returns the model.

    Several are a batch. Its index is kept up to date, and a scan whose result is there already is not computed again.
    """
    several = len(inputs.scans) > 1
    (make_room_for_several if several else check_free)(folder)
    outcome = RunOutcome(refused=list(inputs.unreadable.values()), passed_over=inputs.passed_over)
    index = Index(folder)
    index.enter_unreadable(inputs.unreadable)
    whole = []
    for scan in inputs.scans:
        target = folder / _folder_name(scan) if several else folder
        if problem := scan.problem() if isinstance(scan, Series) else None:
            outcome.refused.append(_attributed(problem, scan, several))
        else:
            whole.append((scan, target))
        index.enter(scan, target, refusal=problem)
    model = load() if whole else None
    for done, (scan, target) in enumerate(whole):
        assert model
        if several:
            index.write()
            progress("scans", done, len(whole))
        report, refusal = _process(scan, model, target, options, data_dir, several, progress)
        index.enter(scan, target, report, refusal)
        if refusal:
            outcome.refused.append(_attributed(refusal, scan, several))
        elif report:
            outcome.results.append(Result(target, report))
    if several:
        index.write()
        outcome.index = index.path
    return outcome


def _process(
    scan: Scan, model: "Model", folder: Path, options: Options, data_dir: Path | None, resume: bool, progress: Progress
) -> tuple[dict[str, Any] | None, Refusal | None]:
    """Return a scan's report and its refusal. A scan that a check stops has both."""
    # These are slow to import, and a refusal should come at once.
    from petac_models.correction import Stopped
    from petac_worker.pipeline.process import process

    # A new Refusal is returned, since the one that was raised would hold the scan's volumes in memory.
    try:
        return process(scan, model, folder, options, data_dir=data_dir, resume=resume, progress=progress), None
    except Stopped as stopped:
        message = f"{stopped.message} No series was written. {folder / PREVIEW} shows why."
        return read_report(folder), Refusal(stopped.code, message)
    except Refusal as refusal:
        return None, Refusal(refusal.code, refusal.message)


def _attributed(refusal: Refusal, scan: Scan, several: bool) -> Refusal:
    """Add the scan's UID or path to a refusal, since all exams of one protocol have the same label."""
    if not several or isinstance(scan, VolumeScan):
        return refusal
    return Refusal(refusal.code, f"{scan.uid if isinstance(scan, Series) else scan.path}: {refusal.message}")


def _folder_name(scan: Scan) -> str:
    """Return a name for the scan's folder that is the same in every run, and holds no text from a header."""
    if isinstance(scan, VolumeScan):
        return scan.label.lower().replace(" ", "-")
    if isinstance(scan, Series):
        stem, identity = f"series-{abs(scan.number or 0)}", scan.uid
    else:
        stem, identity = stem_of(scan.path), str(scan.path.resolve())
    return f"{stem}-{hashlib.sha256(identity.encode(errors='replace')).hexdigest()[:10]}"
