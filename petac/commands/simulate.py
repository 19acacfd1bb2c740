from pathlib import Path
from typing import Annotated

import typer


def command(
    ct: Annotated[Path, typer.Option(help="Folder of CT volumes in HU, as NIfTI.", exists=True, file_okay=False)],
    count: Annotated[int, typer.Option(help="Number of exams.", min=3)],
    output: Annotated[Path, typer.Option("-o", "--out", help="Cohort folder. Exams already there are kept.")],
    hold_out: Annotated[
        list[str] | None,
        typer.Option(help="A patient for validation and test only; repeatable. Default: every fifth."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Simulate a cohort of NAC, corrected PET and CT exams from real CTs and procedural anatomy."""
    from petac.bars import progress_bars
    from petac_training.simulation.exams import simulate_cohort
    from petac_training.simulation.pieces import choose_held_out, read_pieces

    with progress_bars() as progress:
        pieces = read_pieces(ct, progress)
        held_out = choose_held_out(pieces, hold_out)
        simulate_cohort(pieces, held_out, count, output, seed, progress)
    typer.echo(f"{count} exams in {output}. Held out: {', '.join(sorted(held_out)) or 'procedural anatomy only'}.")
