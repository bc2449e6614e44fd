"""L-BFGS (Liu and Nocedal, 1989) on many convex problems at once, with one gradient a round.

There is no line search, since each trial would cost a round: a step that fails is halved in the next.
Arrays are [problems, parameters] or [problems].
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

MEMORY = 8
FIRST_STEP = 0.1
LEAST_CURVATURE = 1e-10


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("pi,pi->p", first, second)[:, None]


@dataclass(frozen=True)
class Search:
    trial: np.ndarray  # the point at which to ask for the loss and gradient
    best: np.ndarray
    loss: np.ndarray  # at `best`
    gradient: np.ndarray  # at `best`
    stride: np.ndarray  # [problems, 1]
    scale: np.ndarray  # [problems, 1]
    moves: np.ndarray  # [memory, problems, parameters], oldest first
    turns: np.ndarray  # how the gradient changed over each move
    inverses: np.ndarray  # [memory, problems, 1]: 1 / (move . turn), or zero for a pair to ignore

    @classmethod
    def at(cls, point: np.ndarray) -> Self:
        ones, memory = np.ones_like(point[:, :1]), np.zeros((0, *point.shape), dtype=point.dtype)
        unknown = np.full(len(point), np.inf)
        return cls(point, point, unknown, np.zeros_like(point), ones, ones, memory, memory, memory[..., :1])

    def restarted(self) -> Self:
        """Forget the best point's loss, for when the objective has changed."""
        return replace(self, loss=np.full_like(self.loss, np.inf))

    def step(self, loss: np.ndarray, gradient: np.ndarray, diagonal: np.ndarray) -> Self:
        """Take in the loss and gradient at `trial`. `diagonal` roughly inverts the Hessian's diagonal."""
        move, turn = self.trial - self.best, gradient - self.gradient
        curvature = _dot(move, turn)
        usable = (curvature > LEAST_CURVATURE) & np.isfinite(self.loss)[:, None]
        inverse = np.divide(1, curvature, out=np.zeros_like(curvature), where=usable)
        scale = np.divide(curvature, _dot(turn, diagonal * turn), out=self.scale.copy(), where=usable)
        moves, turns, inverses = (
            np.concatenate([old[1 - MEMORY :], new[None]])
            for old, new in ((self.moves, move), (self.turns, turn), (self.inverses, inverse))
        )

        better = (loss <= self.loss)[:, None]
        best, gradient = np.where(better, self.trial, self.best), np.where(better, gradient, self.gradient)
        stride = np.where(better, 1 if len(self.moves) else FIRST_STEP, self.stride / 2).astype(best.dtype)

        direction, shares = gradient.copy(), []
        for move, turn, inverse in zip(moves[::-1], turns[::-1], inverses[::-1], strict=True):
            shares.append(inverse * _dot(move, direction))
            direction -= shares[-1] * turn
        direction *= diagonal * scale
        for move, turn, inverse, share in zip(moves, turns, inverses, shares[::-1], strict=True):
            direction += (share - inverse * _dot(turn, direction)) * move
        trial, loss = best - stride * direction, np.minimum(loss, self.loss)
        return type(self)(trial, best, loss, gradient, stride, scale, moves, turns, inverses)
