"""Each column's part in one subject's logit, by integrated gradients (Sundararajan et al., 2017).

The gradient is integrated from each of a few reference subjects, and the results are averaged (Erion et al.,
2021). The references have the subject's modalities, and stand for the subjects that evidence is centred on.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from fedquilt.client.compute import chunks, threads_for
from fedquilt.shared_models.inputs import Scaling, Shape
from fedquilt.shared_models.networks.contract import Batch
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.networks.rows import Rows
from fedquilt.shared_models.saved_model import Model
from fedquilt.shared_models.study import Modality

REFERENCES = 16
STEPS = 12


def column_logits(model: Model, network: Network, batch: Batch, label: int) -> dict[str, np.ndarray]:
    """For a batch of one subject: [columns] for each modality that it has, and that has named columns.

    Together they sum to the class's logit less its mean over the references. Images and hashed genotypes
    stay as the subject's throughout.
    """
    modalities = {
        index: (name, modality)
        for index, (name, modality) in enumerate(model.study.modalities.items())
        if batch.present[0, index] and not modality.has_features
    }
    if not modalities:
        return {}
    device, private = network.flat.device, model.study.privacy is not None
    tables = [references(each, model.fit.scalings[name], private) for name, each in modalities.values()]
    sizes = [table.shape[1] for table in tables]
    starts = torch.tensor(np.hstack(tables)).to(network.flat)
    with threads_for(network), torch.no_grad():
        batch = batch.to(device).loaded()
        batch = network.encoded(batch, Rows.of(batch.present))
        own = torch.cat([x for at, x in enumerate(batch.values) if at in modalities and x is not None], dim=1)

        def logit(inputs: Tensor) -> Tensor:
            copies = batch.take(torch.zeros(len(inputs), dtype=torch.long, device=device))
            changed = dict(zip(modalities, inputs.split(sizes, dim=1), strict=True))
            values = tuple(changed.get(at, table) for at, table in enumerate(copies.values))
            copies = replace(copies, values=values)
            logits = network(copies, Rows.of(copies.present), model.fit.blend.tolist()).logits
            return logits[:, label] - logits.mean(1)

        # Each reference's steps are offset from the last one's, so that together they cover the path finely.
        shares = ((torch.arange(STEPS * len(starts)) + 0.5) / (STEPS * len(starts))).to(starts)
        gaps = (own - starts).repeat(STEPS, 1)
        points, parts = own - shares[:, None] * gaps, torch.zeros_like(own[0])
        for chunk in chunks(len(points), model.study):
            with torch.enable_grad():
                inputs = points[chunk].clone().requires_grad_()
                (gradient,) = torch.autograd.grad(logit(inputs).sum(), inputs)
            parts += (gradient * gaps[chunk]).sum(0) / len(points)
        ends = logit(torch.cat([own, starts]))

    found = {
        name: np.bincount(_column_of_inputs(modality), part.double().numpy(force=True))
        for (name, modality), part in zip(modalities.values(), parts.split(sizes), strict=True)
    }
    # A gradient misses the jumps where the experts change. What is missed is shared out by size.
    joined = np.concatenate(list(found.values()))
    missed = ((ends[0] - ends[1:].mean()).item() - joined.sum()) / (np.abs(joined).sum() or 1)
    scale = model.fit.calibration.scale if model.fit.calibration else 1.0
    return {name: scale * (part + missed * np.abs(part)) for name, part in found.items()}


def references(modality: Modality, scaling: Scaling, private: bool) -> np.ndarray:
    """[references, inputs], drawn from no patient. Flags are at their mean, which is zero.

    Each number runs through the quantiles of a standard normal, in an order of its own, and is zero as often
    as it was missing in training. A private study centres its evidence on zero inputs, and so does this.
    """
    shape = Shape.of(modality)
    inputs = np.zeros((REFERENCES, shape.inputs))
    if not private:
        known = 1 - scaling.mean[shape.numbers : 2 * shape.numbers]
        tails = (np.arange(REFERENCES // 2)[:, None] + 0.5) / REFERENCES / known.clip(min=1e-9)
        rng = np.random.default_rng(shape.inputs)
        half = rng.permuted(ndtri(tails.clip(max=0.5)), axis=0) * rng.choice([-1, 1], tails.shape)
        inputs[:, : shape.numbers] = np.vstack([half, -half]) * (scaling.gain[: shape.numbers] != 0)
    return inputs


def _column_of_inputs(modality: Modality) -> np.ndarray:
    """The column that each input comes from, in the order of `Shape`."""
    levels = np.array(modality.levels)
    numbers = np.flatnonzero(levels == 0)
    return np.concatenate([numbers, numbers, np.repeat(np.arange(len(levels)), levels)])
