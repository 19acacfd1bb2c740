"""`petac serve`"""

from typing import Annotated

import typer

from petac.options import ConfigOption, DataDirOption, until_stopped


def command(
    host: Annotated[str | None, typer.Option(help="The address to listen on.  [default: 127.0.0.1]")] = None,
    port: Annotated[int | None, typer.Option(help="The HTTP port.  [default: 8000]")] = None,
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Run the gateway: web page, REST, DICOMweb and C-STORE.

    With no broker set, it also runs its own worker, and needs no other program.
    """
    with until_stopped():
        from petac_jobs.settings.loading import load_settings
        from petac_service.server import serve

        serve(load_settings(config, host=host, port=port, data_dir=data_dir), typer.echo)
