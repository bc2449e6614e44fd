"""A plain baseline: concatenate the modalities' tokens, and apply a multilayer perceptron."""

from collections.abc import Mapping

from torch.nn import functional

from fedquilt.shared_models.inputs import Shape
from fedquilt.shared_models.networks.contract import SHARED, Batch, Core, Output
from fedquilt.shared_models.networks.layers import Linear
from fedquilt.shared_models.networks.rows import Rows
from fedquilt.shared_models.networks.tokenizers import build_tokenizers, drop_modalities, with_noise
from fedquilt.shared_models.study import ModelSettings


class Mlp(Core):
    """A missing modality is zeros. All evidence is shared, since nothing here tells the modalities apart."""

    replayable = True

    def __init__(self, shapes: Mapping[str, Shape], classes: int, settings: ModelSettings) -> None:
        super().__init__()
        self.settings = settings
        self.tokenizers = build_tokenizers(shapes, settings)
        self.hidden = Linear(SHARED, len(shapes) * settings.tokens * settings.width, 2 * settings.width)
        self.head = Linear(SHARED, 2 * settings.width, classes)

    def forward(self, batch: Batch, rows: Rows) -> Output:
        visible = drop_modalities(batch.present, self.settings.modality_dropout, rows)
        tokens = self.tokenizers(with_noise(batch, rows), rows) * visible[..., None, None]
        hidden = functional.gelu(self.hidden(tokens.flatten(1), rows))
        logits = self.head(rows.dropout(hidden, self.settings.dropout), rows)
        return Output(logits, logits.new_zeros(*visible.shape, logits.shape[1]), visible=visible)
