"""What the commands that need a server share."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

ConfigOption = Annotated[Path | None, typer.Option(help="The settings file, in TOML.  [default: PETAC_CONFIG]")]
DataDirOption = Annotated[Path | None, typer.Option(help="Where jobs, added models and calibrations are kept.")]


@contextmanager
def until_stopped() -> Iterator[None]:
    """Ctrl-C and SIGTERM are how a server is meant to end, so both clean up and exit with 0."""
    if sys.platform == "win32":
        raise typer.BadParameter("Celery does not support Windows. Use `petac run`, or run the server under WSL.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield
