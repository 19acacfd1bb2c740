"""`petac token`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from petac.options import ConfigOption, DataDirOption

if TYPE_CHECKING:
    from petac_jobs.site import Site
    from petac_jobs.store.audit import Actor

app = typer.Typer(help="Named tokens for the gateway. Changes count at once.", no_args_is_help=True)

RoleName = Literal["sender", "reader", "administrator"]
ROLES = "A sender reaches its own jobs, a reader sees all, and an administrator changes all."


@app.command()
def add(
    name: str,
    role: Annotated[RoleName, typer.Option(help=ROLES)] = "sender",
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Make a token and print it. Only its hash is kept."""
    from petac_service.access.roles import Role
    from petac_service.access.tokens import add_token

    typer.echo(add_token(_site(config, data_dir), _operator(), name, Role(role)))


@app.command()
def replace(
    name: str,
    overlap_hours: Annotated[int, typer.Option(min=0, max=8760, help="How long the old token still works.")] = 168,
    role: Annotated[RoleName | None, typer.Option(help=f"{ROLES}  [default: that of the old token]")] = None,
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Make a new token for a name and print it. The old one works on for a while, so that there is no gap."""
    from petac_service.access.roles import Role
    from petac_service.access.tokens import replace_token

    site = _site(config, data_dir)
    typer.echo(replace_token(site, _operator(), name, overlap_hours * 3600, Role(role) if role else None))


@app.command("list")
def list_(data_dir: DataDirOption = None, config: ConfigOption = None) -> None:
    """Print each token's name, the day it was made, its role and, if it has been replaced, when it ends."""
    from datetime import date, datetime

    from petac_service.access.tokens import named_tokens

    for token in named_tokens(_site(config, data_dir)):
        ends = f"\treplaced, ends {datetime.fromtimestamp(token.expires_at):%F %R}" if token.expires_at else ""
        typer.echo(f"{token.name}\t{date.fromtimestamp(token.created_at)}\t{token.role}{ends}")


@app.command()
def revoke(
    name: str,
    replaced: Annotated[bool, typer.Option("--replaced", help="Only the tokens that `replace` has followed.")] = False,
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """End a token, and the browser sessions that were opened with it."""
    from petac_service.access.tokens import revoke_token

    revoke_token(_site(config, data_dir), _operator(), name, replaced)


def _site(config: Path | None, data_dir: Path | None) -> "Site":
    from petac_jobs.settings.loading import load_settings
    from petac_jobs.site import open_site

    return open_site(load_settings(config, data_dir=data_dir))


def _operator() -> "Actor":
    from petac_jobs.store.audit import Actor

    return Actor("command line")
