"""Work on whole volumes. It runs in a child process, so that intake keeps the gateway's memory and attention."""

from importlib import import_module
from typing import Any

from anyio import CapacityLimiter, to_process

_ONE_AT_A_TIME = CapacityLimiter(1)


async def in_child(function: str, *arguments: object) -> Any:
    """`function` is "module.name" within this package. The gateway itself imports neither it nor its libraries."""
    return await to_process.run_sync(_call, function, arguments, limiter=_ONE_AT_A_TIME)


def _call(function: str, arguments: tuple[object, ...]) -> object:
    module, name = function.split(".")
    return getattr(import_module(f"{__name__}.{module}"), name)(*arguments)
