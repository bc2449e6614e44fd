"""Accuracy under privacy, from `fedquilt init`'s unedited study: one run on each of five folds.

    python benchmarks/budgets.py OUT COHORT... [--epsilon 1 3 8]

The noise is fresh in every run, so the figures repeat only within their intervals.
"""

import argparse
from pathlib import Path

import fedquilt
from accuracy import study_of

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("cohorts", type=Path, nargs="+")
    parser.add_argument("--epsilon", type=float, nargs="+", default=[1, 3, 8])
    given = parser.parse_args()
    for cohort in given.cohorts:
        study, out = study_of(cohort, given.out), given.out / cohort.name / "budgets"
        sweep = fedquilt.sweep(study, out, epsilon=given.epsilon, folds=5, seeds=1, resume=True)
        print(f"\n{cohort.name}\n{sweep.overall.round(4).to_string(index=False)}", flush=True)
