"""A step of each paper's network beside plain PyTorch and Opacus's hooks, as `steps.py` measures it."""

import measure
from harness import Table

TURNS = 6


def tables(bench):
    yield Table("A step, in CPU time on one thread", measure.call("parts.steps:rows", bench.quick).result)


def rows(quick):
    import steps

    found = steps.rows(steps.cases()[:1], 1, memory=False) if quick else steps.rows(turns=TURNS)
    return [
        {"Step": str(row.case), "FedQuilt, ms": 1000 * row.seconds, "Baseline": row.case.baseline}
        | {"Baseline, ms": 1000 * row.baseline_seconds, "Speed-up": row.ratio, "Target": row.case.target}
        | {"FedQuilt, MiB": row.megabytes, "Baseline, MiB": row.baseline_megabytes}
        for row in found
    ]
