"""A whole simulation beside stock Flower's, with the same network, sites, rounds and steps."""

import importlib.util

import measure
from harness import SUBJECTS, Skipped, Table, as_options
from isolation import namespace, quiet_environment

# FedAvg cannot fit the direct path, and stops at no best round.
CORE_ALONE = {"model.direct": False, "training.patience": 0}
LOCAL_STEPS = {"training.local_steps": 10, "training.batch_size": 32, "training.optimiser": "adam"}
SCHEDULES = {"1 of 512": (40, {}), "10 of 32": (6, LOCAL_STEPS | {"training.learning_rate": 0.003})}


def tables(bench):
    if importlib.util.find_spec("ray") is None:
        raise Skipped("it needs the ray extra.")
    if (prefix := namespace()) is None:
        raise Skipped("Ray is started only in a network namespace, and `unshare --net` cannot make one here.")
    times, others = [], []
    for steps, (rounds, schedule) in SCHEDULES.items():
        for label, study in map(bench.cohort, SUBJECTS):
            settings, run, folder = CORE_ALONE | schedule | bench.rounds(rounds), bench.fresh(), bench.fresh()
            folder.mkdir()
            ours = measure.command("simulate", study, "--out", run, "--seed", 0, *as_options(settings))
            running, auc = measure.call("rounds:simulate", study, settings, bench.fresh()).result
            plan = measure.call("rounds:prepare", study, settings, run, folder).result
            stock = measure.call(
                "stock:simulate", *plan, prefix=prefix, environment=quiet_environment(folder)
            )
            stock_auc = measure.call("rounds:stock_auc", folder).result
            case = {"Cohort": label, "Rounds": plan[1], "Steps a round": steps}
            times.append(
                case
                | {"FedQuilt, s": ours.seconds, "Flower, s": stock.seconds}
                | {"Speed-up": stock.seconds / ours.seconds}
                | {"FedQuilt once started, s": running, "Flower once started, s": stock.result}
                | {"Speed-up once started": stock.result / running}
            )
            others.append(
                case
                | {"FedQuilt, CPU s": ours.cpu_seconds, "Flower, CPU s": stock.cpu_seconds}
                | {"FedQuilt, MB": ours.megabytes, "Flower, MB": stock.megabytes}
                | {"Share of memory": ours.megabytes / stock.megabytes}
                | {"FedQuilt's AUC": auc, "Flower's AUC": stock_auc}
            )
    yield Table("Against stock Flower: elapsed time", times)
    yield Table("Against stock Flower: CPU time, memory and accuracy", others)
