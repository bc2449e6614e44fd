"""What to add to the logits of a patient who refuses a modality.

A network learns from which modalities are absent, and a refusal says nothing of the patient. So each modality
gets the offset under which hiding it leaves the training subjects' mean probabilities as they were.
"""

import math

import numpy as np
import torch

from fedquilt.client.answers.groups import Groups
from fedquilt.client.compute import in_chunks
from fedquilt.client.data.cohort import TRAIN
from fedquilt.client.inference import infer
from fedquilt.client.workspace import Workspace
from fedquilt.shared_models.fit import Fit
from fedquilt.shared_models.metrics import softmax
from fedquilt.shared_models.networks.rows import Rows

MOST_SUBJECTS = 512  # each passes through the network once per modality
ITERATIONS = 50
LEAST_SHARE = 1e-12


@torch.inference_mode()
def offset_sums(site: Workspace, fit: Fit, logits: np.ndarray) -> np.ndarray:
    """[modalities, classes]: the site's own offsets, times its training subjects.

    `logits` are those subjects' under the fit, whose weights the network holds.
    """
    network, protocol = site.network, site.protocol
    sums = np.zeros((len(protocol.modalities), len(protocol.classes)))
    sampled = slice(None, None, math.ceil(len(logits) / MOST_SUBJECTS) or 1)
    batch = site.batch(TRAIN, fit.scalings).take(sampled)
    present = batch.present.numpy(force=True)
    # A subject with no other modality would get the prior, which takes no offset.
    counted = present.sum(1, keepdims=True) > present
    if batch.refused is not None:
        counted &= ~batch.refused.numpy(force=True)
    holders = present & counted
    few = Groups(site.patients(TRAIN)[sampled], site.policy.smallest_group).small(holders)
    parts = [network.encoded(part, Rows.of(part.present)) for part in in_chunks(batch, protocol)]
    for index in np.flatnonzero(holders.any(0) & ~few).tolist():
        hidden = np.concatenate([infer(network, protocol, fit, part.without(index))[0] for part in parts])
        rows = counted[:, index]
        sums[index] = len(logits) * matching_offset(hidden[rows], logits[sampled][rows])
    return sums


def matching_offset(logits: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """[classes], which gives `logits` the mean probabilities of `wanted`, by proportional fitting."""
    shares, offset = softmax(wanted).mean(0).clip(min=LEAST_SHARE), np.zeros(logits.shape[1])
    for _ in range(ITERATIONS):
        offset += np.log(shares / softmax(logits + offset).mean(0).clip(min=LEAST_SHARE))
    return offset - offset.mean()
