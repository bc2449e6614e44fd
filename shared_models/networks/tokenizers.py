"""Each modality as tokens in one space (CERD, section 2.2)."""

import math
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedquilt.shared_models.inputs import Shape
from fedquilt.shared_models.networks.contract import Batch, component
from fedquilt.shared_models.networks.layers import Learned, Linear, each_modality
from fedquilt.shared_models.networks.pieces import Pieces
from fedquilt.shared_models.networks.rows import Rows
from fedquilt.shared_models.study import ModelSettings

REACH = 3.0
NOISED_SHARE = 0.5
FULL_STRENGTH_INPUTS = 4
FIRST_BIN_GATE, BIN_GATE_PACE = 0.1, 10.0


class _Columns(nn.Module):
    """A dense tokenizer's first layer, over one modality's inputs and the fine bins of its numbers.

    A wide modality is scaled down, or Adam would fit its noise before a narrow one's signal. The bins
    start behind a gate that is nearly shut, and that only a cohort large enough to train for long opens.
    """

    def __init__(self, name: str, shape: Shape, bins: int, outputs: int) -> None:
        super().__init__()
        self.strength = min(1.0, FULL_STRENGTH_INPUTS / shape.inputs)
        self.plain = Linear(name, shape.inputs, outputs, gain=0.5)
        self.bins = Pieces(shape, bins, REACH)
        self.bin_gain = self.strength * bins / (2 * REACH)
        if self.bins.outputs:
            self.fine = Linear(name, self.bins.outputs, outputs, bias=False)
            self.gate = Learned(name, (1,), bound=0.0)

    def forward(self, inputs: Tensor, rows: Rows) -> Tensor:
        hidden = self.plain(inputs * self.strength, rows)
        if not self.bins.outputs:
            return hidden
        gate = (FIRST_BIN_GATE / BIN_GATE_PACE + self.gate.broadcast(rows).squeeze(0)) * (
            BIN_GATE_PACE * self.bin_gain
        )
        return hidden.addcmul(self.fine(self.bins(inputs), rows), gate)


class DenseTokenizers(nn.Module):
    """Two layers over all of a modality's columns. Gives [subjects, modalities, tokens, width]."""

    def __init__(self, shapes: Mapping[str, Shape], settings: ModelSettings) -> None:
        super().__init__()
        names = [component("tokenizer", name) for name in shapes]
        self.settings = settings
        self.hidden = 4 * settings.width
        self.first = nn.ModuleList(
            _Columns(name, shape, settings.bins, self.hidden)
            for name, shape in zip(names, shapes.values(), strict=True)
        )
        self.second = Linear(names, self.hidden, settings.tokens * settings.width)

    def forward(self, batch: Batch, rows: Rows) -> Tensor:
        nothing = self.second.weight.new_zeros(()).expand(len(batch), self.hidden)
        layers = zip(self.first, batch.values, strict=True)
        hidden = torch.stack(
            [nothing if table is None else first(table, rows) for first, table in layers], dim=1
        )
        hidden = rows.dropout(functional.gelu(hidden), self.settings.dropout)
        return each_modality(self.second, hidden, rows).unflatten(2, (self.settings.tokens, -1))


class ChunkTokenizers(nn.Module):
    """The papers' tokenizer: pad the inputs, cut them into a chunk per token, and apply one linear layer."""

    def __init__(self, shapes: Mapping[str, Shape], settings: ModelSettings) -> None:
        super().__init__()
        self.settings = settings
        self.chunks = [math.ceil(shape.inputs / settings.tokens) for shape in shapes.values()]
        self.layers = nn.ModuleList(
            Linear(component("tokenizer", name), chunk, settings.width)
            for name, chunk in zip(shapes, self.chunks, strict=True)
        )

    def forward(self, batch: Batch, rows: Rows) -> Tensor:
        count, tokens = self.settings.tokens, []
        for layer, chunk, table in zip(self.layers, self.chunks, batch.values, strict=True):
            if table is None:
                tokens.append(next(self.parameters()).new_zeros(len(batch), count, self.settings.width))
            else:
                padded = functional.pad(table, (0, count * chunk - table.shape[1]))
                tokens.append(layer(padded.view(len(batch), count, chunk), rows))
        return torch.stack(tokens, dim=1)


def build_tokenizers(shapes: Mapping[str, Shape], settings: ModelSettings) -> nn.Module:
    return (DenseTokenizers if settings.tokenizer == "dense" else ChunkTokenizers)(shapes, settings)


def drop_modalities(present: Tensor, rate: float, rows: Rows) -> Tensor:
    """Modality dropout: which modalities stay visible."""
    return without(present, rows.chance(present, rate))


def without(present: Tensor, lost: Tensor) -> Tensor:
    """A subject that would lose all of its modalities loses none."""
    kept = present & ~lost
    return torch.where(kept.any(1, keepdim=True), kept, present)


def with_noise(batch: Batch, rows: Rows) -> Batch:
    """In training, each modality that has a noised view shows it half of the time."""
    if not (rows.training and batch.noised):
        return batch
    swapped = rows.chance(batch.present, NOISED_SHARE)
    values = list(batch.values)
    for index, noised in batch.noised.items():
        clean = values[index]
        assert clean is not None
        values[index] = torch.where(swapped[:, index, None], noised, clean)
    return replace(batch, values=tuple(values))
