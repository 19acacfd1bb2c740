"""`petac convert`"""

from pathlib import Path
from typing import Annotated

import typer

from petac.options import (
    DoseMbq,
    HeightM,
    InjectionTime,
    Inputs,
    SeriesUid,
    Slices,
    UptakeMin,
    WeightKg,
    bad_options_as_wrong_call,
)


def command(
    inputs: Inputs,
    file: Annotated[Path, typer.Option("-o", "--out", metavar="FILE.nii.gz", help="The NIfTI file to write.")],
    series: SeriesUid = None,
    weight_kg: WeightKg = None,
    dose_mbq: DoseMbq = None,
    injection_time: InjectionTime = None,
    height_m: HeightM = None,
    uptake_min: UptakeMin = None,
    slices: Slices = None,
) -> None:
    """Convert a PET series to SUVbw, or a CT series to HU, as NIfTI."""
    from petac.bars import progress_bars
    from petac_imaging.dicom import Supplied, choose_one, find_series
    from petac_imaging.dicom.conversion import convert
    from petac_imaging.nifti import is_nifti

    if not is_nifti(file):
        raise typer.BadParameter("The name must end in .nii.gz or .nii.", param_hint="-o")
    with bad_options_as_wrong_call(), progress_bars() as progress:
        supplied = Supplied(weight_kg, dose_mbq, injection_time, height_m, uptake_min, slices)
        chosen = choose_one(find_series(inputs, progress), series).supplied_with(supplied)
        description = convert(chosen, file, progress)
    typer.echo(f"{chosen.label} -> {file}: {description}")
