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
    model: Annotated[str, typer.Option(help="An installed model's name, or a bundle's folder.")] = "default",
    split: Annotated[Literal["test", "validation", "train", "all"], typer.Option(help="Of a cohort.")] = "test",
    lesions: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="A CSV of each contour's site and PSMA-RADS score.")
    ] = None,
    override: Annotated[bool, typer.Option("--override", help="Take scans outside the card, and label them.")] = False,
    table: Annotated[
        str | None, typer.Option(metavar="CT|own", help="Take the patient table from this CT, or from each exam's own.")
    ] = None,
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
    from petac_validation.evaluation import evaluate
    from petac_validation.exams.contours import LesionTable
    from petac_validation.exams.finding import find_sources, report_unused_lines
    from petac_validation.report.rendering import render_text, write_report
    from petac_worker.pipeline.inputs import read_table

    require_empty(folder)
    lesion_table = LesionTable(lesions)
    patient_table: MeasuredTable | Literal["own"] | None = None
    if table:
        patient_table = "own" if table == "own" else read_table(Path(table), no_progress)
    loaded = load_model(model, device, data_dir=data_folder(config, data_dir))
    with progress_bars() as progress:
        if len(inputs) == 1 and is_cohort(inputs[0]):
            sources = cohort_sources(inputs[0], None if split == "all" else split)
        else:
            refuse_cohorts(inputs)
            sources = find_sources(inputs, lesion_table, print, progress)
        folder.mkdir(parents=True, exist_ok=True)  # an unwritable folder should fail now, not after hours
        report = evaluate(
            loaded,
            sources,
            print,
            override=override,
            table=patient_table,
            noise_test=noise_test,
            insertion_test=insertion_test,
            progress=progress,
        )
    report_unused_lines(lesion_table, print)
    typer.echo(f"\n{render_text(report)}\nReport: {write_report(report, folder)}")
