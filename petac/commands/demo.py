"""`petac demo`"""

from pathlib import Path
from typing import Annotated

import typer

from petac.options import until_stopped


def command(
    output: Annotated[Path, typer.Option("--out", "-o", help="Where the scan and results go.")] = Path("petac-demo"),
) -> None:
    """Send a simulated scan through a real server and worker.

    Needs no arguments and downloads nothing.
    """
    with until_stopped():
        from petac.demo import run_demo

        run_demo(output, typer.echo)
        return
    raise typer.Abort
