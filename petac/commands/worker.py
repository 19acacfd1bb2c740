"""`petac worker`"""

from typing import Annotated

import typer

from petac.options import ConfigOption, DataDirOption, until_stopped


def command(
    device: Annotated[str | None, typer.Option(help="auto, cpu, cuda or cuda:N.  [default: auto]")] = None,
    data_dir: DataDirOption = None,
    config: ConfigOption = None,
) -> None:
    """Run one more worker on a Redis broker.

    Start one for each GPU, with the gateway's settings and data folder.
    """
    with until_stopped():
        from petac_jobs.queue.supervisor import run_worker
        from petac_jobs.settings.loading import load_settings

        run_worker(load_settings(config, device=device, data_dir=data_dir))
