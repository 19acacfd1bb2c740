"""The shipped model through each interface, beside the usual pipeline: the table of docs/performance.md."""

import argparse
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed.interfaces import Way, ways
from petac_imaging.dicom.writing.phantom import write_phantom_series
from petac_imaging.phantom.scan import DEMO_SUV_FACTOR, demo_scan
from petac_imaging.resample import resample
from tests.support.gateway import Gateway
from tests.support.processes import free_port

# shape, and voxel size in mm
SCANS = {
    "small": ((135, 128, 128), (3.27, 4.69, 4.69)),
    "usual": ((400, 256, 256), (2.79, 2.73, 2.73)),
    "total-body": ((1000, 440, 440), (1.65, 1.65, 1.65)),
}


def write_scan(size: str, folder: Path) -> Path:
    shape, spacing_mm = SCANS[size]
    nac = demo_scan(slices=round(shape[0] * spacing_mm[0] / 5)).nac
    write_phantom_series(resample(nac, nac.grid.centred(shape, spacing_mm)), folder, suv_factor=DEMO_SUV_FACTOR)
    return folder


def seconds(way: Way, scan: Path, out: Path) -> float:
    began = time.perf_counter()
    way(scan, out)
    taken_s = time.perf_counter() - began
    shutil.rmtree(out)
    return taken_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SCANS, default=list(SCANS))
    parser.add_argument("--repeats", type=int, default=2, help="the shortest time counts")
    given = parser.parse_args()
    dicom = {"port": free_port(), "callers": {"SCANNER": "127.0.0.1"}}
    with TemporaryDirectory() as scratch, Gateway(Path(scratch), model="default", dicom=dicom) as gateway:
        rows, cells = ways(gateway.wait_ready()), {}
        for size in given.sizes:
            scan, baseline_s = write_scan(size, Path(scratch, size)), 0.0
            for name, way in rows.items():
                taken_s = min(seconds(way, scan, Path(scratch, "out")) for _ in range(given.repeats))
                baseline_s = taken_s if name.startswith("Baseline") else baseline_s
                cells[name, size] = f"{taken_s:.1f} s ({baseline_s / taken_s:.1f}x)"
    print(f"| | {' | '.join(given.sizes)} |\n|{'---|' * (1 + len(given.sizes))}")
    for name in rows:
        print(f"| {name} | {' | '.join(cells[name, size] for size in given.sizes)} |")


if __name__ == "__main__":
    main()
