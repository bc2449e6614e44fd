"""Each command and its function, on a small and a large synthetic cohort, beside a script by hand."""

import time
import warnings
from pathlib import Path

import measure
from harness import Table, as_options

SUBJECTS, WARM_UP_SUBJECTS, ROUNDS = (1_000, 50_000), 200, 10
BY_HAND = {"init": "describe", "check": "describe", "predict": "predict", "evaluate": "evaluate"}


def calls(study, out, subjects, rounds):
    """By name, in an order that can run: the arguments, and the options of both command and function."""
    data, model, once = study.parent, out / "run/model", {"folds": 1, "seeds": 1, "settings": rounds}
    return {
        "init": ([data], {"out": out / "study.yaml"}),
        "synth": ([study], {"out": out / "data", "subjects": subjects}),
        "check": ([study], {}),
        "simulate": ([study], {"out": out / "run", "seed": 0, "settings": rounds}),
        "predict": ([model, data], {"out": out / "predictions.csv"}),
        "evaluate": ([model, data], {"out": out / "evaluation"}),
        "explain": ([model, data], {"subject": "synthetic-00001", "out": out / "page.html"}),
        "report": ([out / "run"], {}),
        "compare": ([study], {"out": out / "compare", "methods": ["federated", "logistic"], **once}),
        "sweep": ([study], {"out": out / "sweep", "epsilon": [1, float("inf")], **once}),
        "audit": ([study], {"out": out / "audit", "settings": rounds | {"privacy.epsilon": 3}}),
    }


def as_words(options):
    words = as_options(options.get("settings", {}))
    for name, value in options.items():
        if name != "settings":
            words += [f"--{name}", ",".join(map(str, value)) if isinstance(value, list) else value]
    return words


def tables(bench):
    sizes, rounds = SUBJECTS[: 1 if bench.quick else None], bench.rounds(ROUNDS)
    studies = [(bench.synthetic(size), bench.fresh(), size) for size in (WARM_UP_SUBJECTS, *sizes)]
    functions = measure.call("parts.commands:time_functions", studies, rounds).result
    for (study, _, size), seconds in zip(studies[1:], functions[1:], strict=True):
        rows = []
        for name, (arguments, options) in calls(study, bench.fresh(), size, rounds).items():
            cost = measure.command(name, *arguments, *as_words(options))
            row = {"Command": f"`{name}`", "Function, s": seconds[name], "Command, s": bench.seconds(cost)}
            rows.append(row | {"Peak, MB": cost.megabytes})
            if name in BY_HAND:
                cost = measure.call(f"by_hand:{BY_HAND[name]}", study.parent, bench.fresh(".csv"))
                rows[-1] |= {"By hand, s": bench.seconds(cost), "By hand, MB": cost.megabytes}
        yield Table(f"Commands on {size:,} synthetic subjects", rows)


def time_functions(studies, rounds):
    """Each function's elapsed seconds on each study. The first study pays for the imports."""
    import fedquilt

    warnings.simplefilter("ignore")
    found = []
    for study, out, size in studies:
        found.append({})
        for name, (arguments, options) in calls(Path(study), Path(out), size, rounds).items():
            start = time.perf_counter()
            getattr(fedquilt, name)(*arguments, **options)
            found[-1][name] = time.perf_counter() - start
    return found
