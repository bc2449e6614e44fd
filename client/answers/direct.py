"""The direct path's loss and gradient, for every fold and penalty in one answer."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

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
from fedquilt.shared_models.payloads import DIRECT_FOLDS, AskDirectGradients, DirectGradients

SUBJECTS_AT_ONCE = 1024
NEVER_HELD_OUT = -1


@dataclass(frozen=True)
class Allowed:
    """What the smallest group leaves of a site's subjects, under one scaling."""

    scaled: Batch  # the training subjects that this was worked out for
    parts: list[tuple[Batch, Tensor]]  # the subjects, and the fit that holds each out
    features: Tensor | None  # bool [features]; None is all


_allowed: WeakKeyDictionary[Workspace, Allowed] = WeakKeyDictionary()


@torch.inference_mode()
def direct_gradients(site: Workspace, question: AskDirectGradients) -> DirectGradients:
    direct, device = site.network.direct, site.network.flat.device
    assert direct is not None
    training, validation = (site.batch(split, question.scalings) for split in (TRAIN, VALIDATION))
    blocks = list(direct.features(training.take(slice(0))))
    weights = torch.cat([torch.tensor(question.weights[name], device=device) for name in blocks], dim=-1)
    fits, penalties, classes, features = weights.shape

    gradients, squares = torch.zeros_like(weights), weights.new_zeros(features)
    losses = weights.new_zeros(2, fits, penalties, dtype=torch.float64)
    if site not in _allowed or _allowed[site].scaled is not training:
        _allowed[site] = _apply_smallest_group(site, training, validation)
    allowed = _allowed[site]
    for subjects, folds in allowed.parts:
        for start in range(0, len(subjects), SUBJECTS_AT_ONCE):
            chunk = slice(start, start + SUBJECTS_AT_ONCE)
            batch = subjects.take(chunk)
            design = torch.cat(list(direct.features(batch).values()), dim=1)
            design = design if allowed.features is None else design * allowed.features
            used = (folds[chunk] != torch.arange(fits, device=device)[:, None]).float()  # [fits, subjects]
            truth = functional.one_hot(batch.labels, classes).T.float()
            log_odds = (weights @ design.T).log_softmax(2)  # [fits, penalties, classes, subjects]
            loss = -(log_odds * truth).sum(2).double()
            losses += torch.einsum("fps,kfs->kfp", loss, torch.stack([used, 1 - used]).double())
            gradients += ((log_odds.exp() - truth) * used[:, None, None]) @ design
            squares += design.square().sum(0)

    sizes = [direct.blocks[name] for name in blocks]
    return DirectGradients(
        {name: part.numpy(force=True) for name, part in zip(blocks, gradients.split(sizes, -1), strict=True)},
        {name: part.numpy(force=True) for name, part in zip(blocks, squares.split(sizes), strict=True)},
        *losses.numpy(force=True),
    )


def _apply_smallest_group(site: Workspace, training: Batch, validation: Batch) -> Allowed:
    """A fold that is small or leaves few is never held out. A feature that is rare in a fit is zero."""
    parts = [(training, site.direct_folds), (validation, torch.zeros_like(validation.labels))]
    if not Groups.of(site, TRAIN).ruled:
        return Allowed(training, parts, None)
    patients = np.concatenate([site.subjects(split).roster.patients for split in (TRAIN, VALIDATION)])
    groups = Groups(pd.factorize(patients)[0], site.policy.smallest_group)
    if groups.too_few:
        return Allowed(training, [], None)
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
    return Allowed(training, list(zip((training, validation), by_split, strict=True)), kept)
