"""`petac export`"""

from pathlib import Path
from typing import Annotated

import typer


def command(
    run: Annotated[Path, typer.Argument(help="The folder that `petac train` wrote.")],
    bundle: Annotated[Path, typer.Option("-o", "--out", help="The bundle's folder. Its name is the model's name.")],
    card: Annotated[list[Path] | None, typer.Option(help="A TOML file whose [card] is laid over the recipe's.")] = None,
    settings: Annotated[list[str] | None, typer.Option("--set", help="A line of TOML: card.version='2'.")] = None,
    inherit_limits: Annotated[bool, typer.Option(help="Keep the limits of the model given to `train --from`.")] = True,
) -> None:
    """Turn a training run into a model bundle."""
    from petac_training.export.bundle import export

    try:
        written, difference = export(run, bundle, card or [], settings or [], inherit_limits)
    except FloatingPointError as error:
        raise SystemExit(str(error)) from error
    typer.echo(f"Wrote model {written.card.name} to {bundle}. It is within {difference:.1e} of torch.")
    typer.echo(f"Trained: {written.card.trained_on}")
