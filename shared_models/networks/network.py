"""The one network contract. Training, privacy, aggregation and prediction know no network by name."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np
import torch
from torch import nn

from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.extras import require_extra
from fedquilt.shared_models.inputs import Shape
from fedquilt.shared_models.networks.cerd.core import Cerd
from fedquilt.shared_models.networks.components import Components
from fedquilt.shared_models.networks.contract import Batch, Core, Output
from fedquilt.shared_models.networks.direct import DirectPath
from fedquilt.shared_models.networks.imdr.core import Imdr
from fedquilt.shared_models.networks.layers import Layer
from fedquilt.shared_models.networks.mlp import Mlp
from fedquilt.shared_models.networks.own import OwnCore
from fedquilt.shared_models.networks.rows import Rows
from fedquilt.shared_models.networks.transfer import sent
from fedquilt.shared_models.study import ModelSettings, Protocol
from fedquilt.shared_models.study.own import Own

if TYPE_CHECKING:
    from fedquilt.shared_models.networks.end_to_end import TrainedEncoder

CORES: dict[str, Callable[[Mapping[str, Shape], int, ModelSettings], Core]] = {
    "cerd": Cerd,
    "imdr": Imdr,
    "mlp": Mlp,
}
DIRECT_PIECES = 5


def _encoders(protocol: Protocol) -> dict[str, "TrainedEncoder"]:
    if not protocol.end_to_end:
        return {}
    require_extra("imaging")
    from fedquilt.shared_models.networks.end_to_end import TrainedEncoder

    return {name: TrainedEncoder(name, protocol) for name in protocol.end_to_end}


class Network(nn.Module):
    """A direct path, a core, or both. Parameters are views of one flat vector, the direct path's first."""

    def __init__(
        self, protocol: Protocol, device: torch.device | str = "cpu", dtype: torch.dtype = torch.float32
    ) -> None:
        super().__init__()
        settings, classes = protocol.model, len(protocol.classes)
        shapes = {name: Shape.of(modality) for name, modality in protocol.modalities.items()}
        self.direct = (
            DirectPath(shapes, classes, DIRECT_PIECES if settings.bins else 0) if settings.direct else None
        )
        encoders = _encoders(protocol)
        shapes |= {name: Shape(encoder.outputs, 0, image=True) for name, encoder in encoders.items()}
        self.core = CORES[settings.name](shapes, classes, settings) if settings.name in CORES else None
        if isinstance(settings.name, Own):
            self.core = OwnCore(settings.name, shapes, protocol)
        self._encoders = nn.ModuleList(encoders.values())
        self.encoders = {list(shapes).index(name): encoder for name, encoder in encoders.items()}
        self.to(device, dtype)
        self.layers = [module for module in self.modules() if isinstance(module, Layer)]
        self.components = Components.of(self.layers)
        if self.components.size != sum(parameter.numel() for parameter in self.parameters()):
            raise UserError(
                "The network holds parameters outside `layers`, where they cannot be federated or clipped."
            )
        direct_blocks = self.direct.blocks if self.direct else {}
        self.core_components = tuple(name for name in self.components.slices if name not in direct_blocks)
        self.flat = torch.zeros(self.components.size, device=device, dtype=dtype)
        self.gradient = torch.zeros_like(self.flat)
        start = 0
        for parameter in self.parameters():
            end = start + parameter.numel()
            parameter.data = self.flat[start:end].view(parameter.shape)
            parameter.grad = self.gradient[start:end].view(parameter.shape)
            start = end

    @property
    def reentrant(self) -> bool:
        """Whether threads may call it at once. Encoders and a user's module borrow weights for each call."""
        return not self.encoders and not isinstance(self.core, OwnCore)

    def initial_weights(self, seed: int) -> np.ndarray:
        """Draw the weights afresh. The network must be on the CPU, so that every machine draws the same."""
        generator = torch.Generator().manual_seed(seed)
        self.flat.zero_()
        for layer in self.layers:
            layer.initialise(generator)
        return self.weights()

    def weights(self) -> np.ndarray:
        return self.flat.numpy(force=True).copy()

    def require_fit(self, weights: np.ndarray) -> None:
        """For weights that come from a saved model."""
        if weights.shape != self.flat.shape:
            raise UserError("The model's weights do not fit its study. Restore its folder from a copy.")

    def load(self, weights: np.ndarray) -> None:
        self.flat.copy_(
            sent(torch.from_numpy(np.require(weights, requirements=["C", "W"])), self.flat.device)
        )

    def encoded(self, batch: Batch, rows: Rows) -> Batch:
        """The batch with features in place of the images whose encoders are trained."""
        if not self.encoders:
            return batch
        values, noised = list(batch.values), dict(batch.noised)
        for index, encoder in self.encoders.items():
            table = values[index]
            if table is not None and table.shape[1] != encoder.outputs:
                values[index], *second = encoder.views(batch.images.get(index), rows)
                if second:
                    noised[index] = second[0]
        return replace(batch, values=tuple(values), noised=noised, images={})

    def through_core(self, batch: Batch, rows: Rows) -> Output:
        assert self.core is not None
        return self.core(self.encoded(batch, rows), rows)

    @torch.no_grad()
    def taught(self, batch: Batch, teacher: np.ndarray | None, at_once: int | None = None) -> Batch:
        """The batch with what the core makes of it under an earlier stage's weights, if there are any."""
        if teacher is None or self.core is None:
            return batch
        own, size = self.flat.clone(), at_once or len(batch)
        self.load(teacher)
        parts = (batch.take(slice(first, first + size)) for first in range(0, len(batch), size))
        outputs = [self.through_core(part, Rows.of(part.present)) for part in parts]
        self.flat.copy_(own)
        features = torch.cat([cast(torch.Tensor, output.features) for output in outputs])
        return replace(batch, teacher=(features, torch.cat([output.logits for output in outputs])))

    def forward(self, batch: Batch, rows: Rows, blend: tuple[float, float]) -> Output:
        """The direct path's output and the core's, added with the weights in `blend` where there are both."""
        direct = None if self.direct is None else self.direct(batch, rows)
        core = None if self.core is None else self.through_core(batch, rows)
        if direct is None or core is None:
            return cast(Output, direct or core)
        logits = blend[0] * direct.logits + blend[1] * core.logits
        evidence = blend[0] * direct.evidence + blend[1] * core.evidence
        if core.stand_in is not None:
            logits, evidence = logits + blend[0] * core.stand_in.sum(1), evidence + blend[0] * core.stand_in
        return Output(logits, evidence, core.penalty, core.usage)
