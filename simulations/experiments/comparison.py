"""An experiment's predictions as tables of metrics."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedquilt.client.data.writing import write_table
from fedquilt.shared_models.metrics import Metrics, metrics, tally
from fedquilt.simulations.experiments.trials import Trial

FIGURES = ["auc", "accuracy", "macro_f1"]


@dataclass(frozen=True)
class Comparison:
    table: pd.DataFrame  # a row per variant and method: means over folds and seeds
    sites: pd.DataFrame  # the same per site, from each seed's out-of-fold predictions joined
    runs: pd.DataFrame  # a row per trial

    def save(self, folder: Path) -> None:
        write_table(self.table, folder / "comparison.csv")
        write_table(self.sites, folder / "sites.csv")
        write_table(self.runs, folder / "runs.csv")


def compare_trials(trials: Sequence[Trial], probabilities: Sequence[np.ndarray]) -> Comparison:
    keys = [*trials[0].varied, "method"]
    runs = figures_table(
        {**trial.varied, "method": trial.method, "seed": trial.seed, "fold": trial.fold}
        | figures(predicted, trial.tested.labels)
        for trial, predicted in zip(trials, probabilities, strict=True)
    )
    by_seed = figures_table(_joined_by_site(trials, probabilities))
    sites = by_seed.groupby([*keys, "site"], sort=False)[["subjects", *FIGURES]].mean()
    grouped = runs.groupby(keys, sort=False)
    table = grouped[FIGURES].mean()
    table.insert(1, "auc_sd", grouped["auc"].std())
    table.insert(2, "within_site_auc", sites.groupby(keys, sort=False)["auc"].mean())
    if any(trial.study.privacy for trial in trials) and "epsilon" not in keys:
        budgets = {(*t.varied.values(), t.method): t.study.privacy.epsilon for t in trials if t.study.privacy}
        table["epsilon"] = [budgets.get(key if len(keys) > 1 else (key,), math.inf) for key in table.index]
    return Comparison(table.reset_index(), sites.astype({"subjects": int}).reset_index(), runs)


def figures(probabilities: np.ndarray, labels: np.ndarray) -> Metrics:
    """Of the subjects that a method predicts for."""
    predicted = ~np.isnan(probabilities).any(1)
    return metrics(tally(probabilities[predicted], labels[predicted]))


def figures_table(rows: Iterator[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(rows).astype(dict.fromkeys(FIGURES, float))


def _joined_by_site(trials: Sequence[Trial], probabilities: Sequence[np.ndarray]) -> Iterator[dict[str, Any]]:
    groups: dict[tuple[Any, ...], list[int]] = {}
    for index, trial in enumerate(trials):
        groups.setdefault((*trial.varied.values(), trial.method, trial.seed), []).append(index)
    for members in groups.values():
        first = trials[members[0]]
        predicted = np.concatenate([probabilities[index] for index in members])
        sites = np.concatenate([trials[index].tested.sites for index in members])
        ids = np.concatenate([trials[index].tested.ids for index in members])
        labels = np.concatenate([trials[index].tested.labels for index in members])
        for site in sorted(set(sites)):
            # A site that only tests is tested in every fold.
            here = sites == site
            found = figures(predicted[here], labels[here]) | {"subjects": len(set(ids[here]))}
            yield {**first.varied, "method": first.method, "site": site, **found}
