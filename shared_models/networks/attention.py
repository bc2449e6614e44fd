"""Pre-norm attention and feed-forward blocks."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedquilt.shared_models.networks.layers import Linear, normalise
from fedquilt.shared_models.networks.rows import Rows

# Finite, so that a row with nothing to attend to gives numbers and not NaN.
HIDDEN = -1e4


def attend(query: Tensor, key: Tensor, value: Tensor, visible: Tensor | None, heads: int) -> Tensor:
    """Attention of [rows, queries, width] to [rows, keys, width], where `visible` is bool [rows, keys]."""
    bias = None if visible is None else torch.where(visible, 0.0, HIDDEN).to(query.dtype)[:, None]
    if heads == 1:
        scores = (query[:, :, None] * key[:, None]).sum(-1) if query.shape[1] == 1 else query @ key.mT
        scores = scores * query.shape[-1] ** -0.5
        weights = (scores if bias is None else scores + bias).softmax(-1)
        return (weights.mT * value).sum(1, keepdim=True) if query.shape[1] == 1 else weights @ value
    query, key, value = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in (query, key, value))
    mask = None if bias is None else bias[:, None]
    if query.dtype == torch.bfloat16:  # on a CPU, the fused kernel's backward pass is many times slower
        scores = (query * query.shape[-1] ** -0.5) @ key.mT
        attended = (scores if mask is None else scores + mask).softmax(-1) @ value
    else:
        attended = functional.scaled_dot_product_attention(query, key, value, mask)
    return attended.transpose(1, 2).flatten(2)


class SelfAttention(nn.Module):
    def __init__(self, components: str | Sequence[str], width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = Linear(components, width, 3 * width)
        self.merge = Linear(components, width, width)

    def forward(self, tokens: Tensor, visible: Tensor | None, rows: Rows) -> Tensor:
        query, key, value = self.project(rows.operand(normalise(tokens)), rows).chunk(3, dim=-1)
        return self.merge(attend(query, key, value, visible, self.heads), rows)


class CrossAttention(nn.Module):
    def __init__(self, components: str | Sequence[str], width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = Linear(components, width, width)
        self.project = Linear(components, width, 2 * width)
        self.merge = Linear(components, width, width)

    def forward(self, tokens: Tensor, context: Tensor, visible: Tensor, rows: Rows) -> Tensor:
        """`context` is already normalised, since several blocks read the same one."""
        key, value = self.project(context, rows).chunk(2, dim=-1)
        query = self.query(rows.operand(normalise(tokens)), rows)
        return self.merge(attend(query, key, value, visible, self.heads), rows)

    def of_one_context(self, tokens: Tensor, context: Tensor, visible: Tensor, rows: Rows) -> Tensor:
        """The same for one head and one token, where every group reads one [subjects, keys, width] context.

        No group's keys and values are formed: the query goes back through the keys' weights, and the context
        is averaged before the values' weights. A private step cannot follow that use of a weight.
        """
        (subjects, keys, width), groups = context.shape, len(rows.counts)
        query = self.query(normalise(tokens), rows).view(groups, subjects, width)
        probes = query.bmm(self.project.weight[..., :width].mT * width**-0.5).transpose(0, 1)
        bias = torch.where(visible, 0.0, HIDDEN).to(query.dtype).view(groups, subjects, keys).transpose(0, 1)
        pooled = bias.baddbmm(probes, context.mT).softmax(-1).bmm(context).transpose(0, 1)
        return self.merge(self.project(pooled, rows)[..., width:], rows).view(tokens.shape)


class FeedForward(nn.Module):
    def __init__(self, components: str | Sequence[str], width: int, hidden: int) -> None:
        super().__init__()
        self.widen = Linear(components, width, hidden)
        self.narrow = Linear(components, hidden, width)

    def forward(self, tokens: Tensor, rows: Rows) -> Tensor:
        return self.narrow(functional.gelu(self.widen(rows.operand(normalise(tokens)), rows)), rows)
