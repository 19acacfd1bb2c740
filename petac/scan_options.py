"""The options that `run`, `inspect` and `convert` share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from petac_imaging.refusal import Refusal

Inputs = Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Folders, files or zips.", show_default=False)]
SeriesUid = Annotated[str | None, typer.Option(metavar="UID", help="Only this series; `petac inspect` shows the UIDs.")]
WeightKg = Annotated[float | None, typer.Option(help="The patient's weight, in place of the header's.")]
DoseMbq = Annotated[float | None, typer.Option(help="The dose at the time of injection, in place of the header's.")]
InjectionTime = Annotated[
    str | None, typer.Option(metavar="HH:MM", help="The time of injection by the scanner's clock, likewise.")
]
HeightM = Annotated[float | None, typer.Option(help="The height, for a series stored as SUV by lean mass or surface.")]


@contextmanager
def bad_options_as_wrong_call() -> Iterator[None]:
    """So that a script can tell its own mistake, status 2, from a refused scan."""
    try:
        yield
    except Refusal as refusal:
        if refusal.code == "bad_option":
            raise typer.BadParameter(refusal.message) from refusal
        raise
