"""95% intervals. Each is Wilson's, for as many independent subjects as would give the figure's variance.

From predictions, that variance is the delta method's, with each patient's subjects added up first. For an
AUC this is DeLong's, as Obuchowski (1997) extends it to clusters.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedquilt.shared_models.figures import Interval
from fedquilt.shared_models.ranking import Ranking

Z = 1.959963984540054
NO_VARIANCE = 1e-20


def wilson(share: float, subjects: float) -> Interval:
    share, pull = min(max(share, 0.0), 1.0), Z**2 / subjects
    middle, reach = share + pull / 2, math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return max(min((middle - reach) / (1 + pull), share), 0.0), min(
        max((middle + reach) / (1 + pull), share), 1.0
    )


def around(share: float, variance: float, patients: float) -> Interval:
    """A figure that no subject varies, such as a perfect one, is as sure as its patients are many."""
    spread = share * (1 - share)
    return wilson(share, spread / variance if min(variance, spread) > NO_VARIANCE else patients)


def noised_auc(auc: float, rankings: Sequence[Ranking], noise: float) -> Interval:
    """A normal interval for the mean of the classes' AUCs, where each count has noise of this deviation.

    Noise can carry an AUC past one, so Wilson's does not apply.
    """
    sampled, noised = [], []
    for ranking in (each.without_negatives() for each in rankings if each.two_sided):
        sides = zip((ranking.others, ranking.own), ranking.placements(), strict=True)
        noised.append(sum((((placed - ranking.auc()) / side.sum()) ** 2).sum() for side, placed in sides))
        sampled.append(ranking.auc_variance() ** 0.5)
    reach = Z * math.sqrt(np.mean(sampled) ** 2 + noise**2 * np.mean(noised) / len(noised))
    middle = min(max(auc, 0.0), 1.0)
    return max(middle - reach, 0.0), min(middle + reach, 1.0)


@dataclass(frozen=True)
class Estimate:
    """A figure between zero and one."""

    value: float
    influence: np.ndarray  # [patients]: how far each one moves it
    patients: int  # that it rests on

    @classmethod
    def ratio(cls, above: np.ndarray, below: np.ndarray, owners: np.ndarray) -> Self | None:
        """Of two sums over the subjects. `owners` numbers each subject's patient from zero."""
        tops, bottoms = np.bincount(owners, above), np.bincount(owners, below)
        if not bottoms.any():
            return None
        value = float(tops.sum() / bottoms.sum())
        return cls(value, (tops - value * bottoms) / bottoms.sum(), int(np.count_nonzero(bottoms)))

    @classmethod
    def auc(cls, ranking: Ranking, levels: np.ndarray, own: np.ndarray, owners: np.ndarray) -> Self | None:
        if not ranking.two_sided:
            return None
        sides = zip((~own, own), ranking.placements(), strict=True)
        others, its = (cls.ratio(side * placed[levels], side, owners) for side, placed in sides)
        assert others and its
        return cls(its.value, others.influence + its.influence, min(others.patients, its.patients))

    @classmethod
    def mean(cls, estimates: Sequence[Self | None]) -> Self | None:
        if not (parts := [each for each in estimates if each]):
            return None
        influence = np.mean([each.influence for each in parts], axis=0)
        return cls(sum(each.value for each in parts) / len(parts), influence, min(e.patients for e in parts))

    def interval(self) -> Interval:
        return around(self.value, float(self.influence @ self.influence), self.patients)
