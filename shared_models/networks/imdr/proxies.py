"""Joint proxy learning (IMDR, Eqs. 11-12)."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from fedquilt.shared_models.networks.contract import component
from fedquilt.shared_models.networks.layers import Learned
from fedquilt.shared_models.networks.rows import Rows

SELECTION_TEMPERATURE = 0.25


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
        points = self.points(rows.repeated(len(self.names))).view(
            modalities, self.classes, subjects, -1, width
        )
        points = points.permute(2, 0, 1, 3, 4).flatten(2, 3)  # [subjects, modalities, classes * count, width]
        similarity = (
            functional.normalize(points, dim=-1) * functional.normalize(features, dim=-1)[:, :, None]
        ).sum(-1)
        selected = ((similarity / SELECTION_TEMPERATURE).softmax(-1)[..., None] * points).sum(2)
        return selected, similarity.unflatten(2, (self.classes, -1)).mean(3)

    def loss(self, similarity: Tensor, visible: Tensor, labels: Tensor) -> Tensor:
        """Eq. 12, over the visible modalities. `similarity` is [subjects, modalities, classes]."""
        own = functional.one_hot(labels, self.classes).to(similarity.dtype)
        signs = (1 - own) / (self.classes - 1) - own
        return ((similarity * signs[:, None]).sum(2) * visible).sum(1) / visible.sum(1).clamp(min=1)

    def usage(self, present: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """A modality's proxies for a class are trained by the subjects that have both."""
        both = present[:, :, None] & functional.one_hot(labels, self.classes).bool()[:, None]
        return dict(zip(self.names, both.flatten(1).T, strict=True))
