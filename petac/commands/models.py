"""`petac models`: list, show, add and check model bundles."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from petac.options import ConfigOption, DataDirOption, data_folder

app = typer.Typer(help="List, show, add and check models.", no_args_is_help=True, rich_markup_mode=None)

Name = Annotated[str, typer.Argument(metavar="MODEL", help="An installed model's name, or a bundle's folder.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]


@app.command("list")
def list_models(data_dir: DataDirOption = None, config: ConfigOption = None) -> None:
    """List the installed models."""
    from petac_models.bundles.card_text import table
    from petac_models.bundles.registry import installed

    typer.echo(table({name: bundle.card for name, bundle in installed(data_folder(config, data_dir)).items()}))


@app.command()
def show(
    model: Name = "default",
    as_json: Annotated[bool, typer.Option("--json", help="Print the card as it is stored.")] = False,
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Say what a model is for, what it was trained on, what was measured, and its limits."""
    from petac_models.bundles.card_text import page
    from petac_models.bundles.registry import find_bundle

    card = find_bundle(model, data_folder(config, data_dir)).card
    typer.echo(card.model_dump_json(indent=2) if as_json else page(card))


@app.command()
def add(
    source: Annotated[
        Path, typer.Argument(exists=True, help="A bundle's folder, as `petac export` writes it, or an ONNX file.")
    ],
    card: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="For an ONNX file: its card, in TOML.")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace an added model of the same name.")] = False,
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Test a model, then copy it into the data folder, so that it can be asked for by name."""
    if source.is_dir() == bool(card):
        raise typer.BadParameter("Give a bundle's folder alone, or an ONNX file with --card.")

    from petac_models.bundles.registry import install
    from petac_models.model import load_model

    data_dir = data_folder(config, data_dir)
    with TemporaryDirectory() as scratch:
        if card:
            from petac_training.export.own_network import bundle_network

            source = bundle_network(source, card, Path(scratch)).folder
        load_model(source, "cpu", data_dir=data_dir)
        bundle = install(source, data_dir, replace)
    typer.echo(f"Added {bundle.card.name} in {bundle.folder}")


@app.command()
def check(
    model: Name = "default", device: Device = "auto", data_dir: DataDirOption = None, config: ConfigOption = None
) -> None:
    """Run a model's self-test on this machine."""
    from petac_models.model import load_model

    loaded = load_model(model, device, data_dir=data_folder(config, data_dir))
    typer.echo(f"{loaded.card.name} passes its self-test on {loaded.provider} in {loaded.precision}.")
    for deviation in loaded.self_test():
        typer.echo(f"  {deviation}")
