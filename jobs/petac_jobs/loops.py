"""Background work that is repeated for as long as the process lives."""

from collections.abc import Callable
from threading import Event, Thread

from petac_jobs.logs import describe, log


def repeat(name: str, step: Callable[[], object], pause_s: float, wake: Event | None = None) -> None:
    """Call `step` in a thread, with a pause between calls that `wake` cuts short.

    A step must be safe to kill at any moment, so nothing waits for it at exit. An error, such as a database that is
    restarting, is logged once and outlived.
    """
    signal = wake or Event()

    def run() -> None:
        trouble = None
        while True:
            signal.clear()
            try:
                step()
                if trouble:
                    log(f"{name} works again")
                trouble = None
            except Exception as error:
                if describe(error) != trouble:
                    log(f"{name} failed", error)
                trouble = describe(error)
            signal.wait(pause_s)

    Thread(target=run, name=name, daemon=True).start()
