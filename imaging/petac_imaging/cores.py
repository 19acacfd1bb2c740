"""Spreading work over the processor's cores. numpy, scipy and the runtimes compute without Python's lock."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from threading import Lock
from typing import TypeVar

CORES = min(os.cpu_count() or 1, 8)  # more threads would only wait for memory, and for Python's lock

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_threads = ContextVar("threads", default=1)
_limiting = Lock()


def in_order(
    work: Callable[[Item], Outcome], items: Iterable[Item], threads: int = CORES
) -> Generator[Outcome, None, None]:
    """Like `map`, with threads that stay a few items ahead. However it ends, they have ended too."""
    if threads == 1:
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
    """In another thread. The block's end waits for it, and raises what it raised."""
    with ThreadPoolExecutor(1) as pool:
        yield (future := pool.submit(work, *arguments))
    future.result()


@contextmanager
def all_cores() -> Iterator[None]:
    """Within this, `spread` uses threads, and numpy's BLAS does not: its threads and ours would wait for each other.

    Training and simulation do without, since they run a process on each core.
    """
    from threadpoolctl import threadpool_limits  # the training loop must not need it

    with ExitStack() as stack:
        if _limiting.acquire(blocking=False):  # only the first caller knows the number of threads to go back to
            stack.callback(_limiting.release)
            stack.enter_context(threadpool_limits(1, "blas"))
        stack.callback(_threads.reset, _threads.set(CORES))
        yield


def spread(work: Callable[[Item], object], items: Sequence[Item], done: Callable[[Item], object] | None = None) -> None:
    """`done` is called in this thread, in the order of the items."""
    with closing(in_order(work, items, _threads.get() if len(items) > 1 else 1)) as running:
        for item, _ in zip(items, running, strict=True):
            if done:
                done(item)
