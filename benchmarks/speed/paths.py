"""The paths beside the usual one, each over `petac.run` from DICOM to DICOM, warm and in turns within one process."""

import shutil
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import psutil

import petac
from benchmarks.frames import FRAMES, large_study
from benchmarks.speed.measuring import Timing, print_row, python
from benchmarks.speed.scans import scan_folder
from petac_imaging.drafts import draft_of
from petac_imaging.nifti import write_nifti
from tests.support.repackaging import transcode

USUAL = "DICOM to DICOM"
BATCH = 3


def time_paths(work: Path, sizes: Sequence[str], repeats: int) -> None:
    """Print each path's time, by the clock and by the processor, over that of the usual one."""
    model, out = petac.load_model("default", "cpu"), work / "out"
    run = partial(petac.run, output=out, model=model, override=True)
    for size in sizes:
        scan, volume = scan_folder(work, size), petac.read_series(scan_folder(work, size)).volume()
        if not (compressed := scan.with_name("jpeg-2000")).exists():
            with draft_of(compressed) as draft:
                transcode(shutil.copytree(scan, draft), "jpeg 2000")
        write_nifti(volume, nifti := scan.with_name("nac.nii.gz"))
        ways: dict[str, Callable[[], object]] = {
            USUAL: partial(run, scan),
            "`--format nifti`": partial(run, scan, format="nifti"),
            "`--output sct,mu`": partial(run, scan, outputs="sct,mu"),
            "`--output sct,suv`": partial(run, scan, outputs="sct,suv"),
            "JPEG 2000 input": partial(run, compressed),
            "NIfTI to NIfTI": partial(run, nifti),
            "`petac.correct` of a volume": partial(petac.correct, volume, model=model, override=True),
        }
        turns = [{way: _seconds(call, out) for way, call in ways.items()} for _ in range(repeats + 1)]
        best = {way: [min(turn[way][clock] for turn in turns) for clock in (0, 1)] for way in ways}
        scans = [scan_folder(work, size, f"batch-{number}") for number in range(BATCH)]
        batch = partial(run, scans)
        best["One scan of a batch"] = [seconds / BATCH for seconds in _seconds(batch, None)]
        best["The same, resumed"] = [seconds / BATCH for seconds in _seconds(batch, out)]
        for way, (wall_s, cpu_s) in best.items():
            ratio = f"{wall_s / best[USUAL][0]:.2f} x DICOM's time, {cpu_s / best[USUAL][1]:.2f} x its CPU time"
            print_row("Other paths", size, way, Timing(wall_s, model.precision), ratio)


def time_frames(work: Path) -> None:
    """Print the time of the command and of the warm function on a dynamic study, over that on one of its frames."""
    model, out = petac.load_model("default", "cpu"), work / "out"
    studies = [large_study(work / f"frames-{count}", count) for count in (1, 1, FRAMES)]  # the first warms up
    for way, run in {
        "`petac run`": partial(python, "petac", "run", "-o", out),
        "`petac.run`, warm": partial(petac.run, output=out, model=model),
    }.items():
        _, one_s, all_s = (_seconds(partial(run, study), out)[0] for study in studies)
        ratio = f"{all_s / one_s:.1f} x one frame"
        print_row("Other paths", f"{FRAMES} frames", way, Timing(all_s, model.precision), ratio)


def _seconds(call: Callable[[], object], output: Path | None) -> tuple[float, float]:
    """Return a call's time by the clock and by the processor, and then remove its output."""
    began, used = time.perf_counter(), _cpu_seconds()
    call()
    taken = time.perf_counter() - began, _cpu_seconds() - used
    if output:
        shutil.rmtree(output, ignore_errors=True)
    return taken


def _cpu_seconds() -> float:
    """Return the time of this process and of its codecs' processes, living or ended."""
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (own, *own.children()))
