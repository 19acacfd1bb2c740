"""Progress bars for the commands."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from petac_imaging.progress import Progress


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Yield a progress callback that draws one bar for each stage on standard error, if that is a terminal."""
    console = Console(stderr=True)
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
    )
    tasks: dict[str, bars.TaskID] = {}
    with bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as display:

        def report(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = display.add_task(stage, total=total, completed=done)
            display.update(tasks[stage], completed=done, total=total)

        yield report
