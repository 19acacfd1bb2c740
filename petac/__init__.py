"""PET attenuation correction without a CT. The library is imported on first use, so that the command starts at once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal

if TYPE_CHECKING:
    from petac_imaging.dicom import Series
    from petac_imaging.nifti import NiftiScan
    from petac_models.model import Model
    from petac_worker.pipeline.run import RunOutcome

    Input = str | PathLike[str] | Series | NiftiScan

__all__ = ["Refusal", "load_model", "read_series", "run"]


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
    from petac_worker.pipeline.inputs import nifti_scan, refuse_units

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
) -> Model:
    """Load an installed model or a bundle's folder, and self-test it on `device`: auto, cpu, cuda or cuda:N."""
    from petac_models.model import load_model

    chosen = name_or_folder if isinstance(name_or_folder, str) else Path(name_or_folder)
    return load_model(chosen, device, data_dir=Path(data_dir) if data_dir else None)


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
    from dataclasses import replace

    from petac_imaging.dicom import Supplied
    from petac_worker.pipeline.inputs import gather, read_table, read_template
    from petac_worker.pipeline.options import MapOptions, Options
    from petac_worker.pipeline.run import run_scans

    def load() -> Model:
        return load_model(model, device, data_dir=data_dir) if isinstance(model, str | PathLike) else model

    image = Path(mu_template) if isinstance(mu_template, str | PathLike) else mu_template
    template = None if image is None else read_template(image, progress)
    names = outputs.split(",") if isinstance(outputs, str) else outputs
    options = Options(
        outputs=None if names is None else tuple(name.strip() for name in names),
        format=format,
        ct_grid=str(ct_grid),
        override=override,
        time_of_flight=time_of_flight,
        scatter_corrected=scatter_corrected,
        septa=septa,
        mu=MapOptions(template, mu_format, mu_table, mu_position, mu_partial),
    )
    several = inputs if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]
    given = [Path(one) if isinstance(one, str | PathLike) else one for one in several]
    supplied = Supplied(weight_kg, dose_mbq, injection_time, height_m, uptake_min, slices)
    gathered = gather(given, series, supplied, units, progress)
    if table is not None:
        options = replace(
            options, table=read_table(Path(table) if isinstance(table, str | PathLike) else table, progress)
        )
    outcome = run_scans(gathered, load, Path(output), options, progress, Path(data_dir) if data_dir else None)
    if not outcome.results and len(outcome.refused) == 1:
        raise outcome.refused[0]
    return outcome
