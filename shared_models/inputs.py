"""From a table's cells to a network's inputs, with scaling that is fitted across sites."""

from dataclasses import dataclass

import numpy as np

from fedquilt.shared_models.study import Modality

SQUASH_LIMIT = 3.0
INPUT_LIMIT = 6.0
FLAG_DEVIATION = 0.5


@dataclass(frozen=True)
class Shape:
    """A modality's inputs: its numbers, then a missing flag per number, then a flag per category.

    An image's numbers are its encoder's features. None is missing on its own, so it has no flags.
    An image whose encoder is trained has no inputs to scale: its pixels go straight to the network.
    """

    numbers: int
    flags: int
    image: bool = False  # also true of hashed genotypes, which are features in the same way

    @classmethod
    def of(cls, modality: Modality) -> "Shape":
        if modality.has_features:
            return cls(modality.width if modality.frozen else 0, 0, image=True)
        numbers = modality.levels.count(0)
        return cls(numbers, numbers + sum(modality.levels))

    @property
    def inputs(self) -> int:
        return self.numbers + self.flags


def numbers_of(modality: Modality, table: np.ndarray) -> np.ndarray:
    """A table's number columns, held to their declared ranges. [subjects, numbers]

    An image's features are scaled to a mean square of one, which gives them a size that is known beforehand.
    """
    if not modality.frozen:
        return table[:, :0]
    if modality.has_features:
        return table / np.sqrt(np.square(table).mean(1, keepdims=True)).clip(min=1e-12)
    columns = [column for column in modality.columns.values() if not column.levels]
    ranges = np.array([column.range or (-np.inf, np.inf) for column in columns]).reshape(-1, 2)
    return table[:, np.array(modality.levels) == 0].clip(ranges[:, 0], ranges[:, 1])


def flags_of(modality: Modality, table: np.ndarray) -> np.ndarray:
    """Whether each number is missing, then whether each category holds. [subjects, flags]"""
    if modality.has_features:
        return np.zeros((len(table), 0), bool)
    levels = np.array(modality.levels)
    column = np.repeat(np.arange(len(levels)), levels)
    code = np.arange(len(column)) - np.repeat(levels.cumsum() - levels, levels)
    return np.hstack([np.isnan(table[:, levels == 0]), table[:, column] == code])


@dataclass(frozen=True)
class Scaling:
    """One modality's scaling: squash each number about its median, then standardise every input.

    An input that did not vary in training has a gain of zero, so that it cannot sway a prediction.
    """

    centre: np.ndarray  # [numbers]
    spread: np.ndarray  # [numbers]
    mean: np.ndarray  # [inputs]
    gain: np.ndarray  # [inputs]

    def squashed(self, modality: Modality, table: np.ndarray) -> np.ndarray:
        """The inputs before they are standardised. A missing number is NaN. [subjects, inputs]"""
        with np.errstate(over="ignore"):
            numbers = np.arcsinh((numbers_of(modality, table) - self.centre) / self.spread)
        return np.hstack([numbers.clip(-SQUASH_LIMIT, SQUASH_LIMIT), flags_of(modality, table)])

    def apply(self, modality: Modality, table: np.ndarray, present: np.ndarray) -> np.ndarray:
        """The inputs, with zero for a missing number and for a subject that lacks the modality."""
        inputs = ((self.squashed(modality, table) - self.mean) * self.gain).clip(-INPUT_LIMIT, INPUT_LIMIT)
        return np.where(present[:, None] & ~np.isnan(inputs), inputs, 0).astype(np.float32)
