"""A group's performance: from its subjects' predictions, from sums, or from noised sums."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fedquilt.shared_models.figures import FIGURES, ClassPerformance, Interval, Performance
from fedquilt.shared_models.intervals import Estimate, around, noised_auc, wilson
from fedquilt.shared_models.metrics import (
    brier_scores,
    confusion_of,
    decide,
    decisions_in,
    decisions_of,
    headline,
    metrics_of,
    rankings_of,
    ratio,
)
from fedquilt.shared_models.payloads import Details, Scores
from fedquilt.shared_models.ranking import Ranking

Intervals = dict[str, Interval]

MOST_UNSEEN = 0.5  # patients that may be left out, for each of the rarer classes' that is counted


def exact_performance(
    classes: Sequence[str],
    probabilities: np.ndarray,
    labels: np.ndarray,
    threshold: float | None = None,
    patients: np.ndarray | None = None,
) -> Performance:
    """From [subjects, classes] probabilities. With each subject's patient, it has intervals."""
    if not len(labels):
        return Performance(0)
    count, predicted = len(classes), decide(probabilities, threshold)
    ranked = [Ranking.of(probabilities[:, at], labels == at) for at in range(count)[headline(count)]]
    if count == 2:
        ranking, levels = ranked[0]
        ranked.insert(0, (ranking.mirrored(), len(ranking.levels) - 1 - levels))
    confusion = confusion_of(labels, predicted, count)
    found = _performance(classes, [ranking for ranking, _ in ranked], decisions_in(confusion), confusion)
    if patients is None:
        return found

    owners, everyone = pd.factorize(patients)[0], np.ones(len(labels))
    each, f1 = [], []
    for at, (ranking, levels) in enumerate(ranked):
        own, claimed = labels == at, predicted == at
        f1.append(Estimate.ratio(2 * (own & claimed), 1.0 * own + claimed, owners))
        each.append(
            {
                "auc": Estimate.auc(ranking, levels, own, owners),
                "sensitivity": Estimate.ratio(own & claimed, own, owners),
                "specificity": Estimate.ratio(~own & ~claimed, ~own, owners),
            }
        )
    means = {name: Estimate.mean([one[name] for one in each[headline(count)]]) for name in each[0]}
    worst = _worst_brier(count)
    overall = _intervals(
        means
        | {
            "accuracy": Estimate.ratio(labels == predicted, everyone, owners),
            "macro_f1": Estimate.mean(f1),
            "brier": Estimate.ratio(brier_scores(probabilities, labels) / worst, everyone, owners),
        }
    )
    overall["brier"] = overall["brier"][0] * worst, overall["brier"][1] * worst
    return _with_intervals(found, overall, list(map(_intervals, each)))


def summed_performance(classes: Sequence[str], scores: Scores) -> Performance:
    """Sums do not say which subjects share a patient, so intervals count each patient as one subject."""
    rankings, decisions, details = rankings_of(scores), decisions_of(scores), scores.details
    found = _performance(classes, rankings, decisions, scores.confusion)
    if not (found.subjects and details and details.patients):
        return found
    share, each, deviations = details.patients / found.subjects, [], []
    found = _without_biased(found, details)
    for one, ranking, (others, own) in zip(found.classes.values(), rankings, decisions.sum(2), strict=True):
        sizes = {"sensitivity": own, "specificity": others}
        each.append({name: wilson(getattr(one, name), size * share) for name, size in sizes.items() if size})
        if one.auc is not None:
            variance, fewest = ranking.auc_variance() / share, min(ranking.own.sum(), ranking.others.sum())
            each[-1]["auc"] = around(one.auc, variance, fewest * share)
            deviations.append((variance**0.5, fewest * share))
    overall = dict(each[1]) if len(classes) == 2 else {}
    if found.auc is not None:
        # However the classes' AUCs are correlated, their mean deviates by at most their mean deviation.
        overall["auc"] = around(found.auc, np.mean(deviations, 0)[0] ** 2, np.min(deviations, 0)[1])
    if found.accuracy is not None:
        overall["accuracy"] = wilson(found.accuracy, details.patients)
    return replace(_with_intervals(found, overall, each), estimated=details.smoothed)


def has_class_mix(details: Details) -> bool:
    """Whether the sums hold the classes in about their true shares. A site leaves a small class out."""
    counted = _patients_by_class(details)
    return bool(details.unseen.sum() <= MOST_UNSEEN * (counted.sum() - counted.max()))


def _without_biased(found: Performance, details: Details) -> Performance:
    """Without the figures that depend on how common a class is, where too much of it may be left out."""
    mixed = has_class_mix(details)
    known = mixed & (details.unseen <= MOST_UNSEEN * _patients_by_class(details))
    classes = {
        name: each if sure else replace(each, average_precision=None, precision_recall=None, calibration=None)
        for (name, each), sure in zip(found.classes.items(), known, strict=True)
    }
    found = replace(found, classes=classes)
    return found if mixed else replace(found, accuracy=None, macro_f1=None, brier=None, ece=None)


def _patients_by_class(details: Details) -> np.ndarray:
    subjects = details.decisions[:, 1].sum(1)
    return subjects * details.patients / max(subjects.sum(), 1)


def noised_performance(classes: Sequence[str], scores: Scores, fewest: float, noise: float) -> Performance:
    """A group or a class of under `fewest` subjects gets no figures. Noise would swamp calibration's.

    `noise` is the deviation of each count's.
    """
    rankings, decisions = rankings_of(scores), decisions_of(scores)
    found: dict[str, Any] = metrics_of(rankings, decisions)
    subjects = max(found["subjects"], 0)
    if subjects < fewest:
        return Performance(subjects, estimated=True)
    sizes, chosen = decisions.sum(2), headline(len(classes))
    shown = {name: _clipped(found[name]) for name in FIGURES} | {
        "brier": _clipped(found["brier"], _worst_brier(len(classes))),
        "ece": None,
    }
    for name, side in ("specificity", 0), ("sensitivity", 1):
        shown[name] = shown[name] if sizes[chosen, side].min() >= fewest else None
    each = {
        name: replace(
            _of_class(ranking.without_negatives(), cells.clip(min=0)),
            auc=_clipped(ranking.auc()),
            calibration=None,
        )
        if size.min() >= fewest
        else ClassPerformance(max(round(float(size[1])), 0))
        for name, ranking, cells, size in zip(classes, rankings, decisions, sizes, strict=True)
    }
    figures: dict[str, Any] = shown
    if found["auc"] is not None:
        figures["intervals"] = {"auc": noised_auc(found["auc"], rankings, noise)}
    return Performance(
        subjects, **figures, classes=each, confusion=_cells(scores.confusion.clip(min=0)), estimated=True
    )


def _performance(
    classes: Sequence[str], rankings: Sequence[Ranking], decisions: np.ndarray, confusion: np.ndarray
) -> Performance:
    figures: dict[str, Any] = metrics_of(rankings, decisions)
    each = dict(zip(classes, map(_of_class, rankings, decisions), strict=True)) if figures["subjects"] else {}
    return Performance(**figures, classes=each, confusion=_cells(confusion))


def _of_class(ranking: Ranking, decisions: np.ndarray) -> ClassPerformance:
    others, own = decisions
    return ClassPerformance(
        round(float(own.sum() or ranking.own.sum())),
        ranking.auc(),
        ranking.average_precision(),
        ratio(own[1], own.sum()),
        ratio(others[0], others.sum()),
        roc=ranking.roc(),
        precision_recall=ranking.precision_recall(),
        calibration=ranking.reliability(),
    )


def _with_intervals(found: Performance, overall: Intervals, each: Sequence[Intervals]) -> Performance:
    pairs = zip(found.classes.items(), each, strict=True)
    return replace(found, intervals=overall, classes={n: replace(c, intervals=own) for (n, c), own in pairs})


def _intervals(estimates: Mapping[str, Estimate | None]) -> Intervals:
    return {name: estimate.interval() for name, estimate in estimates.items() if estimate}


def _cells(confusion: np.ndarray) -> tuple[tuple[int, ...], ...] | None:
    return tuple(map(tuple, confusion.round().astype(int).tolist())) if confusion.any() else None


def _worst_brier(classes: int) -> float:
    return 1.0 if classes == 2 else 2.0


def _clipped(value: float | None, most: float = 1.0) -> float | None:
    return None if value is None else min(max(value, 0.0), most)
