"""The coordinator's step: momentum or Adam on the sites' mean change (Reddi et al., 2021)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedquilt.shared_models.study import Federation

SECOND_MOMENT_DECAY = 0.99
ADAM_FLOOR = 1e-4


@dataclass(frozen=True)
class Optimiser:
    weights: np.ndarray
    momentum: np.ndarray | None = None
    squares: np.ndarray | None = None

    def step(self, change: np.ndarray, trained: np.ndarray, settings: Federation) -> Self:
        """Move along `change`. Where `trained` is false, the weight and its moments keep their values."""
        direction, momentum, squares = change, None, None
        idle = np.flatnonzero(~trained)
        if settings.momentum:
            before = np.zeros_like(change) if self.momentum is None else self.momentum
            direction = momentum = settings.momentum * before + change
            momentum[idle] = before[idle]
        if settings.optimiser == "adam":
            # Starting a mean of squares at its first value needs no bias correction, and so no step counts.
            before = np.zeros_like(change) if self.squares is None else self.squares
            decayed = np.where(
                before > 0, before + (1 - SECOND_MOMENT_DECAY) * (change**2 - before), change**2
            )
            squares = np.where(trained, decayed, before)
            direction = (1 - settings.momentum) * direction / (np.sqrt(squares) + ADAM_FLOOR)
        move = settings.learning_rate * direction
        move[idle] = 0
        return type(self)(np.add(move, self.weights, out=move), momentum, squares)


def running_average(average: np.ndarray, weights: np.ndarray, memory: float, done: int) -> np.ndarray:
    """An exponential average that forgets faster at first, so that a short run is not held near its start."""
    return weights + min(memory, done / (done + 3)) * (average - weights)
