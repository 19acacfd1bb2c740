"""One simulated site with a hidden scale: calibrate the shipped model there, then adapt it on twenty of the exams.

These are the figures of docs/validate.md and docs/training.md.
"""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from petac_imaging.dicom.writing.phantom import write_phantom_series
from petac_imaging.phantom.build import random_build
from petac_imaging.phantom.scan import DEMO_SUV_FACTOR, demo_scan
from petac_imaging.volume import Unit

HIDDEN_SCALE = 317
EXAMS, STEPS = 30, 300
FIGURES = ("mae_hu", "shape_only_nmse_percent", "shape_only_lung_percent")


def petac(*arguments: object) -> None:
    """Run a petac command, with its output on standard error."""
    subprocess.run([sys.executable, "-m", "petac", *map(str, arguments)], check=True, stdout=sys.stderr)


def write_exam(number: int, folder: Path) -> Path:
    """Write one procedural person as DICOM, with the NAC on the hidden scale."""
    scan = demo_scan(100 + number, 48, random_build(np.random.default_rng(number)))
    nac = scan.nac.with_array(scan.nac.array / HIDDEN_SCALE, Unit.PROPORTIONAL)
    for kind, volume in (("nac", nac), ("ac", scan.ac), ("ct", scan.ct)):
        write_phantom_series(volume, folder / kind, kind, exam=str(number), suv_factor=DEMO_SUV_FACTOR)
    return folder


def main(work: Path) -> None:
    exams = [write_exam(number, work / "site" / str(number)) for number in range(EXAMS)]
    print(f"The hidden scale is {HIDDEN_SCALE}.", flush=True)
    petac("calibrate", *exams[:10], "--accept", "--data-dir", work / "data")
    cohort, adapted = work / "cohort", work / "adapted"
    petac("prepare", work / "site", "-o", cohort, "--split", "67,0,33")
    petac("train", "default", "--from", "default", "--cohort", cohort, "-o", work / "run", "--steps", STEPS)
    petac("export", work / "run", "-o", adapted)
    petac("evaluate", cohort, "--model", "default", "--model", adapted, "-o", work / "report", "--no-noise-test")
    for name, folder in (("before", "model-1"), ("after", "model-2")):
        overall = json.loads((work / "report" / folder / "report.json").read_bytes())["overall"]
        print(name, {figure: overall["figures"][figure] for figure in FIGURES}, overall["shape_only_hot_spots"])


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
