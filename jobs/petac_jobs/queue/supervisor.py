"""Keeping one worker process alive, and never leaving it behind."""

import logging
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

from petac_jobs.logs import log, start_logging
from petac_jobs.plan import check_models
from petac_jobs.settings.loading import mistake
from petac_jobs.settings.schema import Settings
from petac_jobs.site import open_site

WORKER_MODULE = "petac_worker.celery_worker"  # started as a program, and never imported here
AFTER_OUT_OF_MEMORY = "--after-out-of-memory"
VMSTAT = Path("/proc/vmstat")
LONGEST_PAUSE_S = 30
# glibc then keeps up to a gigabyte for the next job. In a virtual machine, fresh pages can cost a tenth of a job.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**28), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


@contextmanager
def supervised_worker(settings: Settings) -> Iterator[None]:
    """Keep a worker process running during the block."""
    stop = Event()
    thread = Thread(target=supervise, args=[settings, stop], name="supervisor", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def run_worker(settings: Settings) -> None:
    """Supervise a worker until this process is interrupted, as `petac worker` does."""
    if not settings.broker_url:
        raise mistake("broker_url: a separate worker needs the gateway's Redis; without one, `petac serve` is enough")
    start_logging()
    check_models(settings)
    open_site(settings).db.close()
    with supervised_worker(settings):
        Event().wait()


def supervise(settings: Settings, stop: Event) -> None:
    """Start a worker process, and another whenever it dies, until `stop` is set."""
    # Each new process has its predecessor's name, so that it can take back that one's job at once.
    name = f"{os.getpid()}-{secrets.token_hex(2)}@{socket.gethostname()}"
    pause_s, out_of_memory = 0.0, False
    while not stop.wait(pause_s):
        started = time.monotonic()
        status, out_of_memory = _run_until(stop, [name, *[AFTER_OUT_OF_MEMORY] * out_of_memory], settings)
        if not stop.is_set():
            log("worker died", level=logging.ERROR, worker=name, status=status, out_of_memory=out_of_memory)
        # A killed worker is replaced at once. One that cannot start, for a broken model say, is tried slowly.
        failed_to_start = status > 0 and time.monotonic() - started < LONGEST_PAUSE_S
        pause_s = min(2 * pause_s + 1, LONGEST_PAUSE_S) if failed_to_start else 0.1


def _run_until(stop: Event, arguments: list[str], settings: Settings) -> tuple[int, bool]:
    """Run one worker process. Return its exit status, and whether the kernel killed it for want of memory."""
    # -P keeps the current folder off the import path. In a session of its own, it gets no Ctrl-C from the terminal.
    command = [sys.executable, "-P", "-m", WORKER_MODULE, *arguments]
    variables = KEEP_MEMORY | dict(os.environ)
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True, env=variables) as child:
        assert child.stdin
        log("worker started", worker=arguments[0], pid=child.pid)
        with suppress(BrokenPipeError):
            child.stdin.write(settings.model_dump_json(exclude_unset=True).encode() + b"\n")
        recent = deque([_oom_kills()], maxlen=50)  # a process that holds much memory takes seconds to end
        while child.poll() is None and not stop.wait(0.1):
            recent.append(_oom_kills())
    return child.returncode, child.returncode == -signal.SIGKILL and _oom_kills() > recent[0]


def _oom_kills() -> int:
    """Return how many processes Linux has killed for want of memory, in a container or outside. Elsewhere 0."""
    counted = re.search(r"^oom_kill (\d+)", VMSTAT.read_text(), re.MULTILINE) if VMSTAT.exists() else None
    return int(counted[1]) if counted else 0
