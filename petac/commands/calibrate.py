"""`petac calibrate`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from petac.commands.models import Device
from petac.options import ConfigOption, DataDirOption, data_folder


def command(
    inputs: Annotated[
        list[Path],
        typer.Argument(exists=True, help="DICOM folders or zips, with NAC and CT-corrected PET of each exam."),
    ],
    model: Annotated[str, typer.Option(help="An installed model's name, or a bundle's folder.")] = "default",
    accept: Annotated[bool, typer.Option("--accept", help="Accept without being asked, within the limits.")] = False,
    override: Annotated[bool, typer.Option("--override", help="Take scans outside the model's card.")] = False,
    device: Device = "auto",
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Measure a scanner's scale on ten or more patients, and accept the model for that scanner."""
    from petac.bars import progress_bars
    from petac_imaging.refusal import Refusal
    from petac_models.calibration import calibration_path, save_calibration
    from petac_models.model import load_model
    from petac_validation.calibration import describe_scanner, describe_site, measure_exams
    from petac_validation.exams.finding import dicom_sources
    from petac_validation.scale import measure_site

    data_dir = data_folder(config, data_dir)
    loaded = load_model(model, device, data_dir=data_dir)
    with progress_bars() as progress:
        by_scanner = measure_exams(loaded, dicom_sources(inputs, None, print, progress), print, override, progress)
    refused = 0
    for scanner, exams in by_scanner.items():
        typer.echo(f"\n{describe_scanner(scanner)}")
        if (stored := calibration_path(data_dir, scanner, loaded.card.sha256)).exists():
            typer.echo(f"An earlier calibration holds until a new one is accepted, or it is deleted: {stored}")
        try:
            typer.echo(describe_site(site := measure_site(scanner, exams)))
            calibration = site.calibration(loaded.card.sha256)
        except Refusal as refusal:
            typer.echo(f"Refused. {refusal.message}", err=True)
            refused += 1
            continue
        if accept or (sys.stdin.isatty() and typer.confirm("Accept this calibration?")):
            typer.echo(f"Accepted: {save_calibration(data_dir, calibration.model_copy(update={'accepted': True}))}")
        else:
            typer.echo("Not accepted, so nothing has changed. To accept it, add --accept.")
    if refused:
        raise Refusal("not_calibrated", f"Scanners or protocols refused: {refused} of {len(by_scanner)}.")
