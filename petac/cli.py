"""The `petac` command. Each subcommand is a module of `petac.commands` that imports its library only when it runs."""

import sys
from importlib import import_module
from pkgutil import iter_modules
from typing import Annotated

import typer

import petac
from petac import commands
from petac_imaging.refusal import Refusal

EXIT_FAILED = 1
EXIT_REFUSED = 3


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"petac {petac.__version__}")
        raise typer.Exit


def _general_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def build_app() -> typer.Typer:
    """Build the command from the modules in `petac.commands`, each of which has a `command` or an `app`."""
    app = typer.Typer(
        help="Correct PET for attenuation without a CT. Research software, not a medical device.",
        callback=_general_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,  # they can print local variables, which hold patient data
        rich_markup_mode=None,
    )
    for found in iter_modules(commands.__path__):
        module = import_module(f"{commands.__name__}.{found.name}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=found.name)
        elif hasattr(module, "command"):
            app.command(found.name)(module.command)
    return app


def main() -> None:
    """Run the command, and turn a refusal or a failure into one line and an exit status."""
    try:
        build_app()(prog_name="petac")
    except Refusal as refusal:
        typer.echo(refusal.message, err=True)
        sys.exit(EXIT_REFUSED)
    except OSError as error:
        typer.echo(f"petac failed: {error}", err=True)
        sys.exit(EXIT_FAILED)
    except ModuleNotFoundError as error:
        if error.name not in {"torch", "onnx", "tensorboard"}:
            raise
        typer.echo(f"This command needs {error.name}. Install petac with its `train` extra.", err=True)
        sys.exit(EXIT_FAILED)
