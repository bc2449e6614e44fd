"""Subjects with known labels and their predictions, and the performance of any group of them."""

from dataclasses import dataclass, replace

import numpy as np

from fedquilt.shared_models.combinations import codes_of, largest, names_of
from fedquilt.shared_models.figures import Combination, Performance
from fedquilt.shared_models.performance import exact_performance
from fedquilt.shared_models.saved_model import Model


@dataclass(frozen=True)
class Outcomes:
    model: Model
    probabilities: np.ndarray  # [subjects, classes]
    labels: np.ndarray  # [subjects]
    patients: np.ndarray  # [subjects]
    present: np.ndarray  # bool [subjects, modalities]

    def performance(self, rows: np.ndarray | slice = slice(None)) -> Performance:
        classes, threshold = self.model.study.classes, self.model.fit.threshold
        return exact_performance(
            classes, self.probabilities[rows], self.labels[rows], threshold, self.patients[rows]
        )

    def combinations(self) -> tuple[Combination, ...]:
        """Of the modalities that the model uses. They have no curves."""
        names = tuple(self.model.study.modalities)
        used = self.present & [name in self.model.fit.scalings for name in names]
        codes, own, subjects = np.unique(codes_of(used), return_inverse=True, return_counts=True)
        shown = largest(subjects)
        groups = [(names_of(codes[at], names), own == at) for at in shown]
        return tuple(
            Combination(modalities, _without_curves(self.performance(rows)))
            for modalities, rows in (*groups, (None, ~np.isin(own, shown)))
            if rows.any()
        )


def _without_curves(performance: Performance) -> Performance:
    classes = {
        name: replace(each, roc=None, precision_recall=None, calibration=None)
        for name, each in performance.classes.items()
    }
    return replace(performance, classes=classes)
