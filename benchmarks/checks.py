"""How often a model's checks stop good scans, bad inputs and wrong maps: the table of docs/checks.md.

python -m benchmarks.checks COHORT [--split validation] [--values]
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from benchmarks.wrong_results import WRONG_INPUTS, WRONG_MAPS, checks_of, spoilt
from petac_models.correction import check_scan
from petac_models.model import load_model
from petac_training.cohort import read_cohort


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("--model", default="default")
    parser.add_argument("--split", default="test", help="choose limits on validation; report on test")
    parser.add_argument("--count", type=int, help="only the first exams")
    parser.add_argument("--values", action="store_true", help="also print the range of each check's values")
    given = parser.parse_args()

    model, found = load_model(given.model), defaultdict(list)
    card = model.card
    for exam in read_cohort(given.cohort, given.split)[: given.count]:
        nac = exam.volume("nac")
        prediction = model.predict(nac, exam.facts)
        found["good scan"].append(check_scan(card, nac) + checks_of(card, prediction, exam.facts))
        inputs = {"corrected PET": exam.volume("ac")} | {case: spoil(nac) for case, spoil in WRONG_INPUTS.items()}
        for case, volume in inputs.items():
            checks = check_scan(card, volume)
            if all(check.passed for check in checks):
                checks += checks_of(card, model.predict(volume, exam.facts), exam.facts)
            found[case].append(checks)
        for fault in WRONG_MAPS:
            if wrong := spoilt(prediction, fault):
                found[fault].append(checks_of(card, wrong, exam.facts))

    print("| Case | Stopped | First by |\n|---|---|---|")
    for case, scans in found.items():
        first = Counter(next((check.name for check in checks if not check.passed), None) for checks in scans)
        by = ", ".join(f"`{name}` {count}" for name, count in first.most_common() if name)
        print(f"| {case} | {len(scans) - first[None]} of {len(scans)} | {by} |")
    for name in card.checks if given.values else ():
        print(f"\n{name}: least, 10th, 50th and 90th percentile, most")
        for case, scans in found.items():
            if values := [check.value for checks in scans for check in checks if check.name == name]:
                print(f"  {case:24}", np.percentile(values, [0, 10, 50, 90, 100]).round(3), len(values))


if __name__ == "__main__":
    main()
