"""Any FedQuilt network as plain PyTorch, which Opacus's per-sample hooks can run.

The hooks take a layer's first axis for the patient. So each group of a layer becomes a module of its own,
and routing is dense: every expert and generator sees every subject. The weights and losses are the same.
"""

import copy
from collections.abc import Iterator
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedquilt.shared_models.networks import routing
from fedquilt.shared_models.networks.contract import Batch
from fedquilt.shared_models.networks.layers import Learned, Linear
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.networks.rows import Draws, Rows


class PlainLinear(nn.Module):
    def __init__(self, layer: Linear) -> None:
        super().__init__()
        self.groups = nn.ModuleList()
        for index, weight in enumerate(layer.weight.detach()):
            group = nn.Linear(*weight.shape, bias=layer.bias is not None, dtype=weight.dtype)
            group.weight.data.copy_(weight.T)
            if layer.bias is not None:
                group.bias.data.copy_(layer.bias[index, 0])
            self.groups.append(group)

    @property
    def weight(self) -> Tensor:
        """Networks read it for its type and device alone."""
        return self.groups[0].weight

    def forward(self, values: Tensor, rows: Rows) -> Tensor:
        by_subject = values.reshape(len(rows.counts), rows.counts[0], -1, values.shape[-1]).transpose(0, 1)
        outputs = [
            group(part) if rows.learns else functional.linear(part, *(p.detach() for p in group.parameters()))
            for group, part in zip(self.groups, by_subject.chunk(len(self.groups), dim=1), strict=True)
        ]
        return torch.cat(outputs, dim=1).transpose(0, 1).reshape(*values.shape[:-1], -1)

    def gradients(self) -> Iterator[Tensor]:
        yield from (group.weight.grad.T for group in self.groups)
        yield from (group.bias.grad for group in self.groups if group.bias is not None)


class PlainLearned(nn.Module):
    def __init__(self, layer: Learned) -> None:
        super().__init__()
        self.shape = layer.weight.shape[1:]
        self.groups = nn.ModuleList(
            nn.Embedding.from_pretrained(weight.reshape(1, -1).clone(), freeze=False)
            for weight in layer.weight.detach()
        )

    def forward(self, rows: Rows) -> Tensor:
        first = rows.subjects.new_zeros(len(rows.subjects) // len(self.groups), 1)
        return torch.cat([group(first) for group in self.groups]).view(-1, *self.shape)

    def broadcast(self, rows: Rows) -> Tensor:
        return self(rows.repeated(len(self.groups))).unflatten(0, (len(self.groups), -1))

    def gradients(self) -> Iterator[Tensor]:
        yield from (group.weight.grad for group in self.groups)


class Plain(nn.Module):
    """A copy of a network that gives one loss per subject."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self._layers = [
            PlainLinear(layer) if isinstance(layer, Linear) else PlainLearned(layer)
            for layer in network.layers
        ]
        # deepcopy takes what its memo holds for the copy of an object. The flat vectors are not needed.
        memo: dict[int, object] = dict(zip(map(id, network.layers), self._layers, strict=True))
        self.network = copy.deepcopy(network, memo | {id(network.flat): None, id(network.gradient): None})

    def forward(self, batch: Batch, draws: Draws, blend: tuple[float, float]) -> Tensor:
        with patch.object(routing, "SparseRoutes", routing.Routes):
            return self.network(batch, Rows.of(batch.present, draws, []), blend).loss(batch.labels)

    def gradient(self) -> Tensor:
        """In the order of the original's flat vector."""
        return torch.cat([part.flatten() for layer in self._layers for part in layer.gradients()])
