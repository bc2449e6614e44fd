"""One method's predictions over all folds and seeds, and its differences from another's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from fedquilt.shared_models.folders import ALONE
from fedquilt.simulations.experiments.bootstrap import Estimate, estimates, paired
from fedquilt.simulations.experiments.predictions import Predicted, Tested
from fedquilt.simulations.experiments.trials import Trial

WITHIN_SITE = "within_site_auc"
DIFFERENCE = ["method", "reference", "metric", "value", "reference_value", "difference", "low", "high"]
GAIN = ["method", "site", "subjects", "metric", "joined", "alone", "gain", "low", "high"]


@dataclass(frozen=True)
class Entry:
    """A variant and method, with its out-of-fold predictions joined."""

    varied: dict[str, str]
    method: str
    tested: Tested
    seeds: list[Predicted]

    @classmethod
    def each(cls, trials: Sequence[Trial], predictions: Sequence[Predicted]) -> Iterator[Self]:
        groups: dict[tuple[str, ...], dict[int, list[int]]] = {}
        for index, trial in enumerate(trials):
            groups.setdefault((*trial.varied.values(), trial.method), {}).setdefault(trial.seed, []).append(
                index
            )
        for by_seed in groups.values():
            folds = [trials[index] for index in next(iter(by_seed.values()))]
            seeds = [Predicted.joined([predictions[index] for index in each]) for each in by_seed.values()]
            yield cls(folds[0].varied, folds[0].method, Tested.joined([fold.tested for fold in folds]), seeds)

    @property
    def known(self) -> np.ndarray:
        """With every seed. A folder of format 1 holds even odds where a newer seed has no prediction."""
        return np.all([predicted.known for predicted in self.seeds], axis=0)

    def take(self, rows: np.ndarray) -> Self:
        if rows.all():
            return self
        seeds = [predicted.take(rows) for predicted in self.seeds]
        return type(self)(self.varied, self.method, self.tested.take(rows), seeds)

    def subjects(self, site: str) -> int:
        """A site that only tests is tested in every fold, and its subjects count once."""
        return len(set(self.tested.ids[self.tested.sites == site]))

    @cached_property
    def by_site(self) -> dict[str, dict[str, Estimate]]:
        sites = self.tested.sites
        parts = {site: self.take((sites == site) & self.known) for site in sorted(set(sites))}
        return {site: estimates(part.tested, part.seeds, by_fold=False) for site, part in parts.items()}

    @cached_property
    def overall(self) -> dict[str, Estimate]:
        own, sites = self.take(self.known), [site["auc"] for site in self.by_site.values()]
        return estimates(own.tested, own.seeds, by_fold=True) | {WITHIN_SITE: Estimate.mean(sites)}

    def pairs_with(self, other: Self) -> bool:
        """Whether both were tested on the same subjects, in the same folds and with as many seeds."""
        same = all(map(np.array_equal, vars(self.tested).values(), vars(other.tested).values()))
        return same and len(self.seeds) == len(other.seeds) and (self.known & other.known).any()

    def against(self, other: Self) -> Iterator[tuple[Any, ...]]:
        """As `paired`, on the subjects that both predict for."""
        both = self.known & other.known
        return paired(self.take(both).overall, other.take(both).overall)


def method_differences(entries: Sequence[Entry], reference: str) -> pd.DataFrame:
    """Each method less the reference, within each variant."""
    rows = [
        (*entry.varied.values(), entry.method, reference, *row)
        for entry, other in _beside(entries, reference)
        for row in entry.against(other)
    ]
    return pd.DataFrame(rows, columns=[*entries[0].varied, *DIFFERENCE])


def variant_differences(entries: Sequence[Entry]) -> pd.DataFrame:
    """Each variant less the first, within each method."""
    firsts = {entry.method: entry for entry in reversed(entries)}
    named = ", ".join(f"{key}={value}" for key, value in entries[0].varied.items())
    rows = [
        (*entry.varied.values(), entry.method, named, *row)
        for entry in entries
        if entry is not (first := firsts[entry.method]) and entry.pairs_with(first)
        for row in entry.against(first)
    ]
    return pd.DataFrame(rows, columns=[*entries[0].varied, *DIFFERENCE])


def gains(entries: Sequence[Entry], joined: str) -> pd.DataFrame:
    """At each site, the method `joined` less that site alone."""
    rows = [
        (*entry.varied.values(), joined, site, entry.subjects(site), *row)
        for entry, alone in _beside(entries, ALONE)
        if entry.method == joined
        for site in sorted(set(alone.tested.sites[alone.known]))
        for row in paired(entry.by_site[site], alone.by_site[site])
    ]
    return pd.DataFrame(rows, columns=[*entries[0].varied, *GAIN])


def _beside(entries: Sequence[Entry], method: str) -> Iterator[tuple[Entry, Entry]]:
    """Each other entry, with that of `method` in its variant."""
    others = {tuple(entry.varied.values()): entry for entry in entries if entry.method == method}
    for entry in entries:
        other = others.get(tuple(entry.varied.values()))
        if other is not None and other is not entry and entry.pairs_with(other):
            yield entry, other
