"""Federation's own cost: a simulation's time over that of pooled training. `pooled.py` defines both."""

import itertools
import os

import measure
from harness import SUBJECTS, Table

PAPER_ROUNDS = 2  # of 50 steps at each site; every round costs the same


def tables(bench):
    cases = [(name, "auto", bench.rounds()) for name in SUBJECTS]
    few_steps = {"training.local_steps": 2} if bench.quick else {}
    cases.append(("heart", "paper", bench.rounds(PAPER_ROUNDS) | few_steps))
    # A process's CPU time would leave out its workers'.
    ways = {"one": os.environ | {"OMP_NUM_THREADS": "1"}} | ({} if bench.clock == "cpu" else {"all": None})
    whole, core = [], []
    for (cores, environment), (name, preset, settings) in itertools.product(ways.items(), cases):
        label, study = bench.cohort(name)
        given = study, settings | {"model.preset": preset}, bench.fresh(), bench.clock
        found = measure.call("pooled:compare", *given, environment=environment).result
        case = {"Cores": cores, "Cohort": label, "Preset": preset}
        aucs = " / ".join(f"{run['auc']:.3f}" for run in found.values())
        whole.append(case | _ratios(found, "seconds") | {"Test AUCs": aucs})
        steps = {"Steps": found["same"]["steps"], "Joined steps": found["joined"]["steps"]}
        core.append(case | _ratios(found, "core") | steps)
    yield Table("Federation's own cost: the whole run", whole)
    yield Table("Federation's own cost: training the core alone", core)


def _ratios(found, key):
    ours, same, joined = (found[run][key] for run in ("simulation", "same", "joined"))
    return {
        "Simulation, s": ours,
        "Pooled, same steps, s": same,
        "Ratio": ours / same,
        "Pooled, joined batches, s": joined,
        "Strict ratio": ours / joined,
    }
