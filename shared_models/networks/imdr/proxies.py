"""Joint proxy learning (IMDR, Eqs. 11-12)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedquilt.shared_models.networks.contract import component
from fedquilt.shared_models.networks.layers import Learned
from fedquilt.shared_models.networks.rows import Rows

SELECTION_TEMPERATURE = 0.25
SHORTEST = 1e-12  # the length that a cosine takes for a vector of zeros


class Proxies(nn.Module):
    """A set of learned points for each modality and class, which stand for a feature without its redundancy.

    The paper picks a subject's proxies by its label in training, which hands the label to the classifier.
    Here the selection is soft, by similarity, and the same in prediction. Only Eq. 12 sees the label.
    """

    def __init__(self, modalities: Sequence[str], classes: int, count: int, width: int) -> None:
        super().__init__()
        self.classes = classes
        self.names = [
            component("proxy", f"{name}/{label}") for name in modalities for label in range(classes)
        ]
        self.points = Learned(self.names, (count, width), bound=1.0)

    def forward(self, features: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        """From [subjects, modalities, width]: the selected proxies, and each class's mean similarity."""
        subjects, modalities, width = features.shape
        points = self.points.broadcast(rows).unflatten(0, (modalities, self.classes))
        copies, count = points.shape[2:4]  # [modalities, classes, copies, count, width]
        own = features.transpose(0, 1).view(modalities, 1, copies, -1, width)  # the subjects of each copy
        similarity = own @ points.mT / (_lengths(own) * _lengths(points).mT)
        similarity = similarity.view(modalities, self.classes, subjects, count).transpose(1, 2)
        shares = (similarity / SELECTION_TEMPERATURE).flatten(2).softmax(2)
        selected = shares.view(modalities, copies, -1, self.classes, count).movedim(3, 1) @ points
        return selected.sum(1).flatten(1, 2).transpose(0, 1), similarity.mean(3).transpose(0, 1)

    def loss(self, similarity: Tensor, visible: Tensor, labels: Tensor) -> Tensor:
        """Eq. 12, over the visible modalities. `similarity` is [subjects, modalities, classes]."""
        own = functional.one_hot(labels, self.classes).to(similarity.dtype)
        signs = (1 - own) / (self.classes - 1) - own
        return ((similarity * signs[:, None]).sum(2) * visible).sum(1) / visible.sum(1).clamp(min=1)

    def usage(self, present: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """A modality's proxies for a class are trained by the subjects that have both."""
        both = present[:, :, None] & functional.one_hot(labels, self.classes).bool()[:, None]
        return dict(zip(self.names, both.flatten(1).T, strict=True))


def _lengths(vectors: Tensor) -> Tensor:
    return torch.linalg.vector_norm(vectors, dim=-1, keepdim=True).clamp(min=SHORTEST)
