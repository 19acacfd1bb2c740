"""DICOM to DICOM, by the usual pipeline and by each of petac's interfaces."""

import json
import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import petac
from benchmarks.speed.client import Client, serving
from benchmarks.speed.measuring import Timing, print_row, python, seconds
from benchmarks.speed.scans import scan_folder
from petac_imaging.body import TISSUE_ABOVE_HU
from petac_models.correction import correct
from petac_models.model import load_model


def _program(way: str, model: str, scan: Path, out: Path, repeats: int) -> tuple[Timing, Timing]:
    """As a script, and with the libraries and the model loaded."""
    began = time.time()
    first_end, fields = json.loads(python("benchmarks.speed.program", way, model, scan, out, repeats))
    return replace(Timing(**fields), seconds=first_end - began), Timing(**fields)


def time_model(model: str, work: Path, sizes: Sequence[str], repeats: int) -> None:
    """`model` is `default` or a bundle's folder."""
    name, out = Path(model).name, work / "out"
    _print_agreement(model, scan_folder(work, "small"))
    for size in sizes:
        scan = scan_folder(work, size)
        timed, row = partial(_program, model=model, scan=scan, out=out, repeats=repeats), partial(print_row, name, size)
        script, warm = timed("torch")
        row("Baseline, warm", warm)
        ways = {"Baseline with onnxruntime, warm": timed("onnxruntime")[1], "`petac.run`, warm": timed("petac")[1]}
        if ways["`petac.run`, warm"].precision != "f32":
            ways["`petac.run` in float32, warm"] = timed("petac-f32")[1]
        for way, timing in ways.items():
            row(way, timing, f"{warm.seconds / timing.seconds:.1f} x the baseline's speed")
        if model != "default":
            continue  # the interfaces add the same to every model
        row("Baseline, as a script", script)
        command_s = seconds(partial(python, "petac", "run", scan, "-o", out, "--device", "cpu"))
        report = json.loads((out / "report.json").read_bytes())
        shutil.rmtree(out)
        command = Timing(command_s, ways["`petac.run`, warm"].precision, stages_s=report["timings_s"])
        row("`petac run`", command, f"{script.seconds / command_s:.1f} x the script's speed")
        copy = timed("copy")[1]
        row("pydicom alone: read once, write twice", copy)
        with serving(work) as gateway:
            for way in ("REST", "STOW-RS", "C-STORE"):
                client = Client(gateway, work)
                timing = min((client.round_trip(way, scan) for _ in range(repeats)), key=lambda one: one.seconds)
                ratio = f"{warm.seconds / timing.seconds:.1f} x the baseline's speed"
                ratio += f", {timing.seconds / copy.seconds:.1f} x pydicom's time"
                row(way, replace(timing, precision=command.precision), ratio)


def time_scaling(work: Path, repeats: int) -> None:
    tenth, whole = (
        _program("petac", "default", scan_folder(work, size), work / "out", repeats)[1]
        for size in ("tenth", "total-body")
    )
    print_row(
        "Ten times the slices", "total-body", "`petac.run`", whole, f"{whole.seconds / tenth.seconds:.1f} x a tenth"
    )


def _print_agreement(model: str, scan: Path) -> None:
    """The fast path against float32 with every patch computed. The chest's hottest voxel is the tumour."""
    series, began = petac.read_series(scan), time.perf_counter()
    models = (load_model(model, "cpu", exact=exact) for exact in (False, True))
    fast, exact = (correct(one, series.volume(), series.facts, one.card.outputs, override=True) for one in models)
    assert fast.ac
    assert exact.ac
    chest = slice(int(0.58 * series.grid.shape[0]), None)
    text = f"SUVmax {100 * (fast.ac.array[chest].max() / exact.ac.array[chest].max() - 1):+.2f} %"
    if fast.sct and exact.sct:
        text += f", CT {np.abs(fast.sct.array - exact.sct.array)[exact.sct.array > TISSUE_ABOVE_HU].mean():.2f} HU"
    print_row(Path(model).name, "small", "Fast path against exact", Timing(time.perf_counter() - began), text)
