"""IMDR on a cohort of fundus photographs and OCT scans, and on tables beside CERD.

    python benchmarks/eyes.py OUT EYES [--tables COHORT...] [--parts sites ablations noise tables]

There are four sites, one without OCT and one without fundus, and five folds by patient. Each model is trained
once, and scored on all test subjects with each view of them. Results are kept in OUT.
"""

import argparse
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

import fedquilt
from accuracy import study_of
from fedquilt.reports.progress import Progress
from fedquilt.server.coordinator import Coordinator
from fedquilt.shared_models.metrics import metrics, tally
from fedquilt.shared_models.saved_model import Model
from fedquilt.shared_models.study import vary
from fedquilt.simulations.engine import federate
from fedquilt.simulations.experiments.trials import Design, plan
from fedquilt.simulations.partition import load_sites
from fedquilt.simulations.run import test_probabilities

SITES = {"model.name": "imdr", "simulation.withhold": {"site_1": ["oct"], "site_2": ["fundus"]}}
VIEWS = {
    "both": {},
    "fundus alone": {"simulation.drop_at_test": {"oct": 1}},
    "OCT alone": {"simulation.drop_at_test": {"fundus": 1}},
}
LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5)
NOISED = {"0": {}} | {f"{a}": {"simulation.noise_at_test": {"fundus": a, "oct": a}} for a in LEVELS}
TRAINING_NOISE = {f"modalities.{name}.training_noise": 0.3 for name in ("fundus", "oct")}

# The direct path would hide what the networks' own parts do, so it is off in these.
ALONE = {"model.direct": False}
NETWORKS = {
    "IMDR": ALONE,
    "concatenation": ALONE | {"model.name": "mlp"},
    "CERD": ALONE | {"model.name": "cerd"},
}
ABLATIONS = {
    "I plain features": ALONE
    | {"model.distributions": False, "model.proxies": 0, "model.disentangle": False},
    "II distributions": ALONE | {"model.proxies": 0, "model.disentangle": False},
    "III with disentangling": ALONE | {"model.proxies": 0},
    "IV with proxies": ALONE | {"model.disentangle": False},
}


def score(trial, views, file):
    if not file.exists():
        fit = federate(Coordinator(trial.study, trial.seed), load_sites(trial.study)).findings.fit
        aucs = {}
        for name, settings in views.items():
            sites = load_sites(vary(trial.study, {"simulation.withhold": None} | settings))
            predicted = test_probabilities(Model(trial.study, fit), sites)
            aucs[name] = metrics(tally(predicted, trial.tested.labels))["auc"]
        pd.Series(aucs).to_json(file)
    return pd.read_json(file, typ="series", convert_axes=False)


def table(study, folder, variants, views):
    rows = {}
    for name, settings in variants.items():
        trials = plan(vary(study, SITES | settings), Design(["federated"], {}), Progress(False))
        jobs = (joblib.delayed(score)(t, views, folder / f"{t.key}-{len(views)}.json") for t in trials)
        rows[name] = np.mean(joblib.Parallel(joblib.cpu_count())(jobs), axis=0)
    return pd.DataFrame(rows, index=list(views)).T.round(4)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("eyes", type=Path)
    parser.add_argument("--tables", type=Path, nargs="*", default=[])
    parser.add_argument("--parts", nargs="+", default=["sites", "ablations", "noise", "tables"])
    given = parser.parse_args()
    eyes, kept = study_of(given.eyes, given.out), given.out / given.eyes.name
    if "sites" in given.parts:
        print(table(eyes, kept, {"IMDR, default": {}}, VIEWS), flush=True)
        by_site = fedquilt.compare(eyes, kept / "sites", methods=["federated", "local"], settings=SITES).sites
        print(by_site.pivot_table("auc", "method", "site").round(4), flush=True)
    if "ablations" in given.parts:
        print(table(eyes, kept, ABLATIONS | NETWORKS, VIEWS), flush=True)
    if "noise" in given.parts:
        noised = {name: settings | TRAINING_NOISE for name, settings in NETWORKS.items()}
        print(table(eyes, kept, {"IMDR, default": {}} | noised, NOISED), flush=True)
    for cohort in given.tables if "tables" in given.parts else ():
        study, out = study_of(cohort, given.out), given.out / cohort.name / "imdr"
        found = fedquilt.compare(study, out, methods=["federated"], settings={"model.name": "imdr"})
        print(cohort.name, found.table["auc"].round(4).item(), flush=True)
