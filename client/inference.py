"""A fitted network's logits and evidence for a batch."""

import numpy as np
import torch

from fedquilt.client.compute import chunks, in_chunks
from fedquilt.shared_models.fit import Fit
from fedquilt.shared_models.networks.contract import Batch
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.networks.rows import Rows
from fedquilt.shared_models.study import Protocol


@torch.inference_mode()
def infer(network: Network, protocol: Protocol, fit: Fit, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """Logits [subjects, classes] and evidence [subjects, modalities, classes], each centred over classes.

    The network must hold the fit's weights. A subject with no modality gets the prior. Any other takes the
    offset of each modality that the patient refuses.
    """
    logits = np.empty((len(batch), len(protocol.classes)))
    evidence = np.empty((*batch.present.shape, len(protocol.classes)))
    for chunk, loaded in zip(chunks(len(batch), protocol), in_chunks(batch, protocol), strict=True):
        part = loaded.to(network.flat.device)
        output = network(part, Rows.of(part.present), fit.blend.tolist())
        logits[chunk], evidence[chunk] = output.logits.numpy(force=True), output.evidence.numpy(force=True)
    if fit.offsets is not None and batch.refused is not None:
        logits += np.where(batch.refused.numpy(force=True)[..., None], fit.offsets, 0).sum(1)
    empty = ~batch.present.any(1).numpy(force=True)
    logits[empty], evidence[empty] = fit.prior, 0
    if fit.calibration is not None:
        logits[~empty] = fit.calibration.scale * logits[~empty] + fit.calibration.shift
        evidence *= fit.calibration.scale
    return logits - logits.mean(1, keepdims=True), evidence - evidence.mean(2, keepdims=True)
