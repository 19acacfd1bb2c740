"""Time-activity curves of a simulated dynamic study against its CT-corrected images, and the memory for a large one.

python -m benchmarks.frames [--model NAME] [--patients N]
python -m benchmarks.frames --memory
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import petac
from petac_imaging.phantom.build import random_build
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.volume import Unit
from tests.support.scans import read_one
from tests.support.studies import SCANNERS, SCHEDULE, patient, write_study

SUV_FACTOR = 70e3 / 300e6
FRAMES = 30


def curves(model, seed, scanner, folder):
    """Return our curves and the true ones, by region and frame, and the largest movement that was reported."""
    person = patient(seed, build=random_build(np.random.default_rng(seed)) if seed else None)
    nac, truth = zip(*person.frames(SCANNERS[scanner], seed=seed), strict=True)
    method = "OSEM3D 3i16s" if scanner == "3D" else "PSF+TOF 2i12s"
    in_bq = [one.with_array(one.array / SUV_FACTOR, Unit.BQ_PER_ML) for one in nac]
    write_study(folder / "nac", in_bq, ReconstructionMethod=method)
    outcome = petac.run(folder / "nac", folder / "out", model=model, outputs="ac")
    ours = [one.array * SUV_FACTOR for one in read_one(folder / "out" / "ac").time_frames]
    found = {
        name: np.array([[one[mask].mean() for one in ours], [one.array[mask].mean() for one in truth]])
        for name, mask in person.regions().items()
    }
    return found, max(filter(None, outcome.results[0].report["time_frames"]["movement_mm"]), default=0)


def accuracy(model, patients):
    for scanner in SCANNERS:
        studies = []
        for seed in range(patients):
            with tempfile.TemporaryDirectory() as folder:
                try:
                    studies.append(curves(model, seed, scanner, Path(folder)))
                except Refusal as refusal:
                    print(f"Patient {seed} was stopped: {refusal.message}")
        if not studies:
            continue
        moved_mm = max(moved for _, moved in studies)
        print(f"\n{scanner}: {len(studies)} simulated patients who lay still; up to {moved_mm} mm of movement reported")
        print("Errors in %, unscaled. A frame counts where the region has a tenth of its peak.\n")
        print(
            "| Region | Last frame | Worst frame | Frames within 5 % | Shape | Worst, of the peak |"
            + "\n|"
            + "---|" * 6
        )
        for name in studies[0][0]:
            ours, true = np.stack([found[name] for found, _ in studies], axis=1)
            peak = true.max(axis=1, keepdims=True)
            counts, ratio = true >= 0.1 * peak, ours / true
            errors, shape = 100 * (ratio - 1), 100 * (ratio / ratio[:, -1:] - 1)
            worst, worst_shape = (max(one[counts], key=abs) for one in (errors, shape))
            print(
                f"| {name} | {errors[:, -1].min():+.0f} to {errors[:, -1].max():+.0f} | {worst:+.0f} "
                f"| {(np.abs(errors[counts]) <= 5).sum()} of {counts.sum()} | {worst_shape:+.0f} "
                f"| {100 * (np.abs(ours - true) / peak).max():.0f} |"
            )


def large_study(folder, count=FRAMES):
    """Write late frames of 256 x 256 x 100, unless the folder is there, and return it."""
    if not folder.exists():
        nac, _ = next(patient(slices=60).frames(SCANNERS["time of flight"], SCHEDULE[-1:]))
        large = resample(nac, nac.grid.centred((100, 256, 256), (3.0, 2.73, 2.73)))
        frames = (large.with_array(large.array * (1 + n / FRAMES) / SUV_FACTOR, Unit.BQ_PER_ML) for n in range(count))
        write_study(folder, frames, [(1800 + 120 * index, 120) for index in range(count)])
    return folder


def memory(model):
    """Run the command on a large study."""
    with tempfile.TemporaryDirectory() as folder:
        large_study(Path(folder) / "nac")
        began = time.perf_counter()
        command = [sys.executable, "-m", "petac", "run", f"{folder}/nac", "-o", f"{folder}/out", "--model", model]
        subprocess.run(command, check=True)
        usage, seconds = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter() - began
    print(f"{usage.ru_maxrss / 2**20:.2f} GiB, {seconds:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} core-seconds")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="default")
    parser.add_argument("--patients", type=int, default=3)
    parser.add_argument("--memory", action="store_true")
    arguments = parser.parse_args()
    if arguments.memory:
        memory(arguments.model)
    else:
        accuracy(petac.load_model(arguments.model), arguments.patients)
