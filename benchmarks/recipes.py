"""Print the tables of docs/papers.md: the shipped model and the bundles in models/papers, on the same exams.

python -m benchmarks.recipes --cohort SIMULATED --real DICOM_FOLDER
"""

import argparse
import sys
from functools import partial
from pathlib import Path

from petac_models.model import load_model
from petac_training.preparation.exams import cohort_sources
from petac_validation.evaluation import EvaluationOptions, evaluate
from petac_validation.exams.contours import LesionTable
from petac_validation.exams.finding import find_sources
from petac_validation.report.comparison import compare
from petac_validation.report.rendering import render_comparison

PAPERS = Path(__file__).parents[1] / "models" / "papers"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cohort", type=Path, help="from `petac simulate`; its test split is scored")
    parser.add_argument("--count", type=int, help="of that split's first exams; by default all")
    parser.add_argument("--real", type=Path, help="DICOM exams with NAC, corrected PET and CT")
    parser.add_argument("--bundles", type=Path, default=PAPERS, help="a folder of bundles")
    given = parser.parse_args(arguments)
    if not (given.cohort or given.real):
        parser.error("Give --cohort, --real or both.")

    echo = partial(print, file=sys.stderr)
    bundles = [card.parent for card in sorted(given.bundles.glob("*/card.json"))]
    models = [load_model(name) for name in ("default", *bundles)]
    exams = [cohort_sources(given.cohort, "test")[: given.count]] if given.cohort else []
    exams += [find_sources([given.real], LesionTable(None), echo)] if given.real else []
    # Ma's recipes are for PSMA scans in SUV, so most exams lie outside their cards.
    options = EvaluationOptions(override=True, noise_test=False)
    for sources in exams:
        print(render_comparison(compare(evaluate(models, sources, echo, options))))


if __name__ == "__main__":
    main()
