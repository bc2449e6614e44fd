"""An experiment over privacy budgets, as a tidy table and a plot."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from scipy import stats

from fedquilt.reports.budget_curves import OVERALL, TITLE, BudgetCurves
from fedquilt.reports.budget_plot import budget_plot
from fedquilt.reports.tables import sweep_tables, write_tables
from fedquilt.shared_models.csv_files import write_table
from fedquilt.shared_models.storage import write_whole
from fedquilt.simulations.experiments.comparison import figures_table
from fedquilt.simulations.experiments.predictions import Predicted
from fedquilt.simulations.experiments.trials import Trial


@dataclass(frozen=True)
class Sweep:
    runs: pd.DataFrame  # tidy: a row per run and site, and one for all sites
    summary: pd.DataFrame  # the mean AUC and its 95% interval, per variant, method, budget and site

    @property
    def overall(self) -> pd.DataFrame:
        return self.summary[self.summary["site"] == OVERALL].drop(columns="site")

    def save(self, folder: Path, title: str) -> None:
        write_table(self.runs, folder / "sweep.csv")
        write_table(self.summary, folder / "summary.csv")
        write_tables(sweep_tables(self.overall), folder / "tables")
        write_whole(folder / "sweep.png", budget_plot(BudgetCurves(self.summary, f"{title}: {TITLE}")))


def sweep_trials(trials: Sequence[Trial], predictions: Sequence[Predicted]) -> Sweep:
    runs = figures_table(row for pair in zip(trials, predictions, strict=True) for row in _rows(*pair))
    runs["epsilon"] = runs["epsilon"].astype(float)
    keys = [key for key in trials[0].varied if key != "epsilon"] + ["method", "epsilon", "site"]
    aucs = runs.groupby(keys, sort=False)["auc"]
    mean, margin = aucs.mean(), aucs.sem() * stats.t.ppf(0.975, aucs.count() - 1)
    summary = {
        "runs": aucs.count(),
        "auc": mean,
        "low": (mean - margin).clip(0),
        "high": (mean + margin).clip(upper=1),
    }
    return Sweep(runs, pd.DataFrame(summary).reset_index())


def _rows(trial: Trial, predicted: Predicted) -> Iterator[dict[str, Any]]:
    sites, labels = trial.tested.sites, trial.tested.labels
    run = {**trial.varied, "method": trial.method, "seed": trial.seed, "fold": trial.fold}
    yield {**run, "site": OVERALL, **predicted.figures(labels)}
    for site in dict.fromkeys(sites):
        yield {**run, "site": site, **predicted.take(sites == site).figures(labels[sites == site])}
