"""What a student learns from a teacher that saw more (IMDR, Eqs. 1-3)."""

from torch import Tensor
from torch.nn import functional


def softened_divergence(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """KL between softmaxes over the last axis: Eq. 1 for features, and the per-subject form for logits."""
    logs = (student / temperature).log_softmax(-1), (teacher / temperature).log_softmax(-1)
    return functional.kl_div(*logs, reduction="none", log_target=True).sum(-1)


def relation_divergence(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """Eq. 2: KL between the cosine similarities of the classes' logits across the batch.

    It is one number for the batch, and couples its subjects. A private study cannot use it.
    """
    unit_student, unit_teacher = functional.normalize(student, dim=0), functional.normalize(teacher, dim=0)
    return softened_divergence(
        unit_student.T @ unit_student, unit_teacher.T @ unit_teacher, temperature
    ).sum()
