"""Metrics from sums, so that the coordinator needs no subject's prediction."""

from collections.abc import Iterable, Sequence

import numpy as np

from fedquilt.shared_models.payloads import Scores
from fedquilt.shared_models.ranking import Ranking

BINS = 4096
NOISED_BINS = 16
# Log-odds are binned evenly in asinh, which is finest near even odds and reaches as far as a float does.
REACH = float(np.arcsinh(40.0))

Metrics = dict[str, float | int | None]


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits.astype(np.float64) - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def decide(probabilities: np.ndarray, threshold: float | None) -> np.ndarray:
    """Each subject's predicted class: the likeliest or, with a `threshold`, the second from there up."""
    return probabilities.argmax(1) if threshold is None else (probabilities[:, 1] >= threshold).astype(int)


def positions(probabilities: np.ndarray, bins: int) -> np.ndarray:
    """The bin of each probability's log-odds."""
    with np.errstate(divide="ignore"):
        log_odds = np.log(probabilities) - np.log1p(-probabilities)
    return ((np.arcsinh(log_odds) / REACH + 1) * bins / 2).clip(0, bins - 1).astype(int)


def tally(
    probabilities: np.ndarray,
    labels: np.ndarray,
    bins: int = BINS,
    weights: np.ndarray | None = None,
    threshold: float | None = None,
) -> Scores:
    """Sum up [subjects, classes] predictions. Each adds its weight to a cell, and to a bin per class."""
    classes = probabilities.shape[1]
    own = labels[:, None] == np.arange(classes)
    cells = (np.arange(classes) * 2 + own) * bins + positions(probabilities, bins)
    histograms = np.bincount(
        cells.ravel(), None if weights is None else weights.repeat(classes), classes * 2 * bins
    )
    confusion = confusion_of(labels, decide(probabilities, threshold), classes, weights)
    return Scores(confusion, histograms.reshape(classes, 2, bins))


def confusion_of(
    labels: np.ndarray, predicted: np.ndarray, classes: int, weights: np.ndarray | None = None
) -> np.ndarray:
    return np.bincount(labels * classes + predicted, weights, classes**2).reshape(classes, classes)


def decisions_in(confusion: np.ndarray) -> np.ndarray:
    """[classes, 2, 2]: the others and each class's own, by whether that class was predicted."""
    right, own, claimed = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
    cells = confusion.sum() - own - claimed + right, claimed - right, own - right, right
    return np.stack(cells, 1).reshape(-1, 2, 2)


def decisions_of(scores: Scores) -> np.ndarray:
    return decisions_in(scores.confusion) if scores.details is None else scores.details.decisions


def rankings_of(scores: Scores) -> list[Ranking]:
    """Each subject is taken to lie in the middle of its bin."""
    bins = scores.histograms.shape[-1]
    middles = 1 / (1 + np.exp(-np.sinh(((np.arange(bins) + 0.5) * 2 / bins - 1) * REACH)))
    return [Ranking(middles, others, own) for others, own in scores.histograms]


def brier_scores(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each subject's squared error: of the second of two classes, or else summed over the classes."""
    classes = probabilities.shape[1]
    return ((probabilities - (labels[:, None] == np.arange(classes)))[:, headline(classes)] ** 2).sum(1)


def headline(classes: int) -> slice:
    """The classes that a group's sensitivity and specificity are means over."""
    return slice(int(classes == 2), None)


def metrics(scores: Scores) -> Metrics:
    return metrics_of(rankings_of(scores), decisions_of(scores))


def metrics_of(rankings: Sequence[Ranking], decisions: np.ndarray) -> Metrics:
    """AUC is macro one-against-rest, over the classes that have subjects. An undefined metric is None."""
    others, own = decisions[:, 0], decisions[:, 1]
    held = [ranking for ranking in rankings if ranking.subjects > 0]
    error, chosen = mean(ranking.squared_error() for ranking in held), headline(len(rankings))
    return {
        "subjects": round(float(own.sum() or max(ranking.subjects for ranking in rankings))),
        "auc": mean(ranking.auc() for ranking in rankings),
        "accuracy": ratio(own[:, 1].sum(), own.sum()),
        "macro_f1": mean(map(ratio, 2 * own[:, 1], own.sum(1) + own[:, 1] + others[:, 1])),
        "brier": None if error is None else error * len(rankings[chosen]),
        "ece": mean(ranking.calibration_error() for ranking in held[chosen]),
        "sensitivity": mean(map(ratio, own[chosen, 1], own[chosen].sum(1))),
        "specificity": mean(map(ratio, others[chosen, 0], others[chosen].sum(1))),
    }


def ratio(above: float, below: float) -> float | None:
    return float(above / below) if below > 0 else None


def mean(values: Iterable[float | None]) -> float | None:
    """Of those that are defined."""
    defined = [value for value in values if value is not None]
    return ratio(sum(defined), len(defined))
