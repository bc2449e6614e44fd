"""Federated CERD against pooled baselines, its own parts, and its ablations, on cohorts in the plain layout.

    python benchmarks/accuracy.py OUT COHORT... [--parts main generators incomplete]

Each study is `fedquilt init`'s, unedited. Results are kept in OUT, so the same command resumes.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

import fedquilt
from fedquilt.reports.progress import Progress
from fedquilt.server.coordinator import Coordinator
from fedquilt.shared_models.metrics import metrics, tally
from fedquilt.shared_models.saved_model import Model
from fedquilt.shared_models.study import load_study, vary
from fedquilt.simulations.engine import federate
from fedquilt.simulations.experiments.comparison import compare_trials
from fedquilt.simulations.experiments.predictions import Predicted
from fedquilt.simulations.experiments.trials import Design, plan
from fedquilt.simulations.partition import load_sites
from fedquilt.simulations.run import test_probabilities


def study_of(cohort, out):
    path = out / cohort.name / "study.yaml"
    return load_study(path) if path.exists() else fedquilt.init(cohort, path)


def views(trial, file):
    """Train once, and predict as it is, with the core alone, and with half of the modalities missing."""
    if not file.exists():
        study, sites = trial.study, load_sites(trial.study)
        model = Model(study, federate(Coordinator(study, trial.seed), sites).findings.fit)
        core = Model(study, replace(model.fit, blend=np.array([0.0, 1.0])))
        halved = load_sites(vary(study, {"simulation.drop_at_test": dict.fromkeys(study.modalities, 0.5)}))
        seen = {"whole": (model, sites), "core": (core, sites), "half": (model, halved)}
        file.write_text(json.dumps({name: test_probabilities(*view).tolist() for name, view in seen.items()}))
    return {name: np.array(values) for name, values in json.loads(file.read_text()).items()}


def all_views(study, folder):
    trials = plan(study, Design(["federated"], {}), Progress(False))
    jobs = (joblib.delayed(views)(trial, folder / f"{trial.key}.json") for trial in trials)
    return trials, joblib.Parallel(joblib.cpu_count())(jobs)


def main(study, folder):
    trials, results = all_views(study, folder)
    tables = [
        compare_trials(trials, [Predicted.of(result[view]) for result in results], "federated").table.assign(
            method=name
        )
        for name, view in (("federated", "whole"), ("core alone", "core"))
    ]
    joined = np.concatenate([r["whole"] for r in results]), np.concatenate([t.tested.labels for t in trials])
    tables[0]["joined_ece"] = metrics(tally(*joined))["ece"]
    others = fedquilt.compare(study, folder / "main", methods=["linear", "logistic", "boosting"])
    return pd.concat([*tables, others.table])


def generators(study, folder):
    rows = []
    for fill in ("generate", "static", "none"):
        trials, results = all_views(vary(study, {"model.reconstruction": fill}), folder)
        aucs = [
            metrics(tally(r["half"], t.tested.labels))["auc"] for t, r in zip(trials, results, strict=True)
        ]
        rows.append({"method": fill, "auc": np.mean(aucs)})
    return pd.DataFrame(rows)


def incomplete(study, folder):
    """No complete subject: site i withholds modality j where they agree modulo min(4, modalities)."""
    modalities = sorted(study.modalities)
    period = min(4, len(modalities))
    withhold = {site: modalities[i % period :: period] for i, site in enumerate(load_sites(study).cohorts)}
    methods = ["federated", "fedavg", "local", "logistic", "boosting"]
    settings = {"simulation.withhold": withhold}
    return fedquilt.compare(study, folder / "incomplete", methods=methods, settings=settings).table


PARTS = {part.__name__: part for part in (main, generators, incomplete)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("cohorts", type=Path, nargs="+")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    given = parser.parse_args()
    for part in given.parts:
        tables = {c.name: PARTS[part](study_of(c, given.out), given.out / c.name) for c in given.cohorts}
        joined = pd.concat(tables, names=["cohort"]).reset_index()
        for figure in joined.columns.intersection(["auc", "within_site_auc", "brier", "ece", "joined_ece"]):
            table = joined.pivot_table(figure, "method", "cohort", sort=False)
            print(f"\n{part}: {figure}\n{table.assign(mean=table.mean(axis=1)).round(4)}", flush=True)
