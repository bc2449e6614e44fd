"""One class's probabilities among its own subjects and among the others, and all that follows from them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedquilt.shared_models.figures import Curve, Reliability

CALIBRATION_BINS = 10
CURVE_POINTS = 100
DIGITS = 4  # of a point on a curve


@dataclass(frozen=True)
class Ranking:
    """The levels are the distinct probabilities of some subjects, or the middles of a histogram's bins."""

    levels: np.ndarray  # [levels], rising
    others: np.ndarray  # [levels]: the subjects of other classes at each
    own: np.ndarray  # [levels]

    @classmethod
    def of(cls, probabilities: np.ndarray, own: np.ndarray) -> tuple[Self, np.ndarray]:
        """The ranking of some subjects, and each one's level in it."""
        levels, at = np.unique(probabilities, return_inverse=True)
        return cls(levels, *(np.bincount(at, side, len(levels)) for side in (~own, own))), at

    def mirrored(self) -> Self:
        """Of the other of two classes."""
        return type(self)(1 - self.levels[::-1], self.own[::-1], self.others[::-1])

    def without_negatives(self) -> Self:
        """From noised counts: the counts whose running totals lie midway between the least that never fall,
        and the greatest. Clipping each count would add subjects to every empty bin.
        """
        sides = []
        for side in self.others, self.own:
            totals = side.cumsum().clip(0, max(side.sum(), 0))
            rising = np.maximum.accumulate(totals) + np.minimum.accumulate(totals[::-1])[::-1]
            sides.append(np.diff(rising / 2, prepend=0))
        return type(self)(self.levels, *sides)

    @property
    def subjects(self) -> float:
        return float(self.others.sum() + self.own.sum())

    @property
    def two_sided(self) -> bool:
        return bool(self.others.sum() > 0 and self.own.sum() > 0)

    def placements(self) -> tuple[np.ndarray, np.ndarray]:
        """DeLong's: at each level, the share of the other side that one of the others, or one of its own,
        is rightly ordered against. A tie counts half.
        """
        below = [(side.cumsum() - side / 2) / side.sum() for side in (self.own, self.others)]
        return 1 - below[0], below[1]

    def auc(self) -> float | None:
        return float(self.own @ self.placements()[1] / self.own.sum()) if self.two_sided else None

    def auc_variance(self) -> float:
        """DeLong's, for independent subjects."""
        auc, sides = self.auc(), zip((self.others, self.own), self.placements(), strict=True)
        return float(sum(side @ (placed - auc) ** 2 / side.sum() ** 2 for side, placed in sides))

    def average_precision(self) -> float | None:
        if not self.two_sided:
            return None
        false, true = self._claimed()
        return float(np.diff(true, prepend=0) @ (true / (true + false)) / true[-1])

    def squared_error(self) -> float:
        """The mean."""
        return float(self.others @ self.levels**2 + self.own @ (1 - self.levels) ** 2) / self.subjects

    def calibration_error(self) -> float:
        _, expected, found = self._tenths()
        return float(np.abs(expected - found).sum()) / self.subjects

    def roc(self) -> Curve | None:
        if not self.two_sided:
            return None
        false, true = (np.append(0, side / side[-1]) for side in self._claimed())
        return _thinned(false, true)

    def precision_recall(self) -> Curve | None:
        if not self.two_sided:
            return None
        false, true = self._claimed()
        return _thinned(true / true[-1], true / (true + false))

    def reliability(self) -> Reliability | None:
        subjects, expected, found = self._tenths()
        held = subjects >= 0.5
        if not held.any():
            return None
        predicted, observed = (_points(part[held] / subjects[held]) for part in (expected, found))
        return Reliability(predicted, observed, tuple(subjects[held].round().astype(int).tolist()))

    def _claimed(self) -> tuple[np.ndarray, np.ndarray]:
        """The others and its own at or above each level that holds any, from the top down."""
        held = self.others + self.own > 0
        return self.others[held][::-1].cumsum(), self.own[held][::-1].cumsum()

    def _tenths(self) -> tuple[np.ndarray, ...]:
        """In each tenth of probability: the subjects, their summed probabilities, and the class's own."""
        tenth = np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1].searchsorted(self.levels)
        both = self.others + self.own
        return tuple(
            np.bincount(tenth, part, CALIBRATION_BINS) for part in (both, both * self.levels, self.own)
        )


def _thinned(x: np.ndarray, y: np.ndarray) -> Curve:
    """Points at even distances along the curve."""
    if len(x) > CURVE_POINTS:
        along = np.append(0, np.hypot(np.diff(x), np.diff(y)).cumsum())
        kept = np.unique(along.searchsorted(np.linspace(0, along[-1], CURVE_POINTS)))
        x, y = x[kept], y[kept]
    return Curve(_points(x), _points(y))


def _points(values: np.ndarray) -> tuple[float, ...]:
    return tuple(values.round(DIGITS).tolist())
