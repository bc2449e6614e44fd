"""The disentangling layer, and CLUB's bound on what its parts have in common (IMDR, Eq. 10)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedquilt.shared_models.networks.attention import HIDDEN
from fedquilt.shared_models.networks.contract import SHARED, component
from fedquilt.shared_models.networks.layers import Learned, Linear, normalise
from fedquilt.shared_models.networks.routing import route
from fedquilt.shared_models.networks.rows import Rows

ESTIMATOR_WEIGHT = 0.1


class Disentangler(nn.Module):
    """One projector makes every query, key and value. The shared feature attends to all visible tokens, and
    each modality's tokens attend to each other."""

    def __init__(self, width: int, heads: int, sparse: bool) -> None:
        super().__init__()
        self.heads = heads
        self.sparse = sparse
        self.project = Linear(SHARED, width, 3 * width)
        self.merge_shared = Linear(SHARED, width, width)
        self.merge_specific = Linear(SHARED, width, width)

    def forward(self, joint: Tensor, tokens: Tensor, visible: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        """What attention adds to the shared [subjects, width] and specific [subjects, modalities, width]
        representations. Only a modality's mean token is kept, so its queries' weights are averaged first.
        """
        (subjects, modalities, count, width), heads = tokens.shape, self.heads
        routes, size = route(visible, rows, self.sparse), width // heads
        pairs = len(routes.rows.subjects)
        projected = self.project(rows.operand(normalise(routes.of_pairs(tokens))), routes.rows)
        by_head = projected.view(pairs, count, 3, heads, size).permute(2, 0, 3, 1, 4).contiguous()
        query, key, value = by_head.unbind()  # [pairs, heads, tokens, size]
        asking = routes.of_subjects(self.project(normalise(joint), rows)[:, :width])
        query = torch.cat([rows.operand(asking).view(pairs, heads, 1, size), query], dim=2)
        across, within = ((query @ key.mT).to(tokens.dtype) * size**-0.5).split([1, count], dim=2)

        across = routes.table(across).masked_fill(~visible[..., None, None, None], HIDDEN).transpose(1, 3)
        across = across.flatten(3).softmax(3).view(across.shape).transpose(1, 3)
        weights = torch.cat([routes.of_pairs(across), within.softmax(3).mean(2, keepdim=True)], dim=2)
        attended = routes.table((rows.operand(weights) @ value).to(tokens.dtype))
        shared, specific = attended.unbind(3)  # [subjects, modalities, heads, size]
        return (
            self.merge_shared(shared.sum(1).flatten(1), rows),
            self.merge_specific(specific.reshape(subjects, modalities, width), rows),
        )


class Club(nn.Module):
    """CLUB (Cheng et al., 2020): the shared part against all specific ones, and each against the rest.

    With unit variance the bound is the trace of the covariance of the estimator's guess and its target.
    Learned means in place of the batch's make that one term per subject.
    """

    def __init__(self, modalities: Sequence[str], width: int) -> None:
        super().__init__()
        names, outputs = (
            [SHARED, *(component("tokenizer", name) for name in modalities)],
            len(modalities) * width,
        )
        self.hidden = Linear(names, width, width)
        self.guess = Linear(names, width, outputs)
        self.means = Learned(names, (2, outputs), bound=0.0)

    def forward(self, parts: Tensor, visible: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        """Per subject: the bound, with the estimator frozen, and the estimator's loss, on detached features.

        `parts` is [subjects, 1 + modalities, width], with the shared part first.
        """
        (subjects, count, width), parts = parts.shape, normalise(parts)
        each, sources, targets = rows.repeated(count), parts.transpose(0, 1), parts[:, 1:].flatten(1)
        others = ~torch.eye(count - 1, dtype=torch.bool, device=visible.device)
        pairs = torch.cat([visible[None], visible.T[:, :, None] & visible & others[:, None]]).to(parts.dtype)

        def estimate(values: Tensor, rows: Rows) -> Tensor:
            return self.guess(functional.gelu(self.hidden(values, rows)), rows)

        def per_subject(terms: Tensor) -> Tensor:
            return (terms.view(count, subjects, count - 1, width).sum(3) * pairs).sum((0, 2))

        guess, truth = estimate(sources.detach(), each), targets.detach()
        guess_mean, target_mean = self.means.broadcast(rows).unbind(2)
        misfit = _squared(guess, truth) + _squared(guess_mean, guess.detach()) + _squared(target_mean, truth)
        bound = (estimate(sources, each.frozen()) - guess_mean.detach()) * (targets - target_mean.detach())
        share = ESTIMATOR_WEIGHT / width / pairs.sum((0, 2)).clamp(min=1)
        return per_subject(bound), share * per_subject(misfit)


def _squared(first: Tensor, second: Tensor) -> Tensor:
    first, second = torch.broadcast_tensors(first, second)
    return functional.mse_loss(first, second, reduction="none")
