"""An experiment's predictions as tables of metrics, with intervals."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from fedquilt.reports.tables import Table, comparison_tables, write_tables
from fedquilt.shared_models.csv_files import write_table
from fedquilt.shared_models.figures import FIGURES
from fedquilt.shared_models.folders import OWN_STUDY
from fedquilt.simulations.experiments import pairing
from fedquilt.simulations.experiments.bootstrap import Estimate
from fedquilt.simulations.experiments.predictions import Predicted
from fedquilt.simulations.experiments.trials import Trial

TWO_CLASS_FIGURES = ("sensitivity", "specificity")


@dataclass(frozen=True)
class Comparison:
    table: pd.DataFrame  # a row per variant and method: means over folds and seeds
    sites: pd.DataFrame  # the same per site, from each seed's out-of-fold predictions joined
    runs: pd.DataFrame  # a row per trial
    differences: pd.DataFrame  # a row per variant, method and metric: the method less the reference
    variants: pd.DataFrame  # the same for each variant less the first
    gains: pd.DataFrame  # a row per variant, site and metric: the study less that site alone
    reference: str

    @property
    def printed(self) -> dict[str, Table]:
        """The tables as a paper would print them, by their files' names."""
        return comparison_tables(self.table, self.differences, self.variants, self.gains, self.reference)

    def save(self, folder: Path) -> None:
        write_table(self.table, folder / "comparison.csv")
        for name in "sites", "runs", "differences", "variants", "gains":
            write_table(getattr(self, name), folder / f"{name}.csv")
        write_tables(self.printed, folder / "tables")


def compare_trials(trials: Sequence[Trial], predictions: Sequence[Predicted], reference: str) -> Comparison:
    keys, entries = [*trials[0].varied, "method"], list(pairing.Entry.each(trials, predictions))
    two_classes = all(len(trial.study.classes) == 2 for trial in trials)
    names = [name for name in FIGURES if two_classes or name not in TWO_CLASS_FIGURES]
    runs = figures_table(
        {**trial.varied, "method": trial.method, "seed": trial.seed, "fold": trial.fold}
        | predicted.figures(trial.tested.labels)
        for trial, predicted in zip(trials, predictions, strict=True)
    )
    sites = pd.DataFrame(_site_row(entry, site, names) for entry in entries for site in entry.by_site)
    grouped = runs.groupby(keys, sort=False)
    table = grouped[names].mean()
    table.insert(1, "auc_sd", grouped["auc"].std())
    table.insert(2, pairing.WITHIN_SITE, sites.groupby(keys, sort=False)["auc"].mean())
    if any(trial.study.privacy for trial in trials):
        budgets = {(*t.varied.values(), t.method): t.study.privacy.epsilon for t in trials if t.study.privacy}
        table.insert(5, "epsilon", [budgets.get((*e.varied.values(), e.method), math.inf) for e in entries])
    table = table.reset_index().join(pd.DataFrame(_intervals(entry.overall) for entry in entries))
    joined = OWN_STUDY if any(entry.method == OWN_STUDY for entry in entries) else reference
    differences, variants = (
        pairing.method_differences(entries, reference),
        pairing.variant_differences(entries),
    )
    return Comparison(table, sites, runs, differences, variants, pairing.gains(entries, joined), reference)


def figures_table(rows: Iterable[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(rows).astype(dict.fromkeys(FIGURES, float))


def _site_row(entry: pairing.Entry, site: str, names: list[str]) -> dict[str, Any]:
    here = entry.take(entry.tested.sites == site)
    means = figures_table(predicted.figures(here.tested.labels) for predicted in here.seeds)[names].mean()
    row = {**entry.varied, "method": entry.method, "site": site, "subjects": entry.subjects(site)}
    return row | dict(zip(names, means, strict=True)) | _intervals(entry.by_site[site])


def _intervals(found: Mapping[str, Estimate]) -> dict[str, float]:
    return {
        f"{name}_{end}": value
        for name, estimate in found.items()
        for end, value in zip(("low", "high"), estimate.interval, strict=True)
    }
