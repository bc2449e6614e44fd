"""The direct path's loss and gradient, for every fold and penalty in one answer."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from fedquilt.client.answers.groups import Groups
from fedquilt.client.data.cohort import TRAIN, VALIDATION
from fedquilt.client.workspace import Workspace
from fedquilt.shared_models.inputs import Shape
from fedquilt.shared_models.networks.contract import Batch, component
from fedquilt.shared_models.networks.direct import DirectPath
from fedquilt.shared_models.payloads import DIRECT_FOLDS, AskDirectGradients, DirectGradients

SUBJECTS_AT_ONCE = 1024
MOST_NUMBERS_KEPT = 2**22  # a site with more features than this works them out again each round
NEVER_HELD_OUT = -1


@dataclass(frozen=True)
class Allowed:
    """What the smallest group leaves of a site's subjects."""

    parts: list[tuple[Batch, Tensor]]  # the subjects, and the fit that holds each out
    features: Tensor | None  # bool [features]; None is all


@dataclass(frozen=True)
class Chunk:
    design: Tensor  # [subjects, features]
    squares: Tensor  # [features]
    truth: Tensor  # [classes, subjects]
    roles: Tensor  # [fits, subjects, 2]: whether a fit uses a subject, and whether it holds it out


class Design:
    """A site's subjects as the direct path sees them."""

    def __init__(self, site: Workspace, training: Batch, validation: Batch) -> None:
        assert site.network.direct is not None
        self._direct: DirectPath = site.network.direct
        self._allowed = _apply_smallest_group(site, training, validation)
        self._classes = len(site.protocol.classes)
        self.blocks = {
            name: self._direct.blocks[name] for name in self._direct.features(training.take(slice(0)))
        }
        numbers = (len(training) + len(validation)) * sum(self.blocks.values())
        self._kept = list(self._chunks()) if numbers <= MOST_NUMBERS_KEPT else None

    def __iter__(self) -> Iterator[Chunk]:
        return self._chunks() if self._kept is None else iter(self._kept)

    def _chunks(self) -> Iterator[Chunk]:
        for subjects, folds in self._allowed.parts:
            for start in range(0, len(subjects), SUBJECTS_AT_ONCE):
                chunk = slice(start, start + SUBJECTS_AT_ONCE)
                batch = subjects.take(chunk)
                design = torch.cat(list(self._direct.features(batch).values()), dim=1)
                design = design if self._allowed.features is None else design * self._allowed.features
                used = folds[chunk] != torch.arange(DIRECT_FOLDS + 2, device=folds.device)[:, None]
                truth = functional.one_hot(batch.labels, self._classes).T.float().contiguous()
                yield Chunk(design, design.square().sum(0), truth, torch.stack([used, ~used], 2).double())


@torch.inference_mode()
def direct_gradients(site: Workspace, question: AskDirectGradients) -> DirectGradients:
    """Logits count only against one another, so the first class's are zero, and cost no product."""
    training, validation = (site.batch(split, question.scalings) for split in (TRAIN, VALIDATION))
    design = site.kept("design", lambda: Design(site, training, validation))
    weights = np.concatenate([question.weights[name] for name in design.blocks], axis=-1)
    relative = torch.from_numpy(weights[:, :, 1:] - weights[:, :, :1]).to(site.network.flat)

    slopes, squares = torch.zeros_like(relative), relative.new_zeros(relative.shape[-1])
    losses = relative.new_zeros(*relative.shape[:2], 2, dtype=torch.float64)
    for chunk in design:
        # [fits, penalties, classes, subjects]
        log_odds = functional.pad(relative @ chunk.design.T, (0, 0, 1, 0)).log_softmax(2)
        losses -= (log_odds * chunk.truth).sum(2).double() @ chunk.roles
        errors = (log_odds[:, :, 1:].exp() - chunk.truth[1:]) * chunk.roles[:, None, None, :, 0].float()
        slopes += errors @ chunk.design
        squares += chunk.squares

    gradients = torch.cat([-slopes.sum(2, keepdim=True), slopes], dim=2)
    cuts = np.cumsum(list(design.blocks.values()))[:-1]
    return DirectGradients(
        dict(zip(design.blocks, np.split(gradients.numpy(force=True), cuts, axis=-1), strict=True)),
        dict(zip(design.blocks, np.split(squares.numpy(force=True), cuts), strict=True)),
        *losses.movedim(2, 0).numpy(force=True),
    )


def _apply_smallest_group(site: Workspace, training: Batch, validation: Batch) -> Allowed:
    """A fold that is small or leaves few is never held out. A feature that is rare in a fit is zero."""
    parts = [(training, site.direct_folds), (validation, torch.zeros_like(validation.labels))]
    if not Groups.of(site, TRAIN).ruled:
        return Allowed(parts, None)
    patients = np.concatenate([site.subjects(split).roster.patients for split in (TRAIN, VALIDATION)])
    groups = Groups(pd.factorize(patients)[0], site.policy.smallest_group)
    if groups.too_few:
        return Allowed([], None)
    folds = torch.cat([folds for _, folds in parts]).numpy(force=True)
    held_out = folds[:, None] == np.arange(DIRECT_FOLDS + 2)
    held_out &= ~(groups.small(held_out) | groups.small(~held_out))
    folds = np.where(held_out.any(1), folds, NEVER_HELD_OUT)

    assert site.network.direct is not None
    present = torch.cat([training.present, validation.present]).numpy(force=True)
    owners = {
        component("direct", name): (modality, holders)
        for (name, modality), holders in zip(site.protocol.modalities.items(), present.T, strict=True)
    }
    first, second = (site.network.direct.features(batch) for batch in (training, validation))
    rare = []
    for name in first:
        design = torch.cat([first[name], second[name]]).numpy(force=True)
        modality, holders = owners.get(name, (None, np.ones(len(design), bool)))
        hidden = np.zeros(design.shape[1], bool)
        for fitted in np.unique(~held_out, axis=1).T & holders:
            hidden |= groups.take(fitted).rare(design[fitted])
        if modality:
            inputs = design[holders, : Shape.of(modality).inputs]
            hidden[: inputs.shape[1]] |= groups.take(holders).rare_inputs(modality, inputs)
        rare.append(hidden)
    device = training.present.device
    by_split = torch.from_numpy(folds).to(device).split([len(training), len(validation)])
    kept = torch.from_numpy(~np.concatenate(rare)).to(device)
    return Allowed(list(zip((training, validation), by_split, strict=True)), kept)
