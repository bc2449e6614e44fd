"""Metrics from sums, so that the coordinator needs no subject's prediction."""

import numpy as np

from fedquilt.shared_models.payloads import Scores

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
    confusion = np.bincount(labels * classes + decide(probabilities, threshold), weights, classes**2)
    return Scores(confusion.reshape(classes, classes), histograms.reshape(classes, 2, bins))


def metrics(scores: Scores) -> Metrics:
    """AUC is macro one-against-rest, over the classes that have subjects. An undefined metric is None."""
    confusion = scores.confusion
    subjects, right = confusion.sum(), confusion.diagonal()
    claimed = confusion.sum(0) + confusion.sum(1)
    others, own = scores.histograms[:, 0], scores.histograms[:, 1]
    pairs = others.sum(1) * own.sum(1)
    ordered = (own * (others.cumsum(1) - others / 2)).sum(1)
    return {
        "subjects": round(float(subjects or scores.histograms.sum((1, 2)).max())),
        "auc": _mean_ratio(ordered, pairs),
        "accuracy": float(right.sum() / subjects) if subjects > 0 else None,
        "macro_f1": _mean_ratio(2 * right, claimed),
    }


def _mean_ratio(above: np.ndarray, below: np.ndarray) -> float | None:
    defined = below > 0
    return float((above[defined] / below[defined]).mean()) if defined.any() else None
