"""`petac evaluate`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from petac.commands.models import Device
from petac.options import ConfigOption, DataDirOption, data_folder


def command(
    inputs: Annotated[
        list[Path],
        typer.Argument(exists=True, help="A cohort; DICOM folders or zips; or a CSV manifest of NIfTI files."),
    ],
    folder: Annotated[Path, typer.Option("-o", "--out", help="The report's folder, new or empty.")],
    model: Annotated[
        list[str] | None,
        typer.Option(help="An installed model's name, or a bundle's folder. Repeat it to compare with the first."),
    ] = None,
    split: Annotated[Literal["test", "validation", "train", "all"], typer.Option(help="Of a cohort.")] = "test",
    lesions: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="A CSV of each contour's site and PSMA-RADS score.")
    ] = None,
    override: Annotated[bool, typer.Option("--override", help="Take scans outside the card, and label them.")] = False,
    table: Annotated[
        str | None, typer.Option(metavar="CT|own", help="Take the patient table from this CT, or from each exam's own.")
    ] = None,
    calibration: Annotated[bool, typer.Option(help="Apply the site's calibrations, as `petac run` does.")] = True,
    noise_test: Annotated[bool, typer.Option(help="Dong's noise test, which runs the model four more times.")] = True,
    insertion_test: Annotated[bool, typer.Option(help="Insert lesions, which runs the model once more.")] = True,
    device: Device = "auto",
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Compare a model's results with the CT and the CT-corrected PET, and write a report."""
    from petac.bars import progress_bars
    from petac_imaging.physics.table import MeasuredTable
    from petac_imaging.progress import no_progress
    from petac_models.model import load_model
    from petac_training.cohort import is_cohort
    from petac_training.preparation.exams import cohort_sources, refuse_cohorts, require_empty
    from petac_validation.evaluation import EvaluationOptions, evaluate
    from petac_validation.exams.contours import LesionTable
    from petac_validation.exams.finding import find_sources, report_unused_lines
    from petac_validation.report.comparison import compare
    from petac_validation.report.rendering import render_comparison, render_text, write_comparison, write_report
    from petac_worker.pipeline.inputs import read_table

    require_empty(folder)
    lesion_table = LesionTable(lesions)
    patient_table: MeasuredTable | Literal["own"] | None = None
    if table:
        patient_table = "own" if table == "own" else read_table(Path(table), no_progress)
    data_dir = data_folder(config, data_dir)
    models = [load_model(name, device, data_dir=data_dir) for name in model or ["default"]]
    # A calibration of one model only would decide a comparison.
    calibrations_from = data_dir if calibration and len(models) == 1 else None
    options = EvaluationOptions(override, patient_table, calibrations_from, noise_test, insertion_test)
    with progress_bars() as progress:
        if len(inputs) == 1 and is_cohort(inputs[0]):
            sources = cohort_sources(inputs[0], None if split == "all" else split)
        else:
            refuse_cohorts(inputs)
            sources = find_sources(inputs, lesion_table, print, progress)
        folder.mkdir(parents=True, exist_ok=True)  # an unwritable folder should fail now, not after hours
        reports = evaluate(models, sources, print, options, progress)
    report_unused_lines(lesion_table, print)
    if len(reports) == 1:
        typer.echo(f"\n{render_text(reports[0])}\nReport: {write_report(reports[0], folder)}")
    else:
        comparison = compare(reports)
        typer.echo(f"\n{render_comparison(comparison)}\nComparison: {write_comparison(comparison, reports, folder)}")
