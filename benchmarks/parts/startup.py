"""How long a command takes before it does any work, and which heavy libraries it loads."""

import statistics
import sys

import measure
from harness import Table, as_options

REPEATS, SUBJECTS = 5, 200
HEAVY = ("pandas", "torch", "flwr", "scipy", "opacus", "sklearn", "matplotlib")


def tables(bench):
    costs = [measure.command("--help") for _ in range(1 if bench.quick else REPEATS)]
    rows = [{"Command": "`--help`", "Seconds": statistics.median(map(bench.seconds, costs))}]
    rows[0] |= {"Loads": measure.call("parts.startup:loaded", "--help").result}
    study, run = bench.synthetic(SUBJECTS), bench.fresh()
    for words in (
        ("init", study.parent, "--out", bench.fresh(".yaml")),
        ("check", study),
        ("simulate", study, "--out", run, *as_options({"training.rounds": 1})),
        ("predict", run / "model", study.parent, "--out", bench.fresh(".csv")),
    ):
        cost = measure.call("parts.startup:loaded", *words)
        rows.append({"Command": f"`{words[0]}`", "Seconds": bench.seconds(cost), "Loads": cost.result})
    yield Table(f"Start-up: whole commands on {SUBJECTS} synthetic subjects, with one round", rows)


def loaded(*words):
    from fedquilt.cli import main

    sys.argv[1:] = words
    try:
        main()
    except SystemExit as end:
        if end.code:
            raise
    return ", ".join(name for name in HEAVY if name in sys.modules) or "none"
