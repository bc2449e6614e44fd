"""Whether evidence is faithful, and whether withholding is neutral, on cohorts in the plain layout.

    python benchmarks/faithfulness.py COHORT... [--out DIR] [--folds N] [--set KEY=VALUE]...

Each study is `fedquilt init`'s. Every figure is on test subjects, joined over the first N of five folds.
With --out the runs are kept, so the same command resumes.
"""

import argparse
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

import fedquilt
from accuracy import study_of
from fedquilt.client.data.cohort import TEST
from fedquilt.client.prediction import Predictor
from fedquilt.shared_models.metrics import metrics, softmax, tally
from fedquilt.shared_models.study import parse_setting, vary
from fedquilt.simulations.partition import load_sites

FOLDS = 5


def without(cohort, modality, withheld=False):
    """The cohort, had nobody been measured for a modality or, with `withheld`, had all refused it."""
    column = np.arange(cohort.present.shape[1]) == modality
    roster = replace(cohort.roster, withheld=cohort.roster.withheld | (column & withheld))
    return replace(cohort, roster=roster, present=cohort.present & ~column)


def removals(model, cohort):
    """A row per subject and measured modality: its evidence for the last class, and what removing it costs.

    A subject's only modality is left out, since the network is not asked about a subject with none.
    """
    predictor, tables = Predictor(model), []
    whole = predictor.predict(cohort)
    for index, name in enumerate(model.study.modalities):
        change = whole.logits - predictor.predict(without(cohort, index)).logits
        table = {"modality": name, "evidence": whole.contributions[:, index, -1], "change": change[:, -1]}
        tables.append(pd.DataFrame(table)[whole.measured[:, index] & (whole.measured.sum(1) > 1)])
    return pd.concat(tables)


def faithfulness(rows):
    """Spearman's correlation and the evidence's deviation, for each modality and for all rows together."""
    groups = {**dict(iter(rows.groupby("modality", sort=False))), "overall": rows}
    figures = {
        name: (len(group), spearmanr(group["evidence"], group["change"])[0], group["evidence"].std())
        for name, group in groups.items()
    }
    return pd.DataFrame.from_dict(figures, orient="index", columns=["rows", "spearman", "deviation"])


def neutrality(tested):
    """For pairs of a model and a cohort: what losing each modality does, as not measured and as withheld.

    `shift` is in the last class's mean probability when all lose it, and `auc` is when every other one does.
    """

    def probabilities(view):
        return softmax(np.concatenate([Predictor(m).predict(view(cohort)).logits for m, cohort in tested]))

    whole, rows = probabilities(lambda cohort: cohort), {}
    labels = np.concatenate([cohort.roster.labels for _, cohort in tested])
    halved = np.arange(len(labels))[:, None] % 2 == 0
    for index, name in enumerate(tested[0][0].study.modalities):
        for way in "not measured", "withheld":
            lost = probabilities(lambda cohort, at=index, way=way: without(cohort, at, way == "withheld"))
            rows[name, way] = {
                "shift": (lost - whole)[:, -1].mean(),
                "auc": metrics(tally(np.where(halved, lost, whole), labels))["auc"],
                "log loss": -np.log(lost[np.arange(len(labels)), labels]).mean(),
            }
    table = pd.DataFrame(rows).T.unstack(sort=False)
    return pd.concat([table, table.abs().mean().to_frame("mean size").T])


def tested_folds(cohort, out, folds, settings):
    """Each fold's model, with each site's test subjects."""
    for fold in range(folds):
        study = vary(study_of(cohort, out), settings | {"split": {"folds": FOLDS, "fold": fold}})
        folder = out / cohort.name / f"fold-{fold}"
        model = fedquilt.simulate(study, folder, seed=0, resume=folder.exists()).model
        for site in load_sites(study).cohorts.values():
            yield model, site.take(site.roster.splits == TEST)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohorts", type=Path, nargs="+")
    parser.add_argument("--out", type=Path)
    parser.add_argument("--folds", type=int, choices=range(1, FOLDS + 1), default=FOLDS)
    parser.add_argument("--set", action="append", default=[], type=parse_setting)
    given = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    with tempfile.TemporaryDirectory() as scratch:
        for cohort in given.cohorts:
            tested = list(tested_folds(cohort, given.out or Path(scratch), given.folds, dict(given.set)))
            for table in faithfulness(pd.concat(removals(*pair) for pair in tested)), neutrality(tested):
                print(f"\n{cohort.name}\n{table.round(4).to_string()}", flush=True)
