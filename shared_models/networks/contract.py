"""What goes into a network, and what comes out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedquilt.shared_models.networks.rows import Rows
from fedquilt.shared_models.networks.transfer import sent

SHARED = "shared"


@dataclass(frozen=True)
class Images:
    """One modality's images for an encoder that is trained. Pixels are read only when they are needed."""

    handles: Tensor  # [subjects], on the host; negative for a subject that has none
    read: Callable[[list[int]], Tensor]  # from handles to [images, channels, (slices,) size, size] in [0, 1]

    def take(self, subjects: Tensor | slice) -> "Images":
        return Images(self.handles[subjects if isinstance(subjects, slice) else subjects.cpu()], self.read)

    def loaded(self, device: torch.device) -> "Images":
        """The same images, held in the device's memory."""
        held = self.handles >= 0
        if not held.any():
            return self
        pixels = sent(self.read(self.handles[held].tolist()), device)
        handles = torch.where(held, held.cumsum(0) - 1, -1)
        return Images(handles, lambda chosen: pixels[sent(torch.tensor(chosen), device)])


@dataclass(frozen=True)
class Batch:
    """Subjects' scaled inputs. A modality that none of them may have is None."""

    values: tuple[Tensor | None, ...]  # per modality, [subjects, inputs]
    present: Tensor  # bool [subjects, modalities]
    labels: Tensor  # [subjects]; read by losses alone
    direct_worth: Tensor | None = None  # from `DirectPath.worth`, where that path is already fitted
    noised: dict[int, Tensor] = field(default_factory=dict)  # by modality: its values from noised images
    teacher: tuple[Tensor, Tensor] | None = None  # the features and logits of the stage before
    images: dict[int, Images] = field(default_factory=dict)  # by modality whose encoder is trained
    refused: Tensor | None = None  # as `present`: what patients withhold, if any does. No network reads it

    def __len__(self) -> int:
        return len(self.present)

    def take(self, subjects: Tensor | slice) -> Self:
        index = subjects if isinstance(subjects, slice) else sent(subjects, self.present.device)
        images = {modality: images.take(subjects) for modality, images in self.images.items()}
        return self._map(lambda tensor: tensor[index], images)

    def to(self, device: torch.device) -> Self:
        return self._map(lambda tensor: tensor.to(device), self.images)

    def loaded(self) -> Self:
        """With its images in memory."""
        device = self.present.device
        return replace(self, images={index: images.loaded(device) for index, images in self.images.items()})

    def without(self, modality: int) -> Self:
        """As if no subject had this modality. Images must be encoded first."""
        present = self.present.clone()
        present[:, modality] = False
        values = tuple(
            torch.zeros_like(table) if index == modality and table is not None else table
            for index, table in enumerate(self.values)
        )
        return replace(self, values=values, present=present)

    def _map(self, change: Callable[[Tensor], Tensor], images: dict[int, Images]) -> Self:
        return type(self)(
            tuple(None if table is None else change(table) for table in self.values),
            change(self.present),
            change(self.labels),
            None if self.direct_worth is None else change(self.direct_worth),
            {index: change(table) for index, table in self.noised.items()},
            self.teacher and (change(self.teacher[0]), change(self.teacher[1])),
            images,
            None if self.refused is None else change(self.refused),
        )


@dataclass(frozen=True)
class Output:
    """Logits, the part of them that each modality accounts for, and what training needs to know.

    No subject's output or loss may depend on another subject: privacy rests on that.
    """

    logits: Tensor  # [subjects, classes]
    evidence: Tensor  # [subjects, modalities, classes]; the rest of the logits is shared
    penalty: Tensor | float = 0.0  # [subjects]; added to the cross-entropy
    usage: dict[str, Tensor] = field(default_factory=dict)  # by component, bool [subjects]: who trains it
    stand_in: Tensor | None = (
        None  # as `evidence`: the direct path's part, for the modalities that are missing
    )
    features: Tensor | None = None  # [subjects, features], for a later stage to learn from
    visible: Tensor | None = None  # bool [subjects, modalities]: those that modality dropout left

    def loss(self, labels: Tensor) -> Tensor:
        """One loss per subject."""
        return functional.cross_entropy(self.logits, labels, reduction="none") + self.penalty


class Core(nn.Module, ABC):
    """The part of a network that is trained by gradient steps, built from `layers` alone."""

    reconstructs = False  # whether it gives evidence for a modality that a subject lacks
    replayable = False  # whether a GPU can record a step and replay it: the host reads no tensor's values

    @abstractmethod
    def forward(self, batch: Batch, rows: Rows) -> Output: ...

    def scale_stand_ins(self, factors: Tensor) -> None:
        """Multiply each modality's stand-in by its factor, in place, if the core has stand-ins."""


def component(kind: str, name: str | int) -> str:
    """A component's name, such as `generator/labs`, `expert/3` or `proxy/oct/1`."""
    return f"{kind}/{name}"


def can_train(name: str, modalities: Collection[str]) -> bool:
    """Whether a site with these modalities can train a component. A generator needs a second modality."""
    kind, _, modality = name.partition("/")
    if kind == "proxy":
        return modality.rpartition("/")[0] in modalities
    if kind == "generator":
        return modality in modalities and len(modalities) > 1
    return modality in modalities or kind not in ("tokenizer", "direct")
