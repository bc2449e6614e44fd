"""The encoder and the sparse mixture of experts (CERD, section 2.4)."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedquilt.shared_models.networks.attention import FeedForward, SelfAttention
from fedquilt.shared_models.networks.contract import SHARED, component
from fedquilt.shared_models.networks.layers import Linear, masked_mean, mean_token, normalise
from fedquilt.shared_models.networks.routing import route
from fedquilt.shared_models.networks.rows import Rows
from fedquilt.shared_models.study import ModelSettings

BALANCE_WEIGHT = 0.01
SPARSE_FROM_PAIRS = 2048  # of a subject and a modality: from here, even small experts skip unwanted rows


class Encoder(nn.Module):
    """Eq. 5: one pre-norm transformer layer over [subjects, modalities, tokens, width]."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.dropout = settings.dropout
        self.attention = SelfAttention(SHARED, settings.width, settings.heads)
        self.feed_forward = FeedForward(SHARED, settings.width, settings.feed_forward * settings.width)

    def forward(self, tokens: Tensor, known: Tensor | None, rows: Rows) -> Tensor:
        visible = None if known is None else known.repeat_interleave(tokens.shape[2], dim=1)
        hidden = tokens.flatten(1, 2)
        hidden = hidden + rows.dropout(self.attention(hidden, visible, rows), self.dropout)
        hidden = hidden + rows.dropout(self.feed_forward(hidden, rows), self.dropout)
        return hidden.view(tokens.shape)


@dataclass(frozen=True)
class Mixture:
    features: Tensor  # [subjects, modalities, width]
    loss: Tensor | float = 0.0  # [subjects]
    usage: dict[str, Tensor] = field(default_factory=dict)


class Experts(nn.Module):
    """Eqs. 6-8. With no experts, as in Table 2, all subjects share one feed-forward path.

    Eq. 8 gives the router no gradient, so the top k are weighted by their renormalised probabilities.
    The usual balancing loss couples subjects; each subject's own divergence from even routing does not.
    """

    def __init__(self, settings: ModelSettings, sparse: bool) -> None:
        super().__init__()
        self.settings = settings
        self.sparse = sparse
        self.names = [component("expert", index) for index in range(settings.experts)]
        self.router = Linear(SHARED, settings.width, settings.experts) if settings.experts else None
        self.widen = Linear(self.names or SHARED, settings.width, 2 * settings.width)
        self.narrow = Linear(self.names or SHARED, 2 * settings.width, settings.width)

    def forward(self, tokens: Tensor, visible: Tensor, rows: Rows) -> Mixture:
        pooled, tokens = mean_token(tokens), normalise(tokens)
        if self.router is None:
            return Mixture(pooled + rows.dropout(self._apply_experts(tokens, rows), self.settings.dropout))

        scores = self.router(masked_mean(mean_token(tokens), visible), rows).log_softmax(1)  # Eqs. 6 and 7
        top = scores.topk(self.settings.top_k, dim=1).indices
        chosen = torch.zeros_like(scores, dtype=torch.bool).scatter_(1, top, True)
        shares = scores.masked_fill(~chosen, -torch.inf).softmax(1)

        routes = route(chosen, rows, self.sparse or visible.numel() >= SPARSE_FROM_PAIRS)
        outputs = routes.table(self._apply_experts(routes.of_subjects(rows.operand(tokens)), routes.rows))
        mixed = (outputs * shares[..., None, None]).sum(1)  # Eq. 8
        features = pooled + rows.dropout(mixed, self.settings.dropout)
        return Mixture(
            features, -BALANCE_WEIGHT * scores.mean(1), dict(zip(self.names, chosen.T, strict=True))
        )

    def _apply_experts(self, tokens: Tensor, rows: Rows) -> Tensor:
        """Pooling each modality's tokens before the last linear layer is exact, and cheaper."""
        return self.narrow(mean_token(functional.gelu(self.widen(tokens, rows))), rows)
