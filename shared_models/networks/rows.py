"""One pass through a network: which subject owns each row, and where its randomness comes from."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn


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

    def on(self, device: torch.device) -> "Draws":
        """The draws for a network on this device."""
        return self if device.type == "cpu" else DeviceDraws(self._generator, device)


class DeviceDraws(Draws):
    """Numbers that are drawn where they are used, by a generator that the host's has seeded."""

    def __init__(self, generator: np.random.Generator, device: torch.device) -> None:
        super().__init__(generator)
        self._device = device
        self.generator = torch.Generator(device).manual_seed(int(generator.integers(2**63)))

    def bytes(self, shape: tuple[int, ...]) -> Tensor:
        return torch.randint(256, shape, generator=self.generator, dtype=torch.uint8, device=self._device)

    def normal(self, shape: tuple[int, ...]) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self._device)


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

    subjects: Tensor  # [rows], on the host wherever the network is
    counts: tuple[int, ...]  # how many rows belong to each group of a layer, in order
    draws: Draws | None = None  # None outside training
    calls: list[Call] | None = None  # None outside a private step
    learns: bool = True  # whether a linear layer's weights get this call's gradient
    mixed: bool = False  # whether a large network's products are taken in bfloat16

    @classmethod
    def of(cls, present: Tensor, draws: Draws | None = None, calls: list[Call] | None = None) -> Self:
        """One row per subject of a batch."""
        return cls(torch.arange(len(present)), (len(present),), draws, calls)

    @property
    def training(self) -> bool:
        return self.draws is not None

    def record(self, layer: nn.Module, inputs: Tensor | None, outputs: Tensor) -> Tensor:
        if self.calls is not None and self.learns:
            self.calls.append(Call(layer, inputs, outputs, self))
        return outputs

    def operand(self, values: Tensor) -> Tensor:
        """The input of a large product. A linear layer computes in the precision of its input."""
        return values.bfloat16() if self.mixed else values

    def frozen(self) -> Self:
        return replace(self, learns=False)

    def repeated(self, groups: int) -> Self:
        """Every subject once for each group."""
        return replace(self, subjects=torch.cat([self.subjects] * groups), counts=self.counts * groups)

    def chance(self, like: Tensor, rate: float) -> Tensor:
        """True at about `rate` of the entries of a [subjects, ...] tensor, and nowhere outside training."""
        if self.draws is None or not rate:
            return torch.zeros_like(like, dtype=torch.bool)
        return self.draws.bytes(like.shape).to(like.device) < _threshold(rate)

    def normal(self, like: Tensor) -> Tensor:
        """Standard Gaussian noise for a [subjects, ...] tensor."""
        assert self.draws is not None
        return self.draws.normal(like.shape).to(like)

    def dropout(self, values: Tensor, rate: float) -> Tensor:
        """Inverted dropout on a [subjects, ...] tensor."""
        if self.draws is None or not rate:
            return values
        kept = self.draws.bytes(values.shape).to(values).lt_(_threshold(1 - rate))
        return values * kept.mul_(1 / (1 - rate))

    def pick_one(self, among: Tensor) -> Tensor:
        """One of each subject's true entries in [subjects, choices], at random."""
        assert self.draws is not None
        digits = self.draws.bytes((len(among), 2)).to(among.device).long()
        rank = ((digits[:, :1] * 256 + digits[:, 1:]) * among.sum(1, keepdim=True)) >> 16
        return among & (among.cumsum(1) == rank + 1)


def _threshold(rate: float) -> int:
    """A random byte is below this at about `rate`."""
    return min(round(rate * 256), 255)
