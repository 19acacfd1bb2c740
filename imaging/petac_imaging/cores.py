"""Spreading work over the processor's cores. numpy, scipy and the runtimes compute without Python's lock.

`in_order` uses threads only within `all_cores`, or when it is given their number. Training and simulation ask for
none, since they run a process on each core.
"""

import os
import re
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from math import ceil
from pathlib import Path
from threading import Lock
from typing import TypeVar


def cpu_quota(root: Path = Path("/")) -> int | None:
    """Return the cores' worth of time that a container or a systemd unit allows this process, or None for no limit."""
    quotas = []
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Every enclosing group limits it too. In a container the path may not exist, and the top folder is its own.
        own = Path(group.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / controllers / part for part in (own, *own.parents)):
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)  # version 1, or 2
            if limit := re.fullmatch(r"(\d+)\s+(\d+)\s*", " ".join(_text(folder / name) for name in files)):
                quotas.append(ceil(int(limit[1]) / int(limit[2])))
    return min(quotas, default=None)


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


QUOTA = cpu_quota()
_ALLOWED = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
CORES = min(_ALLOWED, QUOTA or _ALLOWED, 8)  # more threads would only wait for memory, and for Python's lock

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_threads = ContextVar("threads", default=1)
_limiting = Lock()


def in_order(
    work: Callable[[Item], Outcome], items: Iterable[Item], threads: int | None = None
) -> Generator[Outcome, None, None]:
    """Yield `work(item)` for each item, like `map`, from threads that stay a few items ahead.

    When the generator ends, fails or is closed, its threads have ended too.
    """
    threads = threads or _threads.get()
    if threads == 1 or (isinstance(items, Sized) and len(items) == 1):
        yield from map(work, items)
        return
    pool, ahead = ThreadPoolExecutor(threads), deque[Future[Outcome]]()
    try:
        for item in items:
            ahead.append(pool.submit(work, item))
            if len(ahead) > 2 * threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def meanwhile(work: Callable[..., Outcome], *arguments: object) -> Iterator[Future[Outcome]]:
    """Run `work` in another thread during the block. The block's end waits for it, and raises what it raised."""
    with ThreadPoolExecutor(1) as pool:
        yield (future := pool.submit(work, *arguments))
    future.result()


@contextmanager
def all_cores() -> Iterator[None]:
    """Let `in_order` use every core during the block, in the calling thread only.

    numpy's BLAS gets one thread meanwhile, since its threads and ours would wait for each other.
    """
    from threadpoolctl import threadpool_limits  # the training loop must not need it

    with ExitStack() as stack:
        if _limiting.acquire(blocking=False):  # only the first caller knows the number of threads to go back to
            stack.callback(_limiting.release)
            stack.enter_context(threadpool_limits(1, "blas"))
        stack.callback(_threads.reset, _threads.set(CORES))
        yield
