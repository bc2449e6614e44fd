"""A site's own further steps on the federated model. Nothing of them leaves the site."""

from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional

from fedquilt.client.compute import threads_for, to_batch
from fedquilt.client.data.cohort import TEST, VALIDATION, Cohort
from fedquilt.client.data.splits import VALIDATION_SHARE, hashed
from fedquilt.client.inference import infer
from fedquilt.client.prediction import fitted_network
from fedquilt.client.training import Optimiser, pick_batches
from fedquilt.shared_models.networks.rows import Draws, Rows
from fedquilt.shared_models.saved_model import Model

MOST_STEPS, STEPS_PER_CHECK, PATIENCE = 200, 5, 4
FASTEST_RATE = 1e-3


def fine_tune(model: Model, cohort: Cohort, seed: int) -> Model:
    """Adam on the whole model, direct path included, for as long as the site's validation loss falls.

    The federated weights are a candidate too, and a site that cannot validate keeps them.
    """
    study, fit, roster = model.study, model.fit, cohort.roster
    usable, validated = (roster.splits != TEST) & cohort.present.any(1), roster.splits == VALIDATION
    if not validated.any():
        validated = hashed(roster.patients, "validation") < VALIDATION_SHARE
    if not ((usable & validated).any() and (usable & ~validated).any()):
        return model
    network, generator = fitted_network(model), np.random.default_rng(seed)
    training, validation = (
        to_batch(cohort.take(usable & part), study, fit.scalings) for part in (~validated, validated)
    )
    rate = min(study.training.learning_rate, FASTEST_RATE)
    settings = study.training.model_copy(
        update={"optimiser": "adam", "learning_rate": rate, "weight_decay": 0}
    )
    optimiser = Optimiser(network, settings)

    def validation_loss() -> float:
        logits = torch.from_numpy(infer(network, study, fit, validation)[0])
        return float(functional.cross_entropy(logits, validation.labels))

    def step(picks: np.ndarray) -> None:
        batch = training.take(torch.from_numpy(picks)).loaded().to(network.flat.device)
        logits = network(batch, Rows.of(batch.present, Draws(generator)), fit.blend.tolist()).logits
        if fit.calibration is not None:
            logits = fit.calibration.scale * logits + logits.new_tensor(fit.calibration.shift)
        network.gradient.zero_()
        functional.cross_entropy(logits, batch.labels).backward()
        optimiser.step()

    with threads_for(network):
        losses, best = [validation_loss()], fit.weights
        while len(losses) <= MOST_STEPS // STEPS_PER_CHECK and len(losses) - np.argmin(losses) <= PATIENCE:
            for picks in pick_batches(
                training.present, settings.batch_size, STEPS_PER_CHECK, False, generator
            ):
                step(picks)
            losses.append(float(np.nan_to_num(validation_loss(), nan=np.inf)))
            if np.argmin(losses) == len(losses) - 1:
                best = network.weights()
    return replace(model, fit=replace(fit, weights=best))
