"""`petac inspect`"""

import json
from typing import Annotated

import typer

from petac.options import ConfigOption, DataDirOption, Inputs, data_folder


def command(
    inputs: Inputs,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Say what each series is, whether it is whole, what its SUV rests on, and which models take it."""
    from petac.bars import progress_bars
    from petac.inspection import as_text, describe
    from petac_imaging.dicom import find_series
    from petac_imaging.dicom.discovery import require_series
    from petac_models.bundles.registry import installed

    with progress_bars() as progress:
        found = find_series(inputs, progress)
    require_series(found)
    data_dir = data_folder(config, data_dir)
    description = describe(found, installed(data_dir), data_dir)
    typer.echo(json.dumps(description, indent=2) if as_json else "\n".join(as_text(description)).rstrip())
