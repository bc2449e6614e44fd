"""The core of `auto` CERD in plain PyTorch, with its layers, sizes and objective. `stock.py` federates it."""

import torch
from torch import nn
from torch.nn import functional

from papers import FeedForward, mean_over, norm

WIDTH, EXPERTS, TOP_K, DROPOUT, MODALITY_DROPOUT = 16, 4, 2, 0.2, 0.15
BINS, REACH, MOST_BINNED = 32, 3.0, 48


class Attention(nn.MultiheadAttention):
    def __init__(self):
        super().__init__(WIDTH, 1, batch_first=True)

    def forward(self, tokens, context, bias=None):
        return super().forward(tokens, context, context, key_padding_mask=bias, need_weights=False)[0]


class Tokenizer(nn.Module):
    def __init__(self, numbers, inputs):
        super().__init__()
        self.binned, self.strength = numbers if numbers <= MOST_BINNED else 0, min(1, 4 / inputs)
        self.first, self.second = nn.Linear(inputs, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.dropout, self.edges = nn.Dropout(DROPOUT), torch.linspace(-REACH, REACH, BINS + 1)
        if self.binned:
            self.fine = nn.Linear(self.binned * BINS, 4 * WIDTH, bias=False)
            self.gate = nn.Parameter(torch.zeros(1))

    def forward(self, table):
        hidden = self.first(table * self.strength)
        if self.binned:
            low, high = self.edges[:-1], self.edges[1:]
            pieces = table[:, : self.binned, None].clamp(low, high) - torch.zeros(1).clamp(low, high)
            gain = (0.1 + 10 * self.gate) * self.strength * BINS / (2 * REACH)
            hidden = hidden + gain * self.fine(pieces.flatten(1))
        return self.second(self.dropout(functional.gelu(hidden)))


class Generator(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.attention = nn.Parameter(torch.rand(1, 1, WIDTH) - 0.5), Attention()
        self.feed_forward, self.gate = FeedForward(WIDTH, 2 * WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, context, seen):
        hidden = self.query.expand(len(context), -1, -1)
        hidden = hidden + self.attention(norm(hidden), context, -1e4 * ~seen)
        hidden = hidden + self.feed_forward(norm(hidden))
        return self.gate(hidden).sigmoid() * hidden


class SmallCerd(nn.Module):
    """`shapes` counts each modality's numbers, and all its inputs. Gives the logits and the mean loss."""

    def __init__(self, shapes, classes):
        super().__init__()
        count, cue = len(shapes), WIDTH // 2
        self.tokenizers = nn.ModuleList(Tokenizer(*shape) for shape in shapes)
        self.positions = nn.Parameter(torch.rand(count, WIDTH) - 0.5)
        self.generators = nn.ModuleList(Generator() for _ in shapes)
        self.attention, self.feed_forward = Attention(), FeedForward(WIDTH, 2 * WIDTH, WIDTH)
        self.router, self.extractor, self.dropout = (
            nn.Linear(WIDTH, EXPERTS),
            Attention(),
            nn.Dropout(DROPOUT),
        )
        self.experts = nn.ModuleList(FeedForward(WIDTH, 2 * WIDTH, WIDTH) for _ in range(EXPERTS))
        self.cues = nn.ModuleList(nn.Linear(WIDTH, cue) for _ in shapes)
        self.heads = nn.ModuleList(nn.Linear(cue, classes, bias=False) for _ in shapes)
        self.shared_head, self.weigh = nn.Linear(WIDTH, classes), FeedForward(count * cue, WIDTH, count)

    def forward(self, tables, present, labels):
        kept = present & (torch.rand(present.shape) >= MODALITY_DROPOUT * self.training)
        visible = torch.where(kept.any(1, keepdim=True), kept, present)
        tokens = torch.stack([layer(table) for layer, table in zip(self.tokenizers, tables, strict=True)], 1)
        context, others = norm(tokens + self.positions), ~torch.eye(len(tables), dtype=torch.bool)
        generated = torch.cat(
            [each(context, visible & others[m]) for m, each in enumerate(self.generators)], 1
        )
        targets = present & (visible.sum(1, keepdim=True) > visible)
        reconstruction = mean_over((generated - tokens.detach()).square().mean(2), targets)

        hidden = torch.where(visible[..., None], tokens, generated) + self.positions
        hidden = hidden + self.dropout(self.attention(*[norm(hidden)] * 2))
        hidden = hidden + self.dropout(self.feed_forward(norm(hidden)))
        normalised = norm(hidden)
        scores = self.router(mean_over(normalised, visible[..., None])).log_softmax(1)
        top = scores.topk(TOP_K)
        shares = torch.zeros_like(scores).scatter(1, top.indices, top.values.softmax(1))
        mixed = sum(shares[:, e, None, None] * expert(normalised) for e, expert in enumerate(self.experts))
        logits = self._decompose(hidden + self.dropout(mixed))
        return logits, functional.cross_entropy(logits, labels) + reconstruction.mean() - 0.01 * scores.mean()

    def _decompose(self, features):
        refined = norm(features + self.extractor(*[norm(features)] * 2))
        summary = refined.mean(1)
        cues = [functional.gelu(layer(refined[:, m] - summary)) for m, layer in enumerate(self.cues)]
        evidence = torch.stack([head(cue) for head, cue in zip(self.heads, cues, strict=True)], 1)
        weights = self.weigh(torch.cat(cues, 1)).softmax(1)
        return self.shared_head(summary) + (weights[..., None] * evidence).sum(1)
