"""`petac token`"""

from pathlib import Path
from typing import TYPE_CHECKING

import typer

from petac.options import ConfigOption, DataDirOption

if TYPE_CHECKING:
    from petac_jobs.site import Site
    from petac_jobs.store.audit import Actor

app = typer.Typer(help="Named tokens for the gateway. Changes count at once.", no_args_is_help=True)


@app.command()
def add(name: str, data_dir: DataDirOption = None, config: ConfigOption = None) -> None:
    """Make a token and print it. Only its hash is kept."""
    from petac_service.access.tokens import add_token

    typer.echo(add_token(_site(config, data_dir), _operator(), name))


@app.command("list")
def list_(data_dir: DataDirOption = None, config: ConfigOption = None) -> None:
    """Print each token's name and the day it was made."""
    from datetime import date

    from petac_service.access.tokens import named_tokens

    for token in named_tokens(_site(config, data_dir)):
        typer.echo(f"{token.name}\t{date.fromtimestamp(token.created_at)}")


@app.command()
def revoke(name: str, data_dir: DataDirOption = None, config: ConfigOption = None) -> None:
    """End a token, and the browser sessions that were opened with it."""
    from petac_service.access.tokens import revoke_token

    revoke_token(_site(config, data_dir), _operator(), name)


def _site(config: Path | None, data_dir: Path | None) -> "Site":
    from petac_jobs.settings.loading import load_settings
    from petac_jobs.site import open_site

    return open_site(load_settings(config, data_dir=data_dir))


def _operator() -> "Actor":
    from petac_jobs.store.audit import Actor

    return Actor("command line")
