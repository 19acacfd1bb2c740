"""The options that several commands share, and how those commands end."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
UptakeMin = Annotated[
    float | None,
    typer.Option(help="The minutes from the injection to the scan's start, in place of the header's times."),
]
Slices = Annotated[
    int | None, typer.Option(help="State that this many slices are the whole scan, whatever its header counts.")
]
ConfigOption = Annotated[Path | None, typer.Option(help="The settings file, in TOML.  [default: PETAC_CONFIG]")]
DataDirOption = Annotated[Path | None, typer.Option(help="Where jobs, added models and calibrations are kept.")]


def data_folder(config: Path | None, data_dir: Path | None) -> Path:
    """Return the data folder that `petac serve` would use with the same options and variables."""
    if config or os.environ.get("PETAC_CONFIG"):
        from petac_jobs.settings.loading import load_settings  # slow to import, so only where there is a file

        return load_settings(config, data_dir=data_dir).data_dir
    from petac_models.data_folder import default_data_dir

    return data_dir.expanduser() if data_dir else default_data_dir()


@contextmanager
def bad_options_as_wrong_call() -> Iterator[None]:
    """Turn a `bad_option` refusal into exit status 2, so that a script can tell its mistake from a refused scan."""
    try:
        yield
    except Refusal as refusal:
        if refusal.code == "bad_option":
            raise typer.BadParameter(refusal.message) from refusal
        raise


@contextmanager
def until_stopped() -> Iterator[None]:
    """Run a server until Ctrl-C or SIGTERM. Both are how it is meant to end, so both clean up and exit with 0."""
    if sys.platform == "win32":
        raise typer.BadParameter("Celery does not support Windows. Use `petac run`, or run the server under WSL.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield
