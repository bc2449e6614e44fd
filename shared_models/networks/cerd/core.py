"""CERD's blocks, joined as in the paper's Figure 1."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from fedquilt.shared_models.inputs import Shape
from fedquilt.shared_models.networks.cerd.backbone import Encoder, Experts
from fedquilt.shared_models.networks.cerd.decomposition import Decomposition, PlainHead
from fedquilt.shared_models.networks.cerd.reconstruction import Fill, Generators, StaticFill
from fedquilt.shared_models.networks.contract import SHARED, Batch, Core, Output
from fedquilt.shared_models.networks.layers import Learned
from fedquilt.shared_models.networks.routing import is_large
from fedquilt.shared_models.networks.rows import Rows
from fedquilt.shared_models.networks.tokenizers import build_tokenizers, drop_modalities, with_noise
from fedquilt.shared_models.study import ModelSettings


class Cerd(Core):
    replayable = True

    def __init__(self, shapes: Mapping[str, Shape], classes: int, settings: ModelSettings) -> None:
        super().__init__()
        sparse = is_large(settings)
        self.settings = settings
        self.tokenizers = build_tokenizers(shapes, settings)
        self.positions = Learned(SHARED, (len(shapes), settings.tokens, settings.width), bound=0.5)
        self.fill: nn.Module | None = None
        if settings.reconstruction == "generate" and len(shapes) > 1:
            self.fill = Generators(list(shapes), classes, settings, sparse)
            self.reconstructs = settings.decomposition
        elif settings.reconstruction == "static":
            self.fill = StaticFill(list(shapes), settings)
        self.encoder = Encoder(settings)
        self.experts = Experts(settings, sparse)
        self.head = (
            Decomposition(len(shapes), classes, settings)
            if settings.decomposition
            else PlainHead(classes, settings)
        )

    @torch.no_grad()
    def scale_stand_ins(self, factors: Tensor) -> None:
        if isinstance(self.fill, Generators) and self.fill.stand_in is not None:
            for parameter in self.fill.stand_in.parameters():
                parameter.mul_(factors[:, None, None])

    def forward(self, batch: Batch, rows: Rows) -> Output:
        visible = drop_modalities(batch.present, self.settings.modality_dropout, rows)
        tokens = self.tokenizers(with_noise(batch, rows), rows)
        positions = self.positions.broadcast(rows).squeeze(0)
        if self.fill is None:
            fill, known = Fill(torch.zeros_like(tokens)), visible
        else:
            fill, known = self.fill(tokens, positions, batch, visible, rows), torch.ones_like(visible)
        completed = torch.where(visible[..., None, None], tokens, fill.tokens) + positions
        encoded = self.encoder(completed, known if self.fill is None else None, rows)
        mixture = self.experts(encoded, visible, rows)
        logits, evidence = self.head(mixture.features, known, rows)
        penalty = self.settings.reconstruction_weight * fill.loss + mixture.loss
        return Output(logits, evidence, penalty, fill.usage | mixture.usage, fill.stand_in, visible=visible)
