"""`petac run`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

import petac
from petac.options import (
    ConfigOption,
    DataDirOption,
    DoseMbq,
    HeightM,
    InjectionTime,
    Inputs,
    SeriesUid,
    Slices,
    UptakeMin,
    WeightKg,
    bad_options_as_wrong_call,
    data_folder,
)


def command(
    inputs: Inputs,
    folder: Annotated[Path, typer.Option("-o", "--out", metavar="DIR", help="A new or empty folder for the results.")],
    output: Annotated[
        str | None,
        typer.Option(metavar="NAMES", help="Of sct, ac, mu (the attenuation map) and suv (NIfTI). [default: sct,ac]"),
    ] = None,
    model: Annotated[str, typer.Option(help="An installed model's name, or a bundle's folder.")] = "default",
    series: SeriesUid = None,
    format: Annotated[Literal["dicom", "nifti"] | None, typer.Option(help="[default: that of the input]")] = None,
    ct_grid: Annotated[Literal["pet", "512"], typer.Option(help="The CT on the PET's grid, or 512 x 512.")] = "pet",
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    override: Annotated[
        bool, typer.Option("--override", help="Run a scan outside the model's card. The output records it.")
    ] = False,
    table: Annotated[
        Path | None,
        typer.Option(metavar="CT", help="Any CT from this scanner, as DICOM or NIfTI, to take the patient table from."),
    ] = None,
    time_of_flight: Annotated[
        bool | None,
        typer.Option("--time-of-flight/--no-time-of-flight", help="How the NAC was reconstructed, if it does not say."),
    ] = None,
    scatter_corrected: Annotated[
        bool | None,
        typer.Option("--scatter-corrected/--no-scatter-corrected", help="Whether scatter was subtracted, likewise."),
    ] = None,
    septa: Annotated[
        bool | None, typer.Option("--septa/--no-septa", help="Whether it was acquired in 2D, likewise.")
    ] = None,
    position: Annotated[
        str | None, typer.Option(metavar="HFS|HFP|...", help="How the patient lay, likewise. HFP and FFP are prone.")
    ] = None,
    mu_template: Annotated[
        Path | None,
        typer.Option(metavar="IMAGE", help="Write the map on the grid of this DICOM series, NIfTI or Interfile image."),
    ] = None,
    mu_format: Annotated[Literal["nifti", "interfile"], typer.Option(help="Of the map.")] = "nifti",
    mu_table: Annotated[bool, typer.Option("--mu-table", help="Put the patient table into the map.")] = False,
    mu_position: Annotated[
        Literal["HFS", "FFS", "HFP", "FFP"] | None,
        typer.Option(help="The same as --position, for a run with the output mu."),
    ] = None,
    mu_partial: Annotated[
        bool, typer.Option("--mu-partial", help="Accept a map that lacks part of the body or the table.")
    ] = False,
    units: Annotated[
        Literal["proportional", "bqml", "suv"] | None, typer.Option(help="Of a NIfTI input. [default: proportional]")
    ] = None,
    weight_kg: WeightKg = None,
    dose_mbq: DoseMbq = None,
    injection_time: InjectionTime = None,
    height_m: HeightM = None,
    uptake_min: UptakeMin = None,
    slices: Slices = None,
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Make a synthetic CT and a corrected PET from each uncorrected PET in the input."""
    from petac.bars import progress_bars
    from petac.cli import EXIT_REFUSED

    with bad_options_as_wrong_call(), progress_bars() as progress:
        outcome = petac.run(
            inputs,
            folder,
            model=model,
            outputs=output,
            series=series,
            format=format,
            ct_grid=ct_grid,
            device=device,
            override=override,
            table=table,
            time_of_flight=time_of_flight,
            scatter_corrected=scatter_corrected,
            septa=septa,
            position=position,
            mu_template=mu_template,
            mu_format=mu_format,
            mu_table=mu_table,
            mu_position=mu_position,
            mu_partial=mu_partial,
            units=units,
            weight_kg=weight_kg,
            dose_mbq=dose_mbq,
            injection_time=injection_time,
            height_m=height_m,
            uptake_min=uptake_min,
            slices=slices,
            data_dir=data_folder(config, data_dir),
            progress=progress,
        )
    for line in outcome.passed_over:
        typer.echo(f"Passed over {line}")
    for result in outcome.results:
        report = result.report
        typer.echo(f"{report['source']['label']} -> {result.folder}")
        for written in report["outputs"].values():
            count = f"{written['files']} slices, " if written["series_uid"] else ""
            typer.echo(f"  {written['path']}: {count}{written['unit']}")
            for note in written.get("notes", ()):
                typer.echo(f"    {note}")
        for line in (*(f"Overridden: {text}" for text in report["overridden"]), *report["notes"]):
            typer.echo(f"  {line}")
    for refusal in outcome.refused:
        typer.echo(refusal.message, err=True)
    if outcome.index:
        typer.echo(f"{len(outcome.results)} done and {len(outcome.refused)} refused. {outcome.index} lists them.")
    if outcome.refused:
        raise typer.Exit(EXIT_REFUSED)
