"""A PET series as SUVbw, or a CT series as HU, in a NIfTI file."""

import filecmp
from pathlib import Path

from petac_imaging.dicom.kind import WARNING, Kind
from petac_imaging.dicom.series import Series
from petac_imaging.drafts import draft_of
from petac_imaging.nifti import write_nifti
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal


def convert(series: Series, path: Path, progress: Progress = no_progress) -> str:
    """Write a PET as SUVbw or a CT as HU, unless a different file is there. Return the file's description."""
    is_pet = series.modality == "PT"
    volume = series.suv(progress) if is_pet else series.volume(progress)
    remarks = [
        WARNING if series.kind is Kind.OWN else "",
        volume.unit,
        "not corrected for attenuation" if series.kind is Kind.NAC else "",
        series.supplied.record() if is_pet or series.supplied.slices else "",
    ]
    description = "; ".join(filter(None, remarks))
    with draft_of(path) as draft:
        write_nifti(volume, draft, description, name=path.name)
        if path.exists() and not filecmp.cmp(path, draft, shallow=False):
            raise Refusal(
                "output_occupied", f"{path} exists and holds something else. Remove it, or give another name."
            )
    return description
