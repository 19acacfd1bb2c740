"""Time petac beside the usual pipeline, Orthanc and pydicom, and print the table behind docs/performance.md."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed.measuring import print_heading
from benchmarks.speed.paths import time_frames, time_paths
from benchmarks.speed.pipelines import time_model, time_scaling
from benchmarks.speed.scans import SCANS
from benchmarks.speed.service import time_service
from benchmarks.speed.training import PAPERS, paper_bundle, time_training

PARTS = ("default", "paths", *PAPERS, "scaling", "service", "training")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sizes", nargs="+", choices=SCANS, default=list(SCANS))
    parser.add_argument("--repeats", type=int, default=2, help="of all but the longest runs; the shortest time counts")
    parser.add_argument("--ct", type=Path, default=Path("../shared/data/ct"), help="as for `petac simulate`")
    parser.add_argument("--work", type=Path, help="keeps the scans and the papers' bundles for the next run")
    given = parser.parse_args()
    with TemporaryDirectory() as scratch:
        work = (given.work or Path(scratch)).resolve()
        work.mkdir(parents=True, exist_ok=True)
        print_heading()
        for part in given.parts:
            if part == "default":
                time_model(part, work, given.sizes, given.repeats)
            elif part == "paths":
                time_paths(work, [size for size in given.sizes if size != "total-body"], given.repeats)
                time_frames(work)
            elif part in PAPERS:
                time_model(str(paper_bundle(part, given.ct, work)), work, given.sizes, given.repeats)
            elif part == "scaling":
                time_scaling(work, given.repeats)
            elif part == "service":
                time_service(work)
            else:
                time_training(given.ct, work)


if __name__ == "__main__":
    main()
