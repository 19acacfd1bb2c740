"""The files that the page keeps in a job's folder, where they are erased with the job.

view-<result>/                        the viewer's layers of the job's own series, each made when first asked for
reference-<time>/ac, ct               the exam's CT-corrected PET and CT, each from the latest upload that held it
reference-<time>/layers-<result>/     the viewer's layers of the references and the differences
reference-<time>/record-<result>.json what was measured against the reference

The names hold the result's id, since a job that runs again after a calibration gets other images.
"""

import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from threading import Lock

from petac_imaging.dicom import Series
from petac_imaging.drafts import draft_of
from petac_jobs.store.folders import Folders, remove
from petac_jobs.store.tables import Job

_keeping = Lock()  # two drops for one job must not each build on the reference before both


@dataclass(frozen=True)
class JobFiles:
    """The folders of one job's images."""

    input: Path
    result: Path
    reference: Path | None
    result_id: str

    @property
    def version(self) -> str:
        """A text that changes whenever the result or the reference does."""
        return f"{self.result_id}-{self.reference.name}" if self.reference else self.result_id

    def series(self, name: str) -> Path:
        """Return the folder of the series "nac", "sct" or "ac"."""
        return self.input if name == "nac" else self.result / name

    def layer(self, name: str, time_frame: int | None = None) -> Path:
        """Return the file of the viewer's layer of a series: of one time frame, or by default of the last."""
        which = "last" if time_frame is None else time_frame
        return self.input.parent / f"view-{self.result_id}" / f"{name}-{which}.nii"

    @property
    def comparison(self) -> Path:
        """The folder of the viewer's layers of the references and the differences."""
        assert self.reference, "only a job with a reference is compared"
        return self.reference / f"layers-{self.result_id}"

    @property
    def record(self) -> Path:
        """The file of the figures against the reference."""
        assert self.reference, "only a job with a reference is measured"
        return self.reference / f"record-{self.result_id}.json"


def job_files(folders: Folders, job: Job) -> JobFiles:
    """Return the folders of a job that has succeeded."""
    reference = latest_reference(folders, job.id)
    return JobFiles(folders.input(job.id), folders.result(job.id), reference, job.report["result_id"])


def latest_reference(folders: Folders, job_id: str) -> Path | None:
    """Return the folder of a job's reference, if it has one."""
    return max(folders.job(job_id).glob("reference-*"), default=None)


def keep_reference(job_folder: Path, references: Mapping[str, Series]) -> None:
    """Copy the series "ac", "ct" or both into the job's folder. Each replaces only an earlier one of its own kind.

    Each upload gets a new folder, so that nothing computed from an earlier reference can pass for new.
    """
    with _keeping:
        earlier = sorted(job_folder.glob("reference-*"))
        with draft_of(job_folder / f"reference-{time.time_ns()}") as draft:
            draft.mkdir()
            for name, series in references.items():
                (draft / name).mkdir()
                for number, instance in enumerate(series.instances):
                    with instance.file.open() as source, (draft / name / str(number)).open("wb") as target:
                        shutil.copyfileobj(source, target)
            for name in {"ac", "ct"} - references.keys():
                if earlier and (earlier[-1] / name).is_dir():
                    shutil.copytree(earlier[-1] / name, draft / name)
        for folder in earlier:
            remove(folder)
