"""Probabilistic embeddings, and their product of experts (IMDR, Eqs. 4-9 and 13-15)."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from fedquilt.shared_models.networks.contract import component
from fedquilt.shared_models.networks.layers import Linear, each_modality, normalise
from fedquilt.shared_models.networks.rows import Rows

MOST_LOG_VARIANCE = 8.0


def product_of_experts(means: Tensor, log_variances: Tensor, visible: Tensor) -> tuple[Tensor, Tensor]:
    """Eqs. 7 and 14: the mean and variance of a standard prior times each visible modality's Gaussian.

    The paper multiplies the mean by the inverse of the variance, where the variance itself is right.
    """
    precisions = (-log_variances).exp() * visible[..., None]
    variance = 1 / (1 + precisions.sum(1))
    return (means * precisions).sum(1) * variance, variance


class JointDistribution(nn.Module):
    """From [subjects, modalities, width] to the shared feature: a sample in training, and else the mean."""

    def __init__(self, modalities: Sequence[str], width: int) -> None:
        super().__init__()
        names = [component("tokenizer", name) for name in modalities]
        self.hidden = Linear(names, width, width)
        self.predict = Linear(names, width, 2 * width)

    def forward(self, features: Tensor, visible: Tensor, rows: Rows) -> Tensor:
        # Eqs. 5 and 13, with layer normalisation: the paper's batch normalisation would couple subjects.
        hidden = functional.gelu(normalise(each_modality(self.hidden, features, rows)))
        means, log_variances = each_modality(self.predict, hidden, rows).chunk(2, dim=-1)
        mean, variance = product_of_experts(
            means, log_variances.clamp(-MOST_LOG_VARIANCE, MOST_LOG_VARIANCE), visible
        )
        return mean + rows.normal(mean) * variance.sqrt() if rows.training else mean  # Eq. 9
