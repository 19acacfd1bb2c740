"""The files that the page keeps in a job's folder, where they are erased with the job.

view/                         the volumes as the viewer shows them, made when first asked for
reference-<time>/ac, ct       the exam's CT-corrected PET and CT, from the latest upload that held them
reference-<time>/view/        the viewer's volumes, with the reference and the differences
reference-<time>/record.json  what was measured against the reference
"""

import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from petac_imaging.dicom import Series
from petac_imaging.drafts import draft_of
from petac_jobs.store.folders import Folders, remove

LISTING, RECORD = "layers.json", "record.json"


@dataclass(frozen=True)
class JobFiles:
    """The folders of one job's images."""

    input: Path
    result: Path
    reference: Path | None

    @property
    def view(self) -> Path:
        """The folder of the viewer's volumes."""
        return (self.reference or self.input.parent) / "view"


def job_files(folders: Folders, job_id: str) -> JobFiles:
    """Return a job's folders, with its latest reference if it has one."""
    reference = max(folders.job(job_id).glob("reference-*"), default=None)
    return JobFiles(folders.input(job_id), folders.result(job_id), reference)


def keep_reference(job_folder: Path, references: Mapping[str, Series]) -> None:
    """Copy the series "ac" and "ct" into the job's folder, in place of any earlier reference.

    Each upload gets a new folder, so that nothing computed from an earlier reference can pass for new.
    """
    earlier = list(job_folder.glob("reference-*"))
    with draft_of(job_folder / f"reference-{time.time_ns()}") as draft:
        draft.mkdir()
        for name, series in references.items():
            (draft / name).mkdir()
            for number, instance in enumerate(series.instances):
                with instance.file.open() as source, (draft / name / str(number)).open("wb") as target:
                    shutil.copyfileobj(source, target)
    for folder in earlier:
        remove(folder)
