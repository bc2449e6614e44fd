"""The direct path: a linear term from each measured modality's columns to its evidence."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from fedquilt.shared_models.inputs import FLAG_DEVIATION, Shape
from fedquilt.shared_models.networks.contract import Batch, Output, component
from fedquilt.shared_models.networks.layers import Linear
from fedquilt.shared_models.networks.pieces import Pieces
from fedquilt.shared_models.networks.rows import Rows

INTERCEPT = "intercept"


class DirectPath(nn.Module):
    """Its parameters, in order, are one [features, classes] matrix, with a block of rows per component.

    The last block is the intercept: a term for each modality's absence, and a constant. A modality whose
    encoder is trained has no inputs here, and so no block.
    """

    def __init__(self, shapes: Mapping[str, Shape], classes: int, pieces: int) -> None:
        super().__init__()
        curves = [Pieces(shape, pieces, reach=2.0, gain=1.25) for shape in shapes.values()]
        self.curves = nn.ModuleList(curves)
        self.names = [component("direct", name) for name in shapes]
        self.blocks = {
            name: shape.inputs + curve.outputs
            for name, shape, curve in zip(self.names, shapes.values(), curves, strict=True)
            if shape.inputs
        }
        self.blocks[INTERCEPT] = len(shapes) + 1
        self.terms = nn.ModuleList(
            Linear(name, features, classes, bias=False, gain=0.0) for name, features in self.blocks.items()
        )

    def features(self, batch: Batch) -> dict[str, Tensor]:
        """[subjects, features] for each block that the batch can have."""
        tables = zip(self.names, self.curves, batch.values, strict=True)
        features = {
            name: torch.cat([x, curve(x)], dim=1)
            for name, curve, x in tables
            if x is not None and name in self.blocks
        }
        absent = (~batch.present).to(next(self.parameters()).dtype) / FLAG_DEVIATION
        return features | {INTERCEPT: torch.cat([absent, absent.new_ones(len(batch), 1)], dim=1)}

    def forward(self, batch: Batch, rows: Rows) -> Output:
        features = self.features(batch)
        layers = zip(self.blocks, self.terms, strict=True)
        terms = {name: term(features[name], rows) for name, term in layers if name in features}
        intercept = terms[INTERCEPT]
        evidence = torch.stack([terms.get(name, torch.zeros_like(intercept)) for name in self.names], dim=1)
        return Output(intercept + evidence.sum(1), evidence)

    @torch.no_grad()
    def worth(self, batch: Batch) -> Tensor:
        """What the logits would lose without each modality. [subjects, modalities, classes]"""
        if_absent = next(self.terms[-1].parameters())[0, :-1] / FLAG_DEVIATION
        return (self(batch, Rows.of(batch.present)).evidence - if_absent) * batch.present[..., None]
