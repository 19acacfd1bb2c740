"""Every scan in a user's input, each on its own, so that a bad one does not stop the others."""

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
from petac_worker.pipeline.publishing import check_free, check_free_for_several

if TYPE_CHECKING:
    from petac_models.model import Model


@dataclass(frozen=True)
class Result:
    folder: Path
    report: dict[str, Any]


@dataclass
class Batch:
    results: list[Result] = field(default_factory=list)
    refused: list[Refusal] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)


def run_batch(inputs: Inputs, load: Callable[[], "Model"], folder: Path, options: Options, progress: Progress) -> Batch:
    """One scan goes into `folder`, several into a folder each inside it."""
    several = len(inputs.scans) > 1
    (check_free_for_several if several else check_free)(folder)
    batch = Batch(refused=list(inputs.unreadable), passed_over=inputs.passed_over)
    whole = []
    for scan in inputs.scans:
        if isinstance(scan, Series) and (problem := scan.problem()):
            batch.refused.append(_attributed(problem, scan, several))
        else:
            whole.append(scan)
    if not whole:
        return batch
    from petac_worker.pipeline.process import process  # slow to import, and a refusal should come at once

    model = load()
    for done, scan in enumerate(whole):
        if several:
            progress("scans", done, len(whole))
        target = folder / _folder_name(scan) if several else folder
        try:
            batch.results.append(Result(target, process(scan, model, target, options, progress=progress)))
        except Refusal as refusal:
            # Without its traceback, which would keep the scan's volumes in memory.
            batch.refused.append(_attributed(Refusal(refusal.code, refusal.message), scan, several))
    return batch


def _attributed(refusal: Refusal, scan: Scan, several: bool) -> Refusal:
    """Every exam of one protocol has the same series number and description, so add what tells them apart."""
    if not several:
        return refusal
    return Refusal(refusal.code, f"{scan.uid if isinstance(scan, Series) else scan.path}: {refusal.message}")


def _folder_name(scan: Scan) -> str:
    """Stable from run to run, and free of header text."""
    if isinstance(scan, Series):
        stem, identity = f"series-{abs(scan.number or 0)}", scan.uid
    else:
        stem, identity = scan.path.name[: scan.path.name.lower().rindex(".nii")], str(scan.path.resolve())
    return f"{stem}-{hashlib.sha256(identity.encode(errors='replace')).hexdigest()[:10]}"
