"""The fault run: `python -m benchmarks.faults`, from the repository's root. Exits with 1 on any breach."""

import shutil
import sys
import tempfile
from argparse import ArgumentParser
from pathlib import Path

from benchmarks.faults.run import fault_run

parser = ArgumentParser(description=__doc__)
parser.add_argument("--jobs", type=int, default=200)
parser.add_argument("--workers", type=int, default=2, help="on Redis and PostgreSQL; 0 for the embedded queue")
parser.add_argument("--rounds", type=int, default=4, help="how often each kind of fault strikes")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

folder = Path(tempfile.mkdtemp(prefix="petac-faults-"))
print(f"Logs, kept if the run fails: {folder}", flush=True)
outcome = fault_run(folder, **vars(options))
print(f"{options.jobs} scans, {outcome.faults.total()} faults: {dict(outcome.faults)}")
print(f"Jobs run again: {outcome.jobs_run_again}. Deliveries repeated: {outcome.deliveries_repeated}.")
print(f"Superseded series in the archives, each named by its job: {outcome.superseded_series}.")
print(
    f"Looks at results meanwhile: {outcome.looks_at_results}. Lost, doubled, mixed or partial: {len(outcome.breaches)}."
)
if outcome.breaches:
    sys.exit("\n".join(outcome.breaches))
shutil.rmtree(folder)
