"""Train each paper recipe for about half an hour, export and evaluate it, and print the table of docs/papers.md.

    python benchmarks/recipes.py --cohort SIMULATED --real DICOM_FOLDER -o WORK

What is finished in WORK is kept, so the same command goes on after an interruption.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from petac_models.bundles.registry import find_bundle

# Each takes about 30 minutes of one core. Simulated training exams are short slabs of 128 x 128 voxels, each from
# another scanner, so a batch is drawn from all of them: one exam's slices would mislead batch normalisation.
_MA = [
    "tiling.patch=[1,128,128]",
    "settings={width=24,levels=7}",
    "training={steps=4000,validate_every=200}",
]
CHANGES = {
    "dong2019": [
        "tiling.patch=[32,48,48]",
        "settings={width=8,growth=16,learning_rate=1e-3,steps_without_cycle=2000}",
        "training={batch=1,steps=8000,validate_every=1000}",
    ],
    "ma2024-suv": _MA,
    "ma2024-nyul": _MA,
}
COLUMNS = {
    "CT MAE, HU": "mae_hu",
    "Correction factor, %": "correction_factor_percent",
    "PET NMSE, %": "nmse_percent",
    "Lung, %": "lung_percent",
    "Ma's SSIM": "ma_ssim",
}


def petac(*arguments: object) -> None:
    """Run a petac command, with its output on standard error."""
    subprocess.run([sys.executable, "-m", "petac", *map(str, arguments)], check=True, stdout=sys.stderr)


def trained(recipe: str, cohort: Path, work: Path) -> Path:
    """Train and export a recipe unless that is done, and return its bundle's folder."""
    run, bundle = work / "runs" / recipe, work / "bundles" / recipe
    if not (bundle / "card.json").exists():
        changes = [f"--set={line}" for line in ["sampling.order='random'", *CHANGES[recipe]]]
        before = os.times()
        petac("train", recipe, "--cohort", cohort, "-o", run, *changes)
        after = os.times()
        minutes = (after.children_user + after.children_system - before.children_user - before.children_system) / 60
        petac("export", run, "-o", bundle, f"--set=card.trained_on='{minutes:.0f} processor minutes.'")
    return bundle


def row(model: Path | str, scans: Path, folder: Path) -> str:
    """Evaluate a model unless that is done, and return its row of the table."""
    if not (folder / "report.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        petac("evaluate", scans, "--model", model, "-o", folder, "--override", "--no-noise-test")
    report = json.loads((folder / "report.json").read_text(encoding="utf-8"))
    overall, card = report["overall"], find_bundle(str(model)).card
    about = [f"{overall['scans']} {'simulated' if overall['simulated'] else 'real'}"]
    about += ["PET shape only"] * report["shape_only"]
    about += [f"{overall['overridden']} outside the card"] * bool(overall["overridden"])
    basis = "shape_only_" if report["shape_only"] else ""
    figures = [overall["figures"].get(basis + name) or overall["figures"].get(name) for name in COLUMNS.values()]
    cells = [f"{figure['mean']:.3g}" if figure else "" for figure in figures]
    return f"| {' | '.join([card.name, card.trained_on, ', '.join(about), *cells])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cohort", type=Path, required=True, help="from `petac simulate`")
    parser.add_argument("--held-out", type=Path, help="a cohort whose test split is scored; by default the same one")
    parser.add_argument("--real", type=Path, help="DICOM exams with NAC, corrected PET and CT")
    parser.add_argument("-o", "--out", type=Path, required=True)
    parser.add_argument("--recipes", nargs="+", choices=["default", *CHANGES], default=["default", *CHANGES])
    given = parser.parse_args()

    rows = []
    for recipe in given.recipes:  # the default recipe's row is that of the shipped model
        model = trained(recipe, given.cohort, given.out) if recipe in CHANGES else recipe
        for name, scans in (("simulated", given.held_out or given.cohort), ("real", given.real)):
            if scans:
                rows.append(row(model, scans, given.out / "reports" / f"{recipe}-{name}"))
    print(f"| Recipe | Training | Scans | {' | '.join(COLUMNS)} |", "|---" * (3 + len(COLUMNS)) + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
