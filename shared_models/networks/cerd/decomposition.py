"""Logits as shared evidence plus each modality's own (CERD, section 2.5)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedquilt.shared_models.networks.attention import HIDDEN, SelfAttention
from fedquilt.shared_models.networks.contract import SHARED
from fedquilt.shared_models.networks.layers import Linear, each_modality, masked_mean, normalise
from fedquilt.shared_models.networks.rows import Rows
from fedquilt.shared_models.study import ModelSettings


class Decomposition(nn.Module):
    """Eqs. 9-12, from [subjects, modalities, width] features to logits and per-modality evidence."""

    def __init__(self, modalities: int, classes: int, settings: ModelSettings) -> None:
        super().__init__()
        width, cue = settings.width, settings.width // 2
        self.extractor = SelfAttention(SHARED, width, settings.heads)
        self.cues = Linear([SHARED] * modalities, width, cue)
        self.heads = Linear([SHARED] * modalities, cue, classes, bias=False)
        self.shared_head = Linear(SHARED, width, classes)
        self.weigh_hidden = Linear(SHARED, modalities * cue, width)
        self.weigh = Linear(SHARED, width, modalities)

    def forward(self, features: Tensor, known: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        refined = normalise(features + self.extractor(features, known, rows))  # Eq. 9
        summary = masked_mean(refined, known)
        cues = (
            functional.gelu(each_modality(self.cues, refined - summary[:, None], rows)) * known[..., None]
        )  # Eq. 10
        scores = self.weigh(functional.gelu(self.weigh_hidden(cues.flatten(1), rows)), rows)
        weights = scores.masked_fill(~known, HIDDEN).softmax(1)  # Eq. 12
        evidence = weights[..., None] * each_modality(self.heads, cues, rows)
        return self.shared_head(summary, rows) + evidence.sum(1), evidence  # Eq. 11


class PlainHead(nn.Module):
    """Table 2's network without decomposition: all of its evidence is shared."""

    def __init__(self, classes: int, settings: ModelSettings) -> None:
        super().__init__()
        self.head = Linear(SHARED, settings.width, classes)

    def forward(self, features: Tensor, known: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        logits = self.head(masked_mean(normalise(features), known), rows)
        return logits, torch.zeros_like(logits)[:, None].expand(-1, known.shape[1], -1)
