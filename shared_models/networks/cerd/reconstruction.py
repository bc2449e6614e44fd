"""Tokens for the modalities that a subject lacks (CERD, section 2.3), and Table 2's static fill."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedquilt.shared_models.networks.attention import CrossAttention, FeedForward
from fedquilt.shared_models.networks.contract import SHARED, Batch, component
from fedquilt.shared_models.networks.layers import Learned, Linear, mean_token, normalise
from fedquilt.shared_models.networks.routing import Routes, route
from fedquilt.shared_models.networks.rows import Rows
from fedquilt.shared_models.study import ModelSettings

STAND_IN_WEIGHT = 0.3
# How much more a modality that was never measured counts than one that was hidden, in the stand-in's loss.
NEVER_MEASURED_WEIGHT = 2.0


@dataclass(frozen=True)
class Fill:
    tokens: Tensor  # [subjects, modalities, tokens, width]; meaningful where a modality is not visible
    loss: Tensor | float = 0.0  # [subjects]
    usage: dict[str, Tensor] = field(default_factory=dict)
    stand_in: Tensor | None = None  # see `Output`


class Generators(nn.Module):
    """Eqs. 1-4: a generator per modality, whose queries attend to the subject's other visible modalities.

    Eq. 3 asks for complete subjects, and a federation may have none. So each measured modality is a target,
    for whichever others the subject has. A `sparse` network samples one target each, which is unbiased.

    Beside a direct path, a generator also predicts what that path would have made of the modality.
    """

    def __init__(
        self, modalities: Sequence[str], classes: int, settings: ModelSettings, sparse: bool
    ) -> None:
        super().__init__()
        self.names = names = [component("generator", name) for name in modalities]
        self.sparse = sparse
        self.single = settings.tokens == settings.heads == 1
        width, layers = settings.width, range(settings.generator_layers)
        self.queries = Learned(names, (settings.tokens, width), bound=0.5)
        self.attention = nn.ModuleList(CrossAttention(names, width, settings.heads) for _ in layers)
        self.feed_forward = nn.ModuleList(
            FeedForward(names, width, settings.feed_forward * width) for _ in layers
        )
        self.gate = Linear(names, width, width)
        self.stand_in = Linear(names, width, classes, gain=0.0) if settings.stand_in else None

    def forward(self, tokens: Tensor, positions: Tensor, batch: Batch, visible: Tensor, rows: Rows) -> Fill:
        has_context = visible.sum(1, keepdim=True) > visible
        targets = batch.present & has_context & rows.training
        if self.sparse and rows.training:
            targets = rows.pick_one(targets)
        wanted = (targets | ~visible) & has_context
        usage = dict(zip(self.names, wanted.T, strict=True))
        routes = route(wanted, rows, self.sparse)
        if not len(routes.rows.subjects):
            return Fill(torch.zeros_like(tokens), usage=usage)

        generated = self._generate(rows.operand(normalise(tokens + positions)), visible, routes)  # Eq. 2
        filled = routes.table(generated)

        # Eq. 3. With a target that is not detached, all tokens collapse to one point.
        errors = functional.mse_loss(generated, routes.of_pairs(tokens.detach()), reduction="none")
        shares = targets / (targets.sum(1, keepdim=True).clamp(min=1) * tokens[0, 0].numel()).to(errors)
        loss = (routes.table(errors.sum((1, 2))) * shares).sum(1)
        if self.stand_in is None:
            return Fill(filled, loss, usage)
        stand_in = routes.table(self.stand_in(mean_token(generated), routes.rows))
        if batch.direct_worth is not None:
            errors = functional.smooth_l1_loss(stand_in, batch.direct_worth, reduction="none").sum(2)
            weights = targets + NEVER_MEASURED_WEIGHT * (wanted & ~batch.present)
            loss = loss.add((errors * weights).sum(1), alpha=STAND_IN_WEIGHT)
        stand_in = stand_in.detach() if rows.training else stand_in  # an explanation needs its gradient
        return Fill(filled, loss, usage, stand_in * (wanted & ~batch.present)[..., None])

    def _generate(self, tokens: Tensor, visible: Tensor, routes: Routes) -> Tensor:
        """Eqs. 1 and 4, giving [rows, tokens, width]."""
        rows, hidden = routes.rows, self.queries(routes.rows)
        if self.single and routes.dense and rows.calls is None:
            attend, context, in_context = CrossAttention.of_one_context, tokens, routes.others(visible)
        else:
            attend, (context, in_context) = CrossAttention.forward, routes.of_others(tokens, visible)
            in_context = in_context.repeat_interleave(tokens.shape[2], dim=1)
        for attention, feed_forward in zip(self.attention, self.feed_forward, strict=True):
            assert isinstance(attention, CrossAttention)
            hidden = hidden + attend(attention, hidden, context.flatten(1, 2), in_context, rows)
            hidden = hidden + feed_forward(hidden, rows)
        return self.gate(rows.operand(hidden), rows).sigmoid() * hidden


class StaticFill(nn.Module):
    """Learned tokens that depend on which modalities are visible, and on nothing else about the subject.

    Flex-MoE keeps an entry for each combination. Adding a term per visible modality scales to any number.
    """

    def __init__(self, modalities: Sequence[str], settings: ModelSettings) -> None:
        super().__init__()
        self.bank = Linear(
            SHARED, len(modalities), len(modalities) * settings.tokens * settings.width, gain=0.1
        )

    def forward(self, tokens: Tensor, positions: Tensor, batch: Batch, visible: Tensor, rows: Rows) -> Fill:
        return Fill(self.bank(visible.to(tokens.dtype), rows).view(tokens.shape))
