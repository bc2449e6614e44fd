"""Subjects a second for heart's `auto` model, on synthetic subjects with heart's columns."""

from pathlib import Path

import measure
from harness import CLOCKS, Table, as_options

FEW, SUBJECTS = 100, (100_000, 500_000)


def tables(bench):
    label, study = bench.cohort("heart")
    run, folders = bench.fresh(), {size: bench.fresh() for size in (FEW, *map(bench.size, SUBJECTS))}
    measure.command("simulate", study, "--out", run, "--seed", 0, *as_options(bench.rounds()))
    for size, folder in folders.items():
        measure.command("synth", study, "--out", folder, "--subjects", size)
    few, model = folders.pop(FEW), run / "model"
    ways = {
        "`fedquilt predict`": lambda data, out: measure.command("predict", model, data, "--out", out),
        "By hand": lambda data, out: measure.call("by_hand:predict", data, out),
    }
    rows = []
    for size, folder in folders.items():
        found = measure.call("parts.predict:time_function", model, few, folder, bench.fresh(), bench.clock)
        rows += [
            {"Way": way, "Subjects": size, "Subjects a second": size / seconds}
            for way, seconds in found.result.items()
        ]
    for way, predict in ways.items():
        idle = predict(few, bench.fresh(".csv"))
        for size, folder in folders.items():
            cost = predict(folder, bench.fresh(".csv"))
            spent = max(bench.seconds(cost) - bench.seconds(idle), 1e-3)
            rows.append(
                {"Way": way, "Subjects": size, "Subjects a second": (size - FEW) / spent}
                | {"Start-up, s": bench.seconds(idle), "Peak, MB": cost.megabytes}
                | {"Bytes a subject": 1e6 * (cost.megabytes - idle.megabytes) / (size - FEW)}
            )
    yield Table(f"Prediction, start-up aside, with the model of {label}", rows)


def time_function(model, few, folder, out, clock):
    import pandas as pd

    import fedquilt

    def seconds(data, *files):
        start = CLOCKS[clock]()
        assert len(fedquilt.predict(model, data, *files).table)
        return CLOCKS[clock]() - start

    seconds(few, out)
    frames = {path.stem: pd.read_csv(path) for path in Path(folder).glob("*.csv")}
    return {"Function, DataFrames": seconds(frames), "Function, files": seconds(folder, out)}
