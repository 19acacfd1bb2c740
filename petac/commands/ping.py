"""`petac ping`"""

from typing import Annotated

import typer

from petac.options import ConfigOption, DataDirOption


def command(
    names: Annotated[list[str] | None, typer.Argument(help="Only these destinations.", show_default=False)] = None,
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Test each destination of the settings: its address, its TLS and its sign-in. No image is sent."""
    from petac.cli import EXIT_FAILED
    from petac_imaging.refusal import Refusal
    from petac_jobs.delivery.courier import check_destination
    from petac_jobs.settings.loading import load_settings

    settings = load_settings(config, data_dir=data_dir)
    if not settings.destinations:
        raise Refusal(
            "no_destination", "The settings name no destination. Give their file by --config or PETAC_CONFIG."
        )
    if unknown := set(names or ()) - set(settings.destinations):
        raise typer.BadParameter(f"{min(unknown)} is no destination. Choose from {', '.join(settings.destinations)}.")
    failed = False
    for name in names or settings.destinations:
        try:
            typer.echo(f"{name}: OK. {check_destination(settings, name)}")
        except (Refusal, OSError) as error:  # an OSError is of a certificate's file, or of the host's name
            typer.echo(f"{name}: FAILED. {error}")
            failed = True
    if failed:
        raise typer.Exit(EXIT_FAILED)
