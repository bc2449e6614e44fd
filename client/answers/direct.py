"""The direct path's loss and gradient, for every fold and penalty in one answer."""

import torch
from torch.nn import functional

from fedquilt.client.data.cohort import TRAIN, VALIDATION
from fedquilt.client.workspace import Workspace
from fedquilt.shared_models.payloads import AskDirectGradients, DirectGradients

SUBJECTS_AT_ONCE = 1024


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
    for subjects, folds in (training, site.direct_folds), (validation, torch.zeros_like(validation.labels)):
        for start in range(0, len(subjects), SUBJECTS_AT_ONCE):
            chunk = slice(start, start + SUBJECTS_AT_ONCE)
            batch = subjects.take(chunk)
            design = torch.cat(list(direct.features(batch).values()), dim=1)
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
