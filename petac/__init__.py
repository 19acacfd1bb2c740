"""PET attenuation correction without a CT. The library is imported on first use, so that the command starts at once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal

if TYPE_CHECKING:
    from SimpleITK import Image

    from petac_imaging.dicom import Series
    from petac_imaging.facts import ScanFacts
    from petac_imaging.nifti import NiftiScan
    from petac_imaging.volume import Grid, Volume
    from petac_models.model import Model
    from petac_training.cohort import Exam, Split
    from petac_worker.pipeline.correcting import Corrected
    from petac_worker.pipeline.run import RunOutcome

    Input = str | PathLike[str] | Series | NiftiScan | Volume | Image

__all__ = [
    "Refusal",
    "correct",
    "from_sitk",
    "list_series",
    "load_model",
    "network_input",
    "read_cohort",
    "read_series",
    "resample",
    "run",
    "to_sitk",
]


def __getattr__(name: str) -> str:
    if name != "__version__":
        raise AttributeError(f"module 'petac' has no attribute {name!r}")
    from importlib.metadata import version

    return version("petac")


def list_series(path: str | PathLike[str]) -> list[Series]:
    """Read the headers of every DICOM series in a folder, file or zip. Each has a `.uid`, `.label` and `.kind`."""
    from petac_imaging.dicom import find_series
    from petac_imaging.dicom.discovery import require_series

    require_series(found := find_series([Path(path)]))
    return found.series


def read_series(
    path: str | PathLike[str],
    series: str | None = None,
    *,
    units: str | None = None,
    weight_kg: float | None = None,
    dose_mbq: float | None = None,
    injection_time: str | None = None,
    height_m: float | None = None,
    uptake_min: float | None = None,
    slices: int | None = None,
) -> Series | NiftiScan:
    """Read the headers of one series in a folder, file or zip: that UID, else the only NAC, else the only PET or CT.

    The result has `.volume()` and `.facts`. A NIfTI file is taken as a PET in `units`: proportional, bqml or suv.
    """
    from petac_imaging.dicom import Kind, Supplied, choose_one, find_series
    from petac_imaging.nifti import is_nifti
    from petac_worker.pipeline.inputs import refuse_units
    from petac_worker.pipeline.scans import nifti_scan

    supplied = Supplied(weight_kg, dose_mbq, injection_time, height_m, uptake_min, slices)
    if is_nifti(Path(path)):
        return nifti_scan(Path(path), units, supplied)
    refuse_units(units)
    chosen = choose_one(find_series([Path(path)]), series, prefer=Kind.NAC).supplied_with(supplied)
    if problem := chosen.problem():
        raise problem
    return chosen


def load_model(
    name_or_folder: str | PathLike[str] = "default",
    device: str = "auto",
    *,
    data_dir: str | PathLike[str] | None = None,
    exact: bool = False,
) -> Model:
    """Load an installed model or a bundle's folder, and self-test it on `device`: auto, cpu, cuda or cuda:N.

    `exact` computes every patch, in float32.
    """
    from petac_models.model import load_model

    chosen = name_or_folder if isinstance(name_or_folder, str) else Path(name_or_folder)
    return load_model(chosen, device, data_dir=Path(data_dir) if data_dir else None, exact=exact)


def correct(
    scan: Input,
    *,
    model: str | PathLike[str] | Model = "default",
    outputs: str | Sequence[str] | None = None,
    series: str | None = None,
    facts: ScanFacts | None = None,
    device: str = "auto",
    override: bool = False,
    table: str | PathLike[str] | Series | None = None,
    time_of_flight: bool | None = None,
    scatter_corrected: bool | None = None,
    septa: bool | None = None,
    position: str | None = None,
    units: str | None = None,
    weight_kg: float | None = None,
    dose_mbq: float | None = None,
    injection_time: str | None = None,
    height_m: float | None = None,
    uptake_min: float | None = None,
    slices: int | None = None,
    data_dir: str | PathLike[str] | None = None,
    progress: Progress = no_progress,
) -> Corrected:
    """Correct one static NAC PET as `run` does, and return `.sct`, `.ac` and `.checks` in memory.

    A volume or a SimpleITK image has no header: `facts` lends it those of a scan. A failed check raises Refusal.
    """
    from petac.arguments import only_scan, options_of
    from petac_imaging.dicom import Supplied
    from petac_worker.pipeline.correcting import correct_in_memory
    from petac_worker.pipeline.scans import with_borrowed_facts

    told = {"time_of_flight": time_of_flight, "scatter_corrected": scatter_corrected, "septa": septa}
    options = options_of(outputs, table, progress, override=override, position=position, **told)
    supplied = Supplied(weight_kg, dose_mbq, injection_time, height_m, uptake_min, slices)
    only = only_scan(scan, series, supplied, units, progress)
    if facts is not None:
        only = with_borrowed_facts(only, facts)
    loaded = load_model(model, device, data_dir=data_dir) if isinstance(model, str | PathLike) else model
    return correct_in_memory(only, loaded, options, Path(data_dir) if data_dir else None, progress)


def run(
    inputs: Input | Iterable[Input],
    output: str | PathLike[str],
    *,
    model: str | PathLike[str] | Model = "default",
    outputs: str | Sequence[str] | None = None,
    series: str | None = None,
    format: str | None = None,
    ct_grid: str | int = "pet",
    device: str = "auto",
    override: bool = False,
    table: str | PathLike[str] | Series | None = None,
    time_of_flight: bool | None = None,
    scatter_corrected: bool | None = None,
    septa: bool | None = None,
    position: str | None = None,
    mu_template: str | PathLike[str] | Series | None = None,
    mu_format: str = "nifti",
    mu_table: bool = False,
    mu_position: str | None = None,
    mu_partial: bool = False,
    units: str | None = None,
    weight_kg: float | None = None,
    dose_mbq: float | None = None,
    injection_time: str | None = None,
    height_m: float | None = None,
    uptake_min: float | None = None,
    slices: int | None = None,
    data_dir: str | PathLike[str] | None = None,
    progress: Progress = no_progress,
) -> RunOutcome:
    """Correct each NAC PET in `inputs` into the folder `output`, as `petac run` does.

    Raises Refusal where the only scan is refused. Of several scans, the outcome's `refused` lists those refusals.
    A scan that a check stops is refused too, and leaves report.json and preview.png.
    """
    from petac.arguments import options_of, scans_in
    from petac_imaging.dicom import Supplied
    from petac_worker.pipeline.inputs import read_template
    from petac_worker.pipeline.options import MapOptions
    from petac_worker.pipeline.run import run_scans

    def load() -> Model:
        return load_model(model, device, data_dir=data_dir) if isinstance(model, str | PathLike) else model

    image = Path(mu_template) if isinstance(mu_template, str | PathLike) else mu_template
    template = None if image is None else read_template(image, progress)
    options = options_of(
        outputs,
        table,
        progress,
        format=format,
        ct_grid=str(ct_grid),
        override=override,
        time_of_flight=time_of_flight,
        scatter_corrected=scatter_corrected,
        septa=septa,
        position=position,
        mu=MapOptions(template, mu_format, mu_table, mu_position, mu_partial),
    )
    supplied = Supplied(weight_kg, dose_mbq, injection_time, height_m, uptake_min, slices)
    gathered = scans_in(inputs, series, supplied, units, progress)
    outcome = run_scans(gathered, load, Path(output), options, progress, Path(data_dir) if data_dir else None)
    if not outcome.results and len(outcome.refused) == 1:
        raise outcome.refused[0]
    return outcome


def to_sitk(volume: Volume) -> Image:
    """Return a copy of a volume as a SimpleITK image, in the same place."""
    from petac_imaging import simpleitk

    return simpleitk.to_sitk(volume)


def from_sitk(image: Image, units: str = "proportional") -> Volume:
    """Return a copy of a SimpleITK image as a volume in `units`: proportional, bqml, suv or, for a CT, hu."""
    from petac_imaging import simpleitk
    from petac_imaging.volume import Unit
    from petac_worker.pipeline.scans import unit_named

    return simpleitk.from_sitk(image, Unit.HU if units == "hu" else unit_named(units))


def resample(volume: Volume, grid: Grid) -> Volume:
    """Return a volume's values on the `.grid` of another, as training and serving move them."""
    from petac_imaging.resample import resample

    return resample(volume, grid)


def read_cohort(folder: str | PathLike[str], split: Split | None = None) -> list[Exam]:
    """Return the exams of a cohort, or of its split train, validation or test. Each has `.volume(name)`."""
    from petac_training.cohort import read_cohort

    return read_cohort(Path(folder), split)


def network_input(scan: Input, card: str | PathLike[str], *, units: str | None = None) -> Volume:
    """Return a NAC PET as the network of a card.toml will get it: on the model's grid, and normalised."""
    from petac.arguments import only_scan
    from petac_imaging.dicom import Supplied
    from petac_training.export.own_network import normalised, read_card

    only = only_scan(scan, None, Supplied(), units, no_progress)
    return normalised(only.volume(), only.facts, read_card(Path(card)))
