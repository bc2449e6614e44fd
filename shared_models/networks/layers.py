"""The only layers that hold parameters. Each knows its components, and which subject owns each row.

A layer holds one or more groups, such as one per modality or expert. Each belongs to a component.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedquilt.shared_models.networks.grouped import UnevenLinear, is_even
from fedquilt.shared_models.networks.rows import Rows


class Layer(nn.Module):
    def __init__(self, components: str | Sequence[str], shape: tuple[int, ...], bound: float) -> None:
        super().__init__()
        self.components = (components,) if isinstance(components, str) else tuple(components)
        self.bound = bound
        self.weight = nn.Parameter(torch.zeros(len(self.components), *shape))

    def initialise(self, generator: torch.Generator) -> None:
        nn.init.uniform_(self.weight, -self.bound, self.bound, generator=generator)


class Linear(Layer):
    """[rows, ..., inputs] to [rows, ..., outputs], where each group's rows get that group's weights.

    Where the groups are of one size, the rows may also lie on two axes, as [groups, rows of each, ...].
    """

    def __init__(
        self, components: str | Sequence[str], inputs: int, outputs: int, bias: bool = True, gain: float = 1.0
    ) -> None:
        super().__init__(components, (inputs, outputs), gain / math.sqrt(inputs))
        self.bias = nn.Parameter(torch.zeros(len(self.components), 1, outputs)) if bias else None

    def forward(self, values: Tensor, rows: Rows) -> Tensor:
        groups, inputs, outputs = self.weight.shape
        weight: Tensor = self.weight
        bias: Tensor | None = self.bias
        if groups > 1 and not is_even(rows.counts):
            tokens, learns = math.prod(values.shape[1:-1]), rows.learns and rows.calls is None
            counts = [count * tokens for count in rows.counts]
            flat = UnevenLinear.apply(values.reshape(-1, inputs), weight, bias, counts, learns)
        else:
            if not rows.learns:
                weight, bias = weight.detach(), None if bias is None else bias.detach()
            if values.dtype != weight.dtype:
                weight, bias = weight.to(values.dtype), None if bias is None else bias.to(values.dtype)
            stacked = _shaped(values, (groups, values.numel() // (groups * inputs), inputs))
            flat = stacked.bmm(weight) if bias is None else bias.baddbmm(stacked, weight)
        return rows.record(self, values, _shaped(flat, (*values.shape[:-1], outputs)))


class Learned(Layer):
    """A learned constant, such as positions or queries, as [rows, ...] with a copy for each row."""

    def forward(self, rows: Rows) -> Tensor:
        groups, *shape = self.weight.shape
        if groups == 1 or is_even(rows.counts):
            copies = self.weight[:, None].expand(groups, len(rows.subjects) // groups, *shape).flatten(0, 1)
        else:
            copies = self.weight.index_select(0, torch.repeat_interleave(torch.tensor(rows.counts)))
        return rows.record(self, None, copies)

    def broadcast(self, rows: Rows) -> Tensor:
        """[groups, 1, ...], or in a private step [groups, subjects, ...]. `rows` has a row per subject."""
        groups = len(self.components)
        if rows.calls is None:
            return self.weight[:, None]
        return self(rows.repeated(groups)).unflatten(0, (groups, -1))


class Block(Layer):
    """Any function of each row alone, with one group. A private step runs it again for each patient."""

    def compute(self, values: Tensor) -> Tensor:
        """It may draw no random number, and no row of its result may depend on another row."""
        raise NotImplementedError

    def forward(self, values: Tensor, rows: Rows) -> Tensor:
        if rows.calls is None:
            return self.compute(values)
        with torch.no_grad():
            outputs = self.compute(values)
        return rows.record(self, values, outputs.requires_grad_())


def _shaped(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Even a reshape that changes nothing costs a small network a step of the backward pass."""
    return values if values.shape == shape else values.reshape(shape)


def each_modality(layer: Linear, values: Tensor, rows: Rows) -> Tensor:
    """Apply a layer that has a group per modality to [subjects, modalities, inputs]."""
    return layer(values.transpose(0, 1), rows.repeated(values.shape[1])).transpose(0, 1)


def mean_token(tokens: Tensor) -> Tensor:
    """[..., tokens, width] to [..., width]. The gradient of `mean` would be divided once for each token."""
    return tokens.squeeze(-2) if tokens.shape[-2] == 1 else tokens.sum(-2) / tokens.shape[-2]


def normalise(values: Tensor) -> Tensor:
    """Layer normalisation with no gain or shift of its own: the linear layer that follows has both."""
    return functional.layer_norm(values, values.shape[-1:])


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of [subjects, modalities, width] over a mask's modalities, and zero where there is none."""
    shares = mask / mask.sum(1, keepdim=True).clamp(min=1)
    return (values * shares[..., None]).sum(1)
