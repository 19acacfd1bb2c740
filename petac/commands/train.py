"""`petac train`"""

import json
import os
from pathlib import Path
from typing import Annotated, Literal

import typer

from petac.options import ConfigOption, DataDirOption, data_folder


def command(
    recipe: Annotated[str, typer.Argument(help="default, dong2019, ma2024-suv, ma2024-nyul, or a TOML file.")],
    cohort: Annotated[list[Path], typer.Option(help="From `petac prepare` or `petac simulate`. May be repeated.")],
    run: Annotated[Path, typer.Option("-o", "--out", help="The run's folder. An unfinished run there is resumed.")],
    steps: Annotated[int | None, typer.Option(min=1, help="Train for this many steps in all.")] = None,
    minutes: Annotated[float | None, typer.Option(min=0.001, help="Train for this long in all.")] = None,
    start_from: Annotated[str | None, typer.Option("--from", help="Start from a run's or a bundle's weights.")] = None,
    settings: Annotated[list[str] | None, typer.Option("--set", help="A line of TOML: training.batch=4.")] = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Train a network on a cohort."""
    from dataclasses import replace

    from petac.bars import progress_bars
    from petac_training.cohort import read_cohort
    from petac_training.loop import train
    from petac_training.recipe import load_recipe
    from petac_training.runs.curves import tensorboard_log

    first_weights = [f"training.start_from={json.dumps(start_from, ensure_ascii=False)}"] if start_from else []
    chosen = load_recipe(recipe, [*(settings or []), *first_weights])
    if chosen.training.start_from:  # it may name a model that was added to the data folder
        os.environ["PETAC_DATA_DIR"] = str(data_folder(config, data_dir))
    if steps or minutes:
        chosen = replace(chosen, training=replace(chosen.training, steps=steps, epochs=None, minutes=minutes))
    exams = [exam for folder in cohort for exam in read_cohort(folder)]
    try:
        with progress_bars() as progress, tensorboard_log(run) as log:
            end = train(chosen, exams, run, device=device, progress=progress, log=log)
    except FloatingPointError as error:
        raise SystemExit(str(error)) from error
    typer.echo(f"Trained for {end.step} steps in {end.seconds / 60:.1f} minutes. Next: petac export {run} -o BUNDLE")
