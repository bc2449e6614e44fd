"""One pass through a network: which subject owns each row, and where its randomness comes from."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

SPARSE_FROM_SUBJECTS = 512


class Draws:
    """The randomness of training. The first axis of each draw is the subjects, so no two share a number."""

    def __init__(self, generator: np.random.Generator) -> None:
        self._generator = generator

    def bytes(self, shape: tuple[int, ...]) -> Tensor:
        """Uniform on 0 to 255, which is many times cheaper than floats and fine enough for dropout."""
        count = math.prod(shape)
        words = self._generator.bit_generator.random_raw(count // 8 + 1)
        return torch.from_numpy(words.view(np.uint8)[:count].reshape(shape))

    def normal(self, shape: tuple[int, ...]) -> Tensor:
        return torch.from_numpy(self._generator.standard_normal(shape, dtype=np.float32))


@dataclass(frozen=True)
class Call:
    """One call of a layer, kept so that a private step can tell each patient's gradient apart."""

    layer: nn.Module
    inputs: Tensor | None
    outputs: Tensor
    rows: "Rows"


@dataclass(frozen=True)
class Rows:
    """Says which subject owns each entry of a tensor's first axis. Every layer call takes one."""

    subjects: Tensor  # [rows]
    counts: tuple[int, ...]  # how many rows belong to each group of a layer, in order
    draws: Draws | None = None  # None outside training
    calls: list[Call] | None = None  # None outside a private step
    learns: bool = True  # whether a linear layer's weights get this call's gradient

    @classmethod
    def of(cls, present: Tensor, draws: Draws | None = None, calls: list[Call] | None = None) -> Self:
        """One row per subject of a batch."""
        return cls(torch.arange(len(present), device=present.device), (len(present),), draws, calls)

    @property
    def training(self) -> bool:
        return self.draws is not None

    def record(self, layer: nn.Module, inputs: Tensor | None, outputs: Tensor) -> Tensor:
        if self.calls is not None and self.learns:
            self.calls.append(Call(layer, inputs, outputs, self))
        return outputs

    def frozen(self) -> Self:
        return replace(self, learns=False)

    def repeated(self, groups: int) -> Self:
        """Every subject once for each group."""
        return replace(self, subjects=self.subjects.repeat(groups), counts=self.counts * groups)

    def routed(self, wanted: Tensor, sparse: bool) -> tuple[Self, Tensor]:
        """Rows for the wanted [subjects, groups] pairs, and each row's group.

        Unless `sparse`, every pair gets a row: one batched product is quicker for a small network,
        until it predicts for many subjects at once.
        """
        groups = wanted.shape[1]
        if not sparse and (self.training or len(wanted) < SPARSE_FROM_SUBJECTS):
            group = torch.arange(groups, device=wanted.device).repeat_interleave(len(wanted))
            return self.repeated(groups), group
        group, subjects = wanted.T.nonzero(as_tuple=True)
        return replace(self, subjects=subjects, counts=tuple(wanted.sum(0).tolist())), group

    def chance(self, like: Tensor, rate: float) -> Tensor:
        """True at about `rate` of the entries of a [subjects, ...] tensor, and nowhere outside training."""
        if self.draws is None or not rate:
            return torch.zeros_like(like, dtype=torch.bool)
        return self.draws.bytes(like.shape).to(like.device) < min(round(rate * 256), 255)

    def normal(self, like: Tensor) -> Tensor:
        """Standard Gaussian noise for a [subjects, ...] tensor."""
        assert self.draws is not None
        return self.draws.normal(like.shape).to(like)

    def dropout(self, values: Tensor, rate: float) -> Tensor:
        """Inverted dropout on a [subjects, ...] tensor."""
        if self.draws is None or not rate:
            return values
        kept = self.chance(values, 1 - rate).view(torch.uint8).to(values.dtype)
        return values * kept.mul_(1 / (1 - rate))

    def pick_one(self, among: Tensor) -> Tensor:
        """One of each subject's true entries in [subjects, choices], at random."""
        assert self.draws is not None
        digits = self.draws.bytes((len(among), 2)).to(among.device).long()
        rank = ((digits[:, :1] * 256 + digits[:, 1:]) * among.sum(1, keepdim=True)) >> 16
        return among & (among.cumsum(1) == rank + 1)
