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
        typer.Argument(exists=True, help="DICOM folders or zips, with the NAC, corrected PET and CT of each exam."),
    ],
    model: Annotated[str, typer.Option(help="An installed model's name, or a bundle's folder.")] = "default",
    accept: Annotated[bool, typer.Option("--accept", help="Accept without being asked, within the limits.")] = False,
    override: Annotated[bool, typer.Option("--override", help="Take scans outside the model's card.")] = False,
    device: Device = "auto",
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Measure a scanner's scale on ten or more patients, and accept the model for that scanner."""
    import time

    from petac.bars import progress_bars
    from petac_imaging.refusal import Refusal
    from petac_models.calibration import all_calibrations, bridgeable, calibration_path, save_calibration
    from petac_models.model import load_model
    from petac_validation.acceptance import describe, describe_setup, propose
    from petac_validation.calibration import measure_exams
    from petac_validation.exams.finding import dicom_sources

    data_dir = data_folder(config, data_dir)
    loaded, stored = load_model(model, device, data_dir=data_dir), all_calibrations(data_dir)
    with progress_bars() as progress:
        by_setup = measure_exams(
            loaded, dicom_sources(inputs, None, print, progress), stored, print, override, progress
        )
    refused = 0
    for setup, scores in by_setup.items():
        typer.echo(f"\n{describe_setup(setup)}")
        if replaces := (path := calibration_path(data_dir, setup)).exists():
            typer.echo(f"An earlier calibration holds until a new one is accepted, or it is deleted: {path}")
        proposal = propose(setup, scores, None if replaces else bridgeable(setup, stored))
        typer.echo(describe(proposal))
        try:
            calibration = proposal.calibration(counts_from=time.time())
        except Refusal as refusal:
            typer.echo(f"Refused. {refusal.message}", err=True)
            refused += 1
            continue
        if accept or (sys.stdin.isatty() and typer.confirm("Accept this calibration?")):
            typer.echo(f"Accepted: {save_calibration(data_dir, calibration)}")
        else:
            typer.echo("Not accepted, so nothing has changed. To accept it, add --accept.")
    if refused:
        raise Refusal("not_calibrated", f"Scanners, protocols or tracers refused: {refused} of {len(by_setup)}.")
