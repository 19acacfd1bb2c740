"""What the page keeps in a job's folder, where it is erased with the job.

view/                       the volumes as the viewer shows them, made when first asked for
reference-<time>/ac, ct     the exam's CT-corrected PET and CT, from the latest upload that held them
reference-<time>/view/      the viewer's volumes, with the reference and the differences
reference-<time>/record.json  what was measured against the reference
"""

import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from petac_imaging.dicom import Series
from petac_jobs.store.folders import Folders, remove

LISTING, RECORD = "layers.json", "record.json"


@dataclass(frozen=True)
class Sources:
    input: Path
    result: Path
    reference: Path | None

    @property
    def view(self) -> Path:
        return (self.reference or self.input.parent) / "view"


def sources_of(folders: Folders, job_id: str) -> Sources:
    reference = max(folders.job(job_id).glob("reference-*"), default=None)
    return Sources(folders.input(job_id), folders.result(job_id), reference)


def keep_reference(job_folder: Path, twins: Mapping[str, Series]) -> None:
    """Each upload gets a folder of its own, so that nothing worked out from an earlier reference can pass for new."""
    earlier = list(job_folder.glob("reference-*"))
    draft = job_folder / f"draft-{time.time_ns()}"
    draft.mkdir()
    for name, series in twins.items():
        (draft / name).mkdir()
        for number, instance in enumerate(series.instances):
            with instance.file.open() as source, (draft / name / str(number)).open("wb") as target:
                shutil.copyfileobj(source, target)
    draft.rename(job_folder / f"reference-{time.time_ns()}")
    for folder in earlier:
        remove(folder)
