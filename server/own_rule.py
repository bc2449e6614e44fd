"""A user's own aggregation rule. Unlike the built-in ones, it needs every site's update at once."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.packing import Arrays
from fedquilt.shared_models.study.own import Own


@dataclass(frozen=True)
class Updates:
    """One round's changes to one component, from the sites that trained it."""

    changes: np.ndarray  # [sites, parameters]
    weights: np.ndarray  # [sites]; the built-in rule is the mean of `changes` with these weights
    sites: tuple[str, ...]
    component: str  # such as `shared`, `tokenizer/labs` or `expert/3`
    round: int  # of this stage, from 1


class OwnRule:
    def __init__(self, own: Own) -> None:
        self._label, self._combine = own.label, own.supplied("aggregation")

    def changes(self, sent: Mapping[str, tuple[Arrays, Mapping[str, float]]], number: int) -> Arrays:
        """Each component's. A site has sent, by component, its change times its weight, and the weight."""
        held: dict[str, dict[str, tuple[np.ndarray, float]]] = {}
        for site, (sums, weights) in sent.items():
            for name, weight in weights.items():
                if weight > 0:
                    held.setdefault(name, {})[site] = sums[name] / weight, weight
        changes = {}
        for name, by_site in held.items():
            each, counts = (np.array(column, dtype=float) for column in zip(*by_site.values(), strict=True))
            changes[name] = self._checked(Updates(each, counts, tuple(by_site), name, number))
        return changes

    def _checked(self, updates: Updates) -> np.ndarray:
        change, size = np.asarray(self._combine(updates), dtype=float), updates.changes.shape[1]
        if change.shape != (size,) or not np.isfinite(change).all():
            raise UserError(
                f"In round {updates.round}, {self._label} must return {size:,} finite numbers for "
                f"'{updates.component}', one per column of updates.changes. It gave shape "
                f"{list(change.shape)}, from {len(updates.sites)} sites."
            )
        return change
