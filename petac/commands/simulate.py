from pathlib import Path
from typing import Annotated

import typer


def command(
    count: Annotated[int, typer.Option(help="Number of exams.", min=3)],
    output: Annotated[Path, typer.Option("-o", "--out", help="Cohort folder. Exams already there are kept.")],
    ct: Annotated[
        list[Path] | None,
        typer.Option(help="Folder of CT volumes in HU, as NIfTI; repeatable.", exists=True, file_okay=False),
    ] = None,
    dicom: Annotated[
        Path | None, typer.Option(metavar="DIR", file_okay=False, help="Also write each exam here, as a DICOM study.")
    ] = None,
    hold_out: Annotated[
        list[str] | None,
        typer.Option(help="A patient for validation or test, in turn; repeatable. Default: every fifth."),
    ] = None,
    whole: Annotated[
        bool,
        typer.Option(
            "--whole", help="Make training exams as long as clinical scans, not 18 cm. Ma's recipes need that."
        ),
    ] = False,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Simulate a cohort of NAC, corrected PET and CT exams from procedural anatomy and any real CTs."""
    from petac.bars import progress_bars
    from petac_training.cohort import read_cohort
    from petac_training.preparation.simulated_dicom import write_studies
    from petac_training.simulation.exams import simulate_cohort
    from petac_training.simulation.real_cts import read_cts, split_patients

    with progress_bars() as progress:
        cts = read_cts(ct or [], progress)
        patients = split_patients(cts, hold_out)
        simulate_cohort(cts, patients, range(count), output, seed, progress, whole=whole)
        if dicom:
            write_studies([exam for exam in read_cohort(output) if exam.simulated], dicom, progress)
    validation, test = (", ".join(patients[split]) or "procedural anatomy only" for split in ("validation", "test"))
    typer.echo(f"{count} exams in {output}. For validation: {validation}. For test: {test}.")
    if dicom:
        typer.echo(f"The same as DICOM studies in {dicom}.")
