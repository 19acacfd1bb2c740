"""DICOM to DICOM, by the usual pipeline and by each of petac's interfaces."""

import json
import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

import petac
from benchmarks.speed.client import Client, serving
from benchmarks.speed.measuring import Timing, print_row, python, timed_command
from benchmarks.speed.scans import lesion_boxes, scan_folder
from petac_imaging.body import TISSUE_ABOVE_HU
from petac_models.correction import Correction, correct
from petac_models.model import load_model


def _program(way: str, model: str, scan: Path, out: Path, repeats: int) -> tuple[Timing, Timing]:
    """Time one way of correcting a scan: as a script, and with the libraries and the model loaded."""
    began = time.time()
    first_end, fields = json.loads(python("benchmarks.speed.program", way, model, scan, out, repeats))
    return replace(Timing(**fields), seconds=first_end - began), Timing(**fields)


def time_model(model: str, work: Path, sizes: Sequence[str], repeats: int) -> None:
    """Print the time of every way for each size of scan. `model` is `default` or a bundle's folder."""
    name, out = Path(model).name, work / "out"
    for size in sizes:
        scan = scan_folder(work, size)
        if size != "total-body":
            _print_agreement(model, size, scan)
        turns = repeats if model == "default" or size == "small" else 1
        timed, row = partial(_program, model=model, scan=scan, out=out, repeats=turns), partial(print_row, name, size)
        script, warm = timed("torch")
        row("Baseline, warm", warm)
        ways = {"Baseline with onnxruntime, warm": timed("onnxruntime")[1], "`petac.run`, warm": timed("petac")[1]}
        if ways["`petac.run`, warm"].precision != "f32":
            ways["`petac.run` in float32, warm"] = timed("petac-f32")[1]
        for way, timing in ways.items():
            row(way, timing, f"{warm.seconds / timing.seconds:.1f} x the baseline's speed")
        row("Baseline, as a script", script)
        call = "run", scan, "-o", out, "--model", model, "--device", "cpu", "--override"
        command = replace(timed_command(*call), precision=ways["`petac.run`, warm"].precision)
        command = replace(command, stages_s=json.loads((out / "report.json").read_bytes())["timings_s"])
        shutil.rmtree(out)
        row("`petac run`", command, f"{script.seconds / command.seconds:.1f} x the script's speed")
        if model != "default":
            continue  # the service adds the same to every model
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
    """Print how much longer ten times the slices take."""
    tenth, whole = (
        _program("petac", "default", scan_folder(work, size), work / "out", repeats)[1]
        for size in ("tenth", "total-body")
    )
    print_row(
        "Ten times the slices", "total-body", "`petac.run`", whole, f"{whole.seconds / tenth.seconds:.1f} x a tenth"
    )


def _print_agreement(model: str, size: str, scan: Path) -> None:
    """Compare the fast path with float32, every patch computed and the physics over the whole field of view."""
    series, began = petac.read_series(scan), time.perf_counter()

    def corrected(exact: bool) -> Correction:
        loaded = load_model(model, "cpu", exact=exact)
        return correct(loaded, series.volume(), series.facts, loaded.card.outputs, override=True)

    fast = corrected(exact=False)
    with patch("petac_imaging.physics.reprojection.HALO_MM", 10_000):
        exact = corrected(exact=True)
    assert fast.ac
    assert exact.ac
    lesions = lesion_boxes(size, series.grid)
    change = max(abs(fast.ac.part(box).max() / exact.ac.part(box).max() - 1) for box in lesions)
    text = f"SUVmax within {100 * change:.2f} % (hot spots: {len(lesions)})"
    if fast.sct and exact.sct:
        text += f", CT {np.abs(fast.sct.array - exact.sct.array)[exact.sct.array > TISSUE_ABOVE_HU].mean():.2f} HU"
    print_row(Path(model).name, size, "Fast path against exact", Timing(time.perf_counter() - began), text)
