"""The only layers that hold parameters. Each knows its components, and which subject owns each row.

A layer holds one or more groups, such as one per modality or expert. Each belongs to a component.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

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
    """[rows, ..., inputs] to [rows, ..., outputs], where each group's rows get that group's weights."""

    def __init__(
        self, components: str | Sequence[str], inputs: int, outputs: int, bias: bool = True, gain: float = 1.0
    ) -> None:
        super().__init__(components, (inputs, outputs), gain / math.sqrt(inputs))
        self.bias = nn.Parameter(torch.zeros(len(self.components), 1, outputs)) if bias else None

    def forward(self, values: Tensor, rows: Rows) -> Tensor:
        groups, inputs, outputs = self.weight.shape
        weight, bias = (
            (self.weight, self.bias) if rows.learns else (self.weight.detach(), _detached(self.bias))
        )
        if groups == 1 or min(rows.counts) == max(rows.counts):
            stacked = values.reshape(groups, -1, inputs)
            flat = stacked @ weight if bias is None else bias.baddbmm(stacked, weight)
        else:
            biases = [None] * groups if bias is None else bias[:, 0].unbind()
            parts = zip(values.split(list(rows.counts)), weight.mT.unbind(), biases, strict=True)
            flat = torch.cat([functional.linear(*part) for part in parts])
        return rows.record(self, values, flat.view(*values.shape[:-1], outputs))


class Learned(Layer):
    """A learned constant, such as positions or queries, as [rows, ...] with a copy for each row."""

    def forward(self, rows: Rows) -> Tensor:
        if len(self.components) == 1:
            copies = self.weight.expand(len(rows.subjects), *self.weight.shape[1:])
        else:
            counts = torch.tensor(rows.counts, device=self.weight.device)
            copies = self.weight.repeat_interleave(counts, dim=0, output_size=len(rows.subjects))
        return rows.record(self, None, copies)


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


def _detached(values: Tensor | None) -> Tensor | None:
    return None if values is None else values.detach()


def each_modality(layer: Linear, values: Tensor, rows: Rows) -> Tensor:
    """Apply a layer that has a group per modality to [subjects, modalities, inputs]."""
    subjects, modalities, _ = values.shape
    outputs = layer(values.transpose(0, 1).flatten(0, 1), rows.repeated(modalities))
    return outputs.view(modalities, subjects, -1).transpose(0, 1)


def normalise(values: Tensor) -> Tensor:
    """Layer normalisation with no gain or shift of its own: the linear layer that follows has both."""
    return functional.layer_norm(values, values.shape[-1:])


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of [subjects, modalities, width] over a mask's modalities, and zero where there is none."""
    shares = mask / mask.sum(1, keepdim=True).clamp(min=1)
    return (values * shares[..., None]).sum(1)
