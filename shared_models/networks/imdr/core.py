"""IMDR's blocks, joined as in the paper's Figure 2."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from fedquilt.shared_models.inputs import Shape
from fedquilt.shared_models.networks.contract import SHARED, Batch, Core, Output, component
from fedquilt.shared_models.networks.imdr.disentangling import Club, Disentangler
from fedquilt.shared_models.networks.imdr.distillation import relation_divergence, softened_divergence
from fedquilt.shared_models.networks.imdr.distributions import JointDistribution
from fedquilt.shared_models.networks.imdr.proxies import Proxies
from fedquilt.shared_models.networks.layers import Linear, each_modality, masked_mean, mean_token
from fedquilt.shared_models.networks.routing import is_large
from fedquilt.shared_models.networks.rows import Rows
from fedquilt.shared_models.networks.tokenizers import build_tokenizers, drop_modalities, with_noise
from fedquilt.shared_models.study import ModelSettings


class Imdr(Core):
    """The teacher sees all that a subject has. The student sees that with modalities dropped or noised.

    Either the teacher is an earlier stage's network, or the network teaches itself within each step.
    """

    replayable = True

    def __init__(self, shapes: Mapping[str, Shape], classes: int, settings: ModelSettings) -> None:
        super().__init__()
        names, width = list(shapes), settings.width
        self.settings = settings
        self.tokenizers = build_tokenizers(shapes, settings)
        self.proxies = Proxies(names, classes, settings.proxies, width) if settings.proxies else None
        self.joint = JointDistribution(names, width) if settings.distributions else None
        self.disentangler = (
            Disentangler(width, settings.heads, is_large(settings)) if settings.disentangle else None
        )
        self.club = Club(names, width) if settings.disentangle else None
        # One linear classifier over the concatenation, in pieces, so that each piece's logits are its
        # evidence.
        self.shared_head = Linear(SHARED, width, classes)
        self.heads = Linear([component("tokenizer", name) for name in names], width, classes, bias=False)

    def forward(self, batch: Batch, rows: Rows) -> Output:
        settings = self.settings
        if not rows.training or (settings.distillation == "teacher" and batch.teacher is None):
            return self._view(batch, batch.present, rows)
        visible = drop_modalities(batch.present, settings.modality_dropout, rows)
        if settings.distillation == "none":
            return self._view(with_noise(batch, rows), visible, rows)

        student = self._view(with_noise(batch, rows), visible, rows, regularise=batch.teacher is not None)
        if batch.teacher is not None:
            return replace(student, penalty=student.penalty + self._distil(student, *batch.teacher))
        whole = self._view(batch, batch.present, rows)
        assert whole.features is not None
        taught = student.loss(batch.labels) + self._distil(
            student, whole.features.detach(), whole.logits.detach()
        )
        return replace(whole, penalty=whole.penalty + taught)

    def _view(self, batch: Batch, visible: Tensor, rows: Rows, regularise: bool = True) -> Output:
        settings = self.settings
        tokens = self.tokenizers(batch, rows)
        selected = specific = mean_token(tokens)
        if self.proxies:
            selected, similarity = self.proxies(specific, rows)
        shared = self.joint(selected, visible, rows) if self.joint else masked_mean(selected, visible)
        if self.disentangler:
            to_shared, to_specific = self.disentangler(shared, tokens, visible, rows)
            shared, specific = shared + to_shared, specific + to_specific
        parts = torch.cat([shared[:, None], specific * visible[..., None]], dim=1)
        kept = rows.dropout(parts, settings.dropout)
        evidence = each_modality(self.heads, kept[:, 1:], rows)
        output = Output(
            self.shared_head(kept[:, 0], rows) + evidence.sum(1),
            evidence,
            features=parts.flatten(1),
            visible=visible,
        )
        if not (rows.training and regularise):
            return output

        penalty: Tensor | float = 0.0  # Eq. 16
        if self.club:
            bound, misfit = self.club(parts, visible, rows)
            penalty = settings.information_weight * bound + misfit
        if self.proxies is None:
            return replace(output, penalty=penalty)
        penalty = penalty + settings.proxy_weight * self.proxies.loss(similarity, visible, batch.labels)
        return replace(output, penalty=penalty, usage=self.proxies.usage(visible, batch.labels))

    def _distil(self, student: Output, features: Tensor, logits: Tensor) -> Tensor:
        """Eq. 3, but for its cross-entropy."""
        assert student.features is not None
        temperature = self.settings.temperature
        of_logits = relation_divergence if self.settings.logit_loss == "relations" else softened_divergence
        return softened_divergence(student.features, features, temperature) + of_logits(
            student.logits, logits, temperature
        )
