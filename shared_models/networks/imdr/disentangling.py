"""The disentangling layer, and CLUB's bound on what its parts have in common (IMDR, Eq. 10)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedquilt.shared_models.networks.attention import attend
from fedquilt.shared_models.networks.contract import SHARED, component
from fedquilt.shared_models.networks.layers import Learned, Linear, normalise
from fedquilt.shared_models.networks.rows import Rows

ESTIMATOR_WEIGHT = 0.1


class Disentangler(nn.Module):
    """One projector makes every query, key and value. The shared feature attends to all visible tokens, and
    each modality's tokens attend to each other."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = Linear(SHARED, width, 3 * width)
        self.merge_shared = Linear(SHARED, width, width)
        self.merge_specific = Linear(SHARED, width, width)

    def forward(self, joint: Tensor, tokens: Tensor, visible: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        """The shared [subjects, width] and specific [subjects, modalities, width] representations."""
        subjects, modalities, count, width = tokens.shape
        together = torch.cat([joint[:, None], tokens.flatten(1, 2)], dim=1)
        query, key, value = self.project(normalise(together), rows).chunk(3, dim=-1)
        seen = visible.repeat_interleave(count, dim=1)
        shared = attend(query[:, :1], key[:, 1:], value[:, 1:], seen, self.heads)[:, 0]
        query, key, value = (part[:, 1:].reshape(-1, count, width) for part in (query, key, value))
        specific = attend(query, key, value, None, self.heads).mean(1).view(subjects, modalities, width)
        return joint + self.merge_shared(shared, rows), tokens.mean(2) + self.merge_specific(specific, rows)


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

    def forward(self, shared: Tensor, specific: Tensor, visible: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        """Per subject: the bound, with the estimator frozen, and the estimator's loss, on detached
        features.
        """
        subjects, modalities, width = specific.shape
        each, specific = rows.repeated(1 + modalities), normalise(specific)
        sources = torch.cat([normalise(shared)[None], specific.transpose(0, 1)]).flatten(0, 1)
        targets = specific.flatten(1).repeat(1 + modalities, 1)
        others = ~torch.eye(modalities, dtype=torch.bool, device=visible.device)
        pairs = torch.cat([visible[None], visible.T[:, :, None] & visible & others[:, None]])
        counted = pairs.flatten(0, 1).repeat_interleave(
            width, dim=1
        )  # [pairs * subjects, modalities * width]

        def estimate(values: Tensor, rows: Rows) -> Tensor:
            return self.guess(functional.gelu(self.hidden(values, rows)), rows)

        def per_subject(terms: Tensor) -> Tensor:
            return (terms * counted).view(1 + modalities, subjects, -1).sum((0, 2))

        guess_mean, target_mean = self.means(each).unbind(1)
        guess, truth = estimate(sources.detach(), each), targets.detach()
        misfit = (
            (guess - truth).square() + (guess_mean - guess.detach()).square() + (target_mean - truth).square()
        )
        bound = (estimate(sources, each.frozen()) - guess_mean.detach()) * (targets - target_mean.detach())
        return per_subject(bound), ESTIMATOR_WEIGHT * per_subject(misfit) / (
            width * pairs.sum((0, 2)).clamp(min=1)
        )
