"""Linear pieces of a number, from which one linear layer can make a curve or a threshold."""

import torch
from torch import Tensor, nn

from fedquilt.shared_models.inputs import INPUT_LIMIT, Shape

# A modality with more numbers than this has too few subjects per column to fit a curve to each.
MOST_NUMBERS = 48


class Pieces(nn.Module):
    """How far each number has gone through each of `count` intervals, from zero.

    The inner intervals divide [-reach, reach] evenly. A missing number is zero, and so are its pieces.
    """

    offset: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, shape: Shape, count: int, reach: float, gain: float = 1.0) -> None:
        super().__init__()
        self.numbers = shape.numbers if count > 1 and shape.numbers <= MOST_NUMBERS else 0
        self.outputs = self.numbers * count
        self.gain = gain
        edges = torch.linspace(-reach, reach, max(count, 1) + 1)
        edges[0], edges[-1] = -INPUT_LIMIT, INPUT_LIMIT
        offset = torch.zeros(()).clamp(edges[:-1], edges[1:])
        self.register_buffer("offset", offset, persistent=False)
        self.register_buffer("low", edges[:-1] - offset, persistent=False)
        self.register_buffer("high", edges[1:] - offset, persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        """[subjects, inputs] to [subjects, outputs]."""
        pieces = (inputs[:, : self.numbers, None] - self.offset).clamp_(self.low, self.high).flatten(1)
        return pieces if self.gain == 1 else pieces.mul_(self.gain)
