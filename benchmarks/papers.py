"""The two papers' networks in plain PyTorch, as the baselines of `steps.py`.

They have FedQuilt's `paper` sizes and objectives, and with its weights they give its logits. Each takes a
table per modality, which modalities are present, and labels, and gives logits and a loss per subject.
Opacus's hooks take every layer's first axis for the subject, so constants are embeddings, and with `hooks`
every expert sees every subject.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTH, TOKENS, HEADS, DROPOUT = 128, 16, 4, 0.5
EXPERTS, TOP_K, GENERATOR_LAYERS = 16, 4, 2
PROXIES, MODALITY_DROPOUT, TEMPERATURE, INFORMATION_WEIGHT = 16, 0.4, 2.0, 0.001


def norm(values: Tensor) -> Tensor:
    return functional.layer_norm(values, values.shape[-1:])


def mean_over(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum(1) / mask.sum(1).clamp(min=1)


def attend(query: Tensor, key: Tensor, value: Tensor, visible: Tensor | None = None) -> Tensor:
    query, key, value = (part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in (query, key, value))
    mask = None if visible is None else visible[:, None, None]
    return functional.scaled_dot_product_attention(query, key, value, mask).transpose(1, 2).flatten(2)


class Constant(nn.Module):
    def __init__(self, count: int, width: int = WIDTH, hooks: bool = False) -> None:
        super().__init__()
        self.table, self.hooks = nn.Embedding(count, width), hooks

    def forward(self, subjects: int) -> Tensor:
        weight = self.table.weight
        if self.hooks:
            return self.table(torch.arange(len(weight), device=weight.device).expand(subjects, -1))
        return weight[None]


class FeedForward(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.widen, self.narrow = nn.Linear(inputs, hidden), nn.Linear(hidden, outputs)

    def forward(self, values: Tensor) -> Tensor:
        return self.narrow(functional.gelu(self.widen(values)))


class SelfAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project, self.merge = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.merge(attend(*self.project(norm(tokens)).chunk(3, -1)))


class CrossAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.project = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 2 * WIDTH)
        self.merge = nn.Linear(WIDTH, WIDTH)

    def forward(self, tokens: Tensor, context: Tensor, visible: Tensor) -> Tensor:
        return self.merge(attend(self.query(norm(tokens)), *self.project(context).chunk(2, -1), visible))


class Tokenizers(nn.Module):
    def __init__(self, inputs: list[int]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(math.ceil(count / TOKENS), WIDTH) for count in inputs)

    def forward(self, tables: list[Tensor]) -> Tensor:
        padded = (functional.pad(table, (0, -table.shape[1] % TOKENS)) for table in tables)
        pairs = zip(self.layers, padded, strict=True)
        return torch.stack([layer(table.unflatten(1, (TOKENS, -1))) for layer, table in pairs], dim=1)


class Generator(nn.Module):
    def __init__(self, hooks: bool) -> None:
        super().__init__()
        layers = range(GENERATOR_LAYERS)
        self.queries = Constant(TOKENS, hooks=hooks)
        self.attention = nn.ModuleList(CrossAttention() for _ in layers)
        self.feed_forward = nn.ModuleList(FeedForward(WIDTH, 4 * WIDTH, WIDTH) for _ in layers)
        self.gate = nn.Linear(WIDTH, WIDTH)

    def forward(self, context: Tensor, visible: Tensor) -> Tensor:
        hidden = self.queries(len(context)).expand(len(context), -1, -1)
        for attention, feed_forward in zip(self.attention, self.feed_forward, strict=True):
            hidden = hidden + attention(hidden, context, visible)
            hidden = hidden + feed_forward(norm(hidden))
        return self.gate(hidden).sigmoid() * hidden


class Cerd(nn.Module):
    """Eq. 3 takes every measured modality as a target, and an expert gets only the subjects routed to it."""

    def __init__(self, inputs: list[int], classes: int, hooks: bool) -> None:
        super().__init__()
        self.hooks, count, cue = hooks, len(inputs), WIDTH // 2
        self.tokenizers = Tokenizers(inputs)
        self.positions = Constant(count * TOKENS, hooks=hooks)
        self.fill = nn.ModuleList(Generator(hooks) for _ in inputs)
        self.attention, self.feed_forward = SelfAttention(), FeedForward(WIDTH, 4 * WIDTH, WIDTH)
        self.router = nn.Linear(WIDTH, EXPERTS)
        self.experts = nn.ModuleList(FeedForward(WIDTH, 2 * WIDTH, WIDTH) for _ in range(EXPERTS))
        self.extractor = SelfAttention()
        self.cues = nn.ModuleList(nn.Linear(WIDTH, cue) for _ in inputs)
        self.heads = nn.ModuleList(nn.Linear(cue, classes, bias=False) for _ in inputs)
        self.shared_head, self.weigh = nn.Linear(WIDTH, classes), FeedForward(count * cue, WIDTH, count)
        self.dropout = nn.Dropout(DROPOUT)

    def forward(self, tables: list[Tensor], present: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self.tokenizers(tables)
        positions = self.positions(len(tokens)).unflatten(1, (-1, TOKENS))
        generated = self._generate(norm(tokens + positions), present)
        errors = (generated - tokens.detach()).square().mean((2, 3))
        reconstruction = mean_over(errors, present & (present.sum(1, keepdim=True) > 1))

        hidden = (torch.where(present[..., None, None], tokens, generated) + positions).flatten(1, 2)
        hidden = hidden + self.dropout(self.attention(hidden))
        hidden = (hidden + self.dropout(self.feed_forward(norm(hidden)))).view(tokens.shape)
        normalised = norm(hidden)
        scores = self.router(mean_over(normalised.mean(2), present[..., None])).log_softmax(1)
        logits = self._decompose(hidden.mean(2) + self.dropout(self._mix(normalised, scores)))
        entropy = functional.cross_entropy(logits, labels, reduction="none")
        return logits, entropy + reconstruction - 0.01 * scores.mean(1)

    def _generate(self, context: Tensor, present: Tensor) -> Tensor:
        generated = []
        for m, generator in enumerate(self.fill):
            others, seen = (torch.cat([part[:, :m], part[:, m + 1 :]], dim=1) for part in (context, present))
            generated.append(generator(others.flatten(1, 2), seen.repeat_interleave(TOKENS, dim=1)))
        return torch.stack(generated, dim=1)

    def _mix(self, tokens: Tensor, scores: Tensor) -> Tensor:
        best, top = scores.topk(TOP_K, dim=1)
        shares = torch.zeros_like(scores).scatter(1, top, best.softmax(1))[..., None, None]
        if self.hooks:
            return sum(expert(tokens).mean(2) * shares[:, e] for e, expert in enumerate(self.experts))
        mixed = torch.zeros_like(tokens[:, :, 0])
        for e, expert in enumerate(self.experts):
            routed = (top == e).any(1).nonzero()[:, 0]
            if len(routed):
                mixed.index_add_(0, routed, expert(tokens[routed]).mean(2) * shares[routed, e])
        return mixed

    def _decompose(self, features: Tensor) -> Tensor:
        refined = norm(features + self.extractor(features))
        summary = refined.mean(1)
        cues = [functional.gelu(layer(refined[:, m] - summary)) for m, layer in enumerate(self.cues)]
        evidence = torch.stack([head(cue) for head, cue in zip(self.heads, cues, strict=True)], dim=1)
        weights = self.weigh(torch.cat(cues, dim=1)).softmax(1)
        return self.shared_head(summary) + (weights[..., None] * evidence).sum(1)


def divergence(student: Tensor, teacher: Tensor) -> Tensor:
    logs = (student / TEMPERATURE).log_softmax(-1), (teacher / TEMPERATURE).log_softmax(-1)
    return functional.kl_div(*logs, reduction="none", log_target=True).sum(-1)


def relations(logits: Tensor) -> Tensor:
    unit = functional.normalize(logits, dim=0)
    return unit.T @ unit


class Estimator(nn.Module):
    """CLUB's, for one source."""

    def __init__(self, outputs: int, hooks: bool) -> None:
        super().__init__()
        self.hidden, self.guess = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, outputs)
        self.means = Constant(2, outputs, hooks)

    def forward(self, source: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Each target's term in the bound, and in the estimator's own loss."""
        guess_mean, target_mean = self.means(len(source)).unbind(1)
        guess, truth = self.guess(functional.gelu(self.hidden(source.detach()))), targets.detach()
        misfit = (guess - truth) ** 2 + (guess_mean - guess.detach()) ** 2 + (target_mean - truth) ** 2
        hidden = functional.linear(source, self.hidden.weight.detach(), self.hidden.bias.detach())
        frozen = functional.linear(
            functional.gelu(hidden), self.guess.weight.detach(), self.guess.bias.detach()
        )
        return (frozen - guess_mean.detach()) * (targets - target_mean.detach()), misfit


class Imdr(nn.Module):
    """With `taught`, a teacher's features and logits, it is the student. `hooks` also uncouples Eq. 2."""

    def __init__(self, inputs: list[int], classes: int, hooks: bool) -> None:
        super().__init__()
        self.hooks, self.classes, count = hooks, classes, len(inputs)
        self.tokenizers = Tokenizers(inputs)
        self.points = Constant(count * classes * PROXIES, hooks=hooks)
        self.hidden = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in inputs)
        self.predict = nn.ModuleList(nn.Linear(WIDTH, 2 * WIDTH) for _ in inputs)
        self.project = nn.Linear(WIDTH, 3 * WIDTH)
        self.merge_shared, self.merge_specific = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.club = nn.ModuleList(Estimator(count * WIDTH, hooks) for _ in range(1 + count))
        self.classifier = nn.Linear((1 + count) * WIDTH, classes)
        self.dropout = nn.Dropout(DROPOUT)

    def forward(
        self,
        tables: list[Tensor],
        present: Tensor,
        labels: Tensor,
        taught: tuple[Tensor, Tensor] | None = None,
    ) -> tuple[Tensor, Tensor]:
        visible = present
        if taught is not None and self.training:
            kept = present & (torch.rand(present.shape, device=present.device) >= MODALITY_DROPOUT)
            visible = torch.where(kept.any(1, keepdim=True), kept, present)
        parts, logits, similarity = self.view(tables, visible)
        own = functional.one_hot(labels, self.classes)
        pull = (similarity * ((1 - own) / (self.classes - 1) - own)[:, None]).sum(2)
        loss = functional.cross_entropy(logits, labels, reduction="none")
        loss = loss + mean_over(pull, visible) + self._information(parts, visible)
        if taught is None:
            return logits, loss
        loss = loss + divergence(parts.flatten(1), taught[0].flatten(1))
        if self.hooks:
            return logits, loss + divergence(logits, taught[1])
        return logits, loss + divergence(relations(logits), relations(taught[1])).sum()

    def view(self, tables: list[Tensor], visible: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The shared and specific parts, the logits, and the similarity to each class's proxies."""
        tokens = self.tokenizers(tables)
        subjects, count, pooled = len(tokens), len(tables), tokens.mean(2)
        points = self.points(subjects).unflatten(1, (count, -1))
        units = functional.normalize(pooled, dim=-1), functional.normalize(points, dim=-1)
        similarity = torch.einsum("smd,smpd->smp", *units)
        joint = self._joint(torch.einsum("smp,smpd->smd", (4 * similarity).softmax(-1), points), visible)

        key_value = self.project(norm(tokens))
        query, (_, key, value) = self.project(norm(joint)), key_value.flatten(1, 2).chunk(3, -1)
        shared = attend(query[:, None, :WIDTH], key, value, visible.repeat_interleave(TOKENS, dim=1))
        within = attend(*key_value.flatten(0, 1).chunk(3, -1)).mean(1).view(subjects, count, WIDTH)
        specific = (pooled + self.merge_specific(within)) * visible[..., None]
        parts = torch.cat([joint[:, None] + self.merge_shared(shared), specific], dim=1)
        logits = self.classifier(self.dropout(parts.flatten(1)))
        return parts, logits, similarity.unflatten(2, (self.classes, -1)).mean(3)

    def _joint(self, features: Tensor, visible: Tensor) -> Tensor:
        layers = zip(self.hidden, self.predict, features.unbind(1), strict=True)
        predicted = torch.stack([last(functional.gelu(norm(first(x)))) for first, last, x in layers], dim=1)
        means, log_variances = predicted.chunk(2, dim=-1)
        precisions = (-log_variances.clamp(-8, 8)).exp() * visible[..., None]
        variance = 1 / (1 + precisions.sum(1))
        mean = (means * precisions).sum(1) * variance
        return mean + torch.randn_like(mean) * variance.sqrt() if self.training else mean

    def _information(self, parts: Tensor, visible: Tensor) -> Tensor:
        parts = norm(parts)
        targets, bound, misfit, pairs = parts[:, 1:].flatten(1), 0, 0, 0
        for source, estimator in enumerate(self.club):
            counted = visible.clone()
            if source:
                counted &= visible[:, source - 1, None]
                counted[:, source - 1] = False
            mask = counted.repeat_interleave(WIDTH, dim=1)
            own_bound, own_misfit = ((terms * mask).sum(1) for terms in estimator(parts[:, source], targets))
            bound, misfit, pairs = bound + own_bound, misfit + own_misfit, pairs + counted.sum(1)
        return INFORMATION_WEIGHT * bound + 0.1 * misfit / (WIDTH * pairs.clamp(min=1))
