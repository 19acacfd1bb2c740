"""`petac prepare`"""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer


def command(
    cohort: Annotated[Path, typer.Option("-o", "--out", help="The cohort's folder, new or empty.")],
    inputs: Annotated[
        list[Path] | None,
        typer.Argument(exists=True, help="DICOM folders or zips, or one CSV manifest of NIfTI files."),
    ] = None,
    lesions: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="A CSV of each contour's site and PSMA-RADS score.")
    ] = None,
    split: Annotated[str, typer.Option(help="Percent of patients for training, validation and test.")] = "60,20,20",
    seed: Annotated[int, typer.Option(help="Chooses which patient goes where.")] = 0,
    public: Annotated[bool, typer.Option("--public", help="Download from the NCI Imaging Data Commons.")] = False,
    collection: Annotated[list[str] | None, typer.Option(help="With --public: only this one. May be repeated.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="With --public: at most this many exams.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="With --public: count, and download nothing.")] = False,
) -> None:
    """Make a cohort for training and evaluation from PET/CT exams."""
    if public == bool(inputs) or (lesions if public else collection or limit or dry_run):
        raise typer.BadParameter(
            "Give INPUTS with any --lesions, or --public with any --collection, --limit, --dry-run."
        )
    percents = [int(part) for part in split.split(",")] if re.fullmatch(r"\d+(, ?\d+){2}", split) else []
    if sum(percents) != 100:
        raise typer.BadParameter("Give three whole numbers that add up to 100, such as 60,20,20.", param_hint="--split")

    from petac.bars import progress_bars
    from petac_training.preparation.exams import Shares, prepare, refuse_cohorts, require_empty
    from petac_training.preparation.public import describe_studies, open_archive, prepare_public, select_studies
    from petac_validation.exams.contours import LesionTable
    from petac_validation.exams.finding import find_sources, report_unused_lines

    shares: Shares = {"test": percents[2], "train": percents[0], "validation": percents[1]}
    with progress_bars() as progress:
        if inputs:
            require_empty(cohort)
            refuse_cohorts(inputs)
            lesion_table = LesionTable(lesions)
            exams = prepare(find_sources(inputs, lesion_table, print, progress), cohort, print, shares, seed, progress)
            report_unused_lines(lesion_table, print)
        else:
            client = open_archive()
            studies = select_studies(client, collection or (), seed)[:limit]
            print(describe_studies(studies))
            if dry_run:
                return
            exams = prepare_public(client, studies, cohort, print, shares, seed, progress)
    counts = Counter(exam.split for exam in exams)
    typer.echo(
        f"Exams in {cohort}: {counts['train']} for training, {counts['validation']} for validation, "
        f"{counts['test']} for test. Patients: {len({exam.patient for exam in exams})}."
    )
