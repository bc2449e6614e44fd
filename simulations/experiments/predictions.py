"""Test subjects, and what a method predicts for them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fedquilt.client.data.cohort import TEST
from fedquilt.shared_models.metrics import Metrics, confusion_of, decide, metrics, tally
from fedquilt.simulations.partition import Consortium


class _Columns:
    """Arrays with a row per subject."""

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])})


@dataclass(frozen=True)
class Tested(_Columns):
    """The test subjects of one or more folds, site after site."""

    ids: np.ndarray
    patients: np.ndarray
    sites: np.ndarray
    labels: np.ndarray
    folds: np.ndarray

    @classmethod
    def of(cls, consortium: Consortium, fold: int) -> Self:
        parts = []
        for site, cohort in consortium.cohorts.items():
            roster = cohort.roster.take(cohort.roster.splits == TEST)
            sites, folds = np.full(len(roster), site, object), np.full(len(roster), fold)
            parts.append(cls(roster.ids, roster.patients, sites, roster.labels, folds))
        return cls.joined(parts)


@dataclass(frozen=True)
class Predicted(_Columns):
    probabilities: np.ndarray  # [subjects, classes]; NaN for a subject that the method has no model for
    classes: np.ndarray  # by the threshold of the model that predicted, which may differ between sites

    @classmethod
    def of(cls, probabilities: np.ndarray, threshold: float | None = None) -> Self:
        return cls(probabilities, decide(probabilities, threshold))

    @property
    def known(self) -> np.ndarray:
        return ~np.isnan(self.probabilities).any(1)

    def figures(self, labels: np.ndarray) -> Metrics:
        """Of the subjects that have a prediction."""
        own, labels, count = self.take(self.known), labels[self.known], self.probabilities.shape[1]
        confusion = confusion_of(labels, own.classes, count)
        return metrics(replace(tally(own.probabilities, labels), confusion=confusion))
