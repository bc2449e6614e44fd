"""A group's performance, from its subjects' predictions or from sums."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedquilt.shared_models.figures import ClassPerformance, Performance
from fedquilt.shared_models.metrics import decide
from fedquilt.shared_models.ranking import Ranking


def exact_performance(
    classes: Sequence[str], probabilities: np.ndarray, labels: np.ndarray, threshold: float | None = None
) -> Performance:
    count = len(classes)
    rankings = [Ranking.of(probabilities[:, own], labels == own)[0] for own in range(count)]
    cells = labels * count + decide(probabilities, threshold)
    confusion = np.bincount(cells, minlength=count**2).reshape(count, count)
    right, own, claimed = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
    each = {
        name: ClassPerformance(
            int(own[at]),
            ranking.auc(),
            ranking.average_precision(),
            _ratio(right[at], own[at]),
            _ratio(len(labels) - own[at] - claimed[at] + right[at], len(labels) - own[at]),
            {},
            ranking.roc(),
            ranking.precision_recall(),
            ranking.reliability(),
        )
        for at, (name, ranking) in enumerate(zip(classes, rankings, strict=True))
    }
    found = Performance(len(labels))
    if not len(labels):
        return found
    headline = list(each.values())[count == 2 :]
    return replace(
        found,
        auc=_mean([one.auc for one in each.values()]),
        accuracy=_ratio(right.sum(), len(labels)),
        macro_f1=_mean(list(map(_ratio, 2 * right, own + claimed))),
        brier=sum(ranking.squared_error() for ranking in rankings[count == 2 :]),
        ece=_mean([ranking.calibration_error() for ranking in rankings[count == 2 :]]),
        sensitivity=_mean([one.sensitivity for one in headline]),
        specificity=_mean([one.specificity for one in headline]),
        classes=each,
        confusion=tuple(map(tuple, confusion.tolist())),
    )


def _ratio(above: float, below: float) -> float | None:
    return float(above / below) if below > 0 else None


def _mean(values: Sequence[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return _ratio(sum(defined), len(defined))
