"""Clocks, memory and the rows of the table."""

import re
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Timing:
    """What one row of the table has measured."""

    seconds: float
    precision: str = ""
    peak_mb: dict[str, float] = field(default_factory=dict)  # by process
    stages_s: dict[str, float] = field(default_factory=dict)


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """Return the shortest time that `work` takes."""
    taken_s = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        taken_s.append(time.perf_counter() - began)
    return min(taken_s)


def python(*arguments: object) -> str:
    """Run a module, and return what it prints."""
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def timed_command(*arguments: object) -> Timing:
    """Time a `petac` command. GNU time gives its peak memory without that of the process that starts it."""
    command = ["time", "--format=%M", sys.executable, "-m", "petac", *map(str, arguments)]
    began = time.perf_counter()
    kilobytes = subprocess.run(command, check=True, capture_output=True, text=True).stderr.split()[-1]
    return Timing(time.perf_counter() - began, peak_mb={"": int(kilobytes) / 1000})


def peak_mb(pid: int | str = "self") -> float:
    """Return a process's peak memory since the last call for that process."""
    kilobytes = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text(encoding="utf-8"))[0]
    Path(f"/proc/{pid}/clear_refs").write_text("5", encoding="utf-8")
    return int(kilobytes) / 1000


def print_heading() -> None:
    """Print the heading of the Markdown table."""
    print("| Work | Scan | Way | Precision | Seconds | Ratio | Peak memory, MB | Stages, s |\n" + "|---" * 8 + "|")


def print_row(work: str, size: str, way: str, timing: Timing, ratio: str = "") -> None:
    """Print one row of the table."""
    memory = ", ".join(f"{name} {mb:.0f}".strip() for name, mb in timing.peak_mb.items())
    stages = ", ".join(f"{name} {taken_s:.2f}" for name, taken_s in timing.stages_s.items() if name != "total")
    cells = [work, size, way, timing.precision, f"{timing.seconds:.3g}", ratio, memory, stages]
    print(f"| {' | '.join(cells)} |", flush=True)
