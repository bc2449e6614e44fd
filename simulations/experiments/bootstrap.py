"""A bootstrap over patients and seeds, which pairs methods by giving each the same draws.

Folds share training data and seeds share test subjects, so neither is a sample of independent runs. Patients
are: each is tested in one fold, by a model that never saw them.
"""

import warnings
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from fedquilt.shared_models.metrics import BINS, brier_scores, headline, positions
from fedquilt.simulations.experiments.predictions import Predicted, Tested

METRICS = ("auc", "accuracy", "macro_f1", "brier")
DRAWS = 1000
WEIGHTS_AT_ONCE = 2**22
FEWEST_PATIENTS = 5  # outside the commonest class; fewer cannot show how much they vary


@dataclass(frozen=True)
class Estimate:
    value: float
    draws: np.ndarray  # [DRAWS]; NaN where the metric is undefined

    def __sub__(self, other: Self) -> Self:
        return type(self)(self.value - other.value, self.draws - other.draws)

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% percentile interval, or NaN where most draws are undefined."""
        defined = self.draws[~np.isnan(self.draws)]
        low, high = np.percentile(defined, [2.5, 97.5]) if 2 * len(defined) > DRAWS else (np.nan, np.nan)
        return float(low), float(high)

    @classmethod
    def mean(cls, parts: Sequence[Self]) -> Self:
        """Of the parts that are defined. One that has no interval leaves the mean without one."""
        kept = [part for part in parts if not np.isnan(part.value)] or parts
        return cls(
            float(np.mean([part.value for part in kept])), np.mean([part.draws for part in kept], axis=0)
        )


def estimates(tested: Tested, seeds: Sequence[Predicted], by_fold: bool) -> dict[str, Estimate]:
    """Each metric's mean over the seeds: of the folds joined or, `by_fold`, of each fold on its own."""
    if not len(tested.ids):
        return dict.fromkeys(METRICS, Estimate(np.nan, np.full(DRAWS, np.nan)))
    owners, patients = pd.factorize(tested.patients)
    folds = [tested.folds == fold for fold in np.unique(tested.folds)] if by_fold else [owners >= 0]
    parts = [
        [_Sums(owners[rows], len(patients), tested.labels[rows], predicted.take(rows)) for rows in folds]
        for predicted in seeds
    ]
    found = np.concatenate(
        [[_mean([part.at(weights) for part in seed]) for seed in parts] for weights in _weights(patients)], -1
    )  # [seeds, metrics, 1 + DRAWS]
    picks = np.random.default_rng(0).integers(len(seeds), size=(len(seeds), 1, DRAWS))
    values, draws = found[..., 0].mean(0), np.take_along_axis(found[..., 1:], picks, 0).mean(0)
    if len(set(owners[tested.labels != np.bincount(tested.labels).argmax()])) < FEWEST_PATIENTS:
        draws[:] = np.nan
    return {name: Estimate(float(v), each) for name, v, each in zip(METRICS, values, draws, strict=True)}


def paired(own: Mapping[str, Estimate], other: Mapping[str, Estimate]) -> Iterator[tuple[str | float, ...]]:
    """Per metric: its name, both values, their difference, and the two ends of the difference's interval."""
    for name in own:
        gap = own[name] - other[name]
        yield name, own[name].value, other[name].value, gap.value, *gap.interval


def _weights(patients: np.ndarray) -> Iterator[np.ndarray]:
    """[patients, draws]: first everyone once, then how often each is drawn. Only the ids decide."""
    count = len(patients)
    generator = np.random.default_rng(zlib.crc32("\0".join(patients).encode()))
    yield np.ones((count, 1))
    at_once = max(WEIGHTS_AT_ONCE // count, 1)
    for done in range(0, DRAWS, at_once):
        draws = min(at_once, DRAWS - done)
        cells = generator.integers(count, size=(count, draws)) * draws + np.arange(draws)
        yield np.bincount(cells.ravel(), minlength=count * draws).reshape(count, draws).astype(float)


class _Sums:
    """Each patient's part in the sums that the metrics come from, so that one product serves many draws."""

    def __init__(self, owners: np.ndarray, patients: int, labels: np.ndarray, predicted: Predicted) -> None:
        def by_cell(cells: np.ndarray, count: int, amounts: np.ndarray | float = 1.0) -> sparse.csr_array:
            return sparse.csr_array((amounts * np.ones(len(cells)), (cells, owners)), (count, patients))

        probabilities, classes = predicted.probabilities, predicted.probabilities.shape[1]
        self._right = by_cell(labels, classes, labels == predicted.classes)
        self._claimed = by_cell(labels, classes) + by_cell(predicted.classes, classes)
        self._errors = by_cell(np.zeros_like(labels), 1, brier_scores(probabilities, labels))
        self._ranks = []
        # Both of two classes have the same AUC. Others' bins are merged between those of the class's own.
        for label, bins in list(enumerate(positions(probabilities, BINS).T))[headline(classes)]:
            own = labels == label
            edges = np.unique(bins[own])
            cells = np.searchsorted(edges, bins) + np.searchsorted(edges, bins, side="right")
            self._ranks.append(
                (by_cell(cells // 2, len(edges) + 1, own), by_cell(cells, 2 * len(edges) + 2, ~own))
            )

    def at(self, weights: np.ndarray) -> np.ndarray:
        """[metrics, draws]"""
        right, claimed = self._right @ weights, self._claimed @ weights
        subjects, aucs = claimed.sum(0) / 2, []
        with np.errstate(invalid="ignore"):
            for own_cells, other_cells in self._ranks:
                own, others = own_cells @ weights, other_cells @ weights
                below, tied = others[::2], others[1::2]
                ordered = (own * ((below + tied).cumsum(0) - tied / 2)).sum(0)
                aucs.append(ordered / (own.sum(0) * others.sum(0)))
            brier = (self._errors @ weights)[0] / subjects
            return np.array([_mean(aucs), right.sum(0) / subjects, _mean(2 * right / claimed), brier])


def _mean(values: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Over the first axis, of those that are defined."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanmean(values, axis=0)
