"""A round of local training."""

from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional

from fedquilt.client.answers.groups import Groups, without_rare_inputs
from fedquilt.client.compute import chunks, in_chunks
from fedquilt.client.data.cohort import TRAIN, VALIDATION
from fedquilt.client.training import Optimiser, pick_batches, train
from fedquilt.client.workspace import Workspace
from fedquilt.shared_models.networks.contract import Batch
from fedquilt.shared_models.networks.rows import Draws, Rows
from fedquilt.shared_models.networks.tokenizers import without
from fedquilt.shared_models.packing import Arrays
from fedquilt.shared_models.payloads import AskUpdate, Update


def update(site: Workspace, question: AskUpdate, generator: np.random.Generator) -> Update:
    network, protocol = site.network, site.protocol
    training, validation = (site.batch(split, question.scalings) for split in (TRAIN, VALIDATION))
    if Groups.of(site, VALIDATION).too_few:
        validation = validation.take(slice(0))
    network.load(question.weights if question.averaged is None else question.averaged)
    validation_loss = _summed_loss(site, validation, student=question.teacher is not None)
    untrained = Update({}, {}, {}, 0, 0.0, len(validation), validation_loss)
    if not (question.steps and len(training)):
        return untrained

    network.load(question.weights)
    size = protocol.training.batch_size
    picks = pick_batches(training.present, size, question.steps, question.warming_up, generator)
    sample = Groups.of(site, TRAIN).take(picks.ravel())
    if sample.too_few:
        return untrained
    if sample.ruled:
        training = without_rare_inputs(site, training, Groups.of(site, TRAIN), np.unique(picks))
    elif protocol.model.stand_in and picks.size * protocol.training.rounds > len(training):
        training = _with_worth(site, training, question.weights)
    trainable = [name for name in network.core_components if name in site.trainable]
    optimiser = Optimiser(network, protocol.training, question.squares, question.steps_so_far)
    trained = train(optimiser, protocol, training, picks, trainable, Draws(generator), question.teacher)
    if sample.ruled:
        users = torch.stack([trained.users[name] for name in trainable], 1).numpy(force=True)
        # Dropout can hide all of a modality's few holders, and its weight would still count them.
        few = sample.small(users) | ~users.any(0)
        trainable = [name for name, small in zip(trainable, few, strict=True) if not small]
    fedavg = protocol.federation.aggregation == "fedavg"
    weights = {name: float(len(training)) if fedavg else trained.subjects[name] for name in trainable}

    def weighted(flat: np.ndarray) -> Arrays:
        return {
            name: part * weights[name] for name, part in network.components.split(flat, trainable).items()
        }

    changes = weighted(network.weights() - question.weights)
    squares = {} if question.squares is None else weighted(optimiser.squares.numpy(force=True))
    loss = trained.loss * len(training)
    return Update(changes, squares, weights, len(training), loss, len(validation), validation_loss)


def _with_worth(site: Workspace, subjects: Batch, weights: np.ndarray) -> Batch:
    """The direct path stays as it is while the core trains, so its part is worked out once."""
    direct = site.network.direct
    assert direct is not None
    own = weights[: sum(direct.blocks.values()) * len(site.protocol.classes)].tobytes()
    parts = (direct.worth(subjects.take(chunk)) for chunk in chunks(len(subjects), site.protocol))
    return site.kept(own, lambda: replace(subjects, direct_worth=torch.cat(list(parts))))


@torch.inference_mode()
def _summed_loss(site: Workspace, subjects: Batch, student: bool) -> float:
    """A student is also judged without each modality in turn: on whole subjects, its teacher would win."""
    modalities = torch.eye(len(site.protocol.modalities), dtype=torch.bool, device=subjects.present.device)
    hidden = [torch.zeros_like(modalities[0]), *(modalities if student else ())]
    loss = 0.0
    for batch in in_chunks(subjects, site.protocol):
        rows = Rows.of(batch.present)
        encoded = site.network.encoded(batch, rows)
        for lost in hidden:
            view = replace(encoded, present=without(batch.present, lost))
            logits = site.network.through_core(view, rows).logits
            loss += float(functional.cross_entropy(logits, batch.labels, reduction="sum"))
    return loss / len(hidden)
