"""Writing each output in the format that was asked for, and describing it for the report."""

from pathlib import Path
from typing import Any

from petac_imaging.dicom import Series
from petac_imaging.dicom.kind import WARNING
from petac_imaging.dicom.writing.derived import Derivation, write_corrected_pet, write_synthetic_ct
from petac_imaging.nifti import write_nifti
from petac_imaging.physics.attenuation import hu_to_mu
from petac_imaging.progress import Progress
from petac_imaging.volume import Unit, Volume


def write_as_dicom(
    name: str, volume: Volume, source: Series, derivation: Derivation, folder: Path, ct_grid: str, progress: Progress
) -> dict[str, Any]:
    if name == "sct":
        matrix = None if ct_grid == "pet" else int(ct_grid)
        written = write_synthetic_ct(volume, source, derivation, folder / name, matrix, progress)
    else:
        written = write_corrected_pet(volume, source, derivation, folder / name, progress)
    return {
        "path": name,
        "unit": volume.unit.value,
        "files": len(written.paths),
        "series_uid": written.series_uid,
        "sop_class_uid": written.sop_class_uid,
    }


def write_as_nifti(
    name: str, volume: Volume, derivation: Derivation, folder: Path, progress: Progress
) -> dict[str, Any]:
    if name == "mu":
        volume = volume.with_array(hu_to_mu(volume.array), Unit.MU_PER_CM)
    model = f"petac model {derivation.model_name} {derivation.model_version}, {derivation.model_sha256}."
    path = folder / f"{name}.nii.gz"
    write_nifti(volume, path, " ".join([f"{WARNING}: {name} ({volume.unit}).", model, *derivation.remarks]))
    progress(f"writing {path.name}", 1, 1)
    return {"path": path.name, "unit": volume.unit.value, "files": 1, "series_uid": None, "sop_class_uid": None}
