"""Where a site computes, and its data as tensors there."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch

from fedquilt.client.data.cohort import Cohort
from fedquilt.shared_models.inputs import Scaling
from fedquilt.shared_models.networks.contract import Batch
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.study import Protocol

# A smaller network runs faster on one thread, and then gives the same bits on any number of cores.
THREADS_FROM = 1_000_000
NUMBERS_AT_ONCE = 2**18


def choose_device(protocol: Protocol) -> torch.device:
    return torch.device("cuda" if protocol.training.device == "auto" and torch.cuda.is_available() else "cpu")


@contextmanager
def threads_for(network: Network) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(before if network.components.size >= THREADS_FROM else 1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def subjects_at_once(protocol: Protocol) -> int:
    """As many as a network can take in little memory."""
    settings = protocol.model
    return max(NUMBERS_AT_ONCE // (len(protocol.modalities) * settings.tokens * max(settings.width, 32)), 16)


def chunks(subjects: int, protocol: Protocol) -> Iterator[slice]:
    size = subjects_at_once(protocol)
    return (slice(start, start + size) for start in range(0, subjects, size))


def to_batch(cohort: Cohort, protocol: Protocol, scalings: Mapping[str, Scaling]) -> Batch:
    """Scale a cohort. A modality that has no scaling was never trained, and counts as missing."""
    usable = np.array([name in scalings and name in cohort.values for name in protocol.modalities])
    present = cohort.present & usable

    def scaled(tables: Mapping[str, np.ndarray]) -> dict[int, torch.Tensor]:
        return {
            index: torch.from_numpy(scalings[name].apply(modality, tables[name], present[:, index]))
            for index, (name, modality) in enumerate(protocol.modalities.items())
            if usable[index] and name in tables
        }

    values, labels = scaled(cohort.values), torch.tensor(cohort.roster.labels, dtype=torch.long)
    in_order = tuple(values.get(index) for index in range(len(usable)))
    return Batch(in_order, torch.from_numpy(present), labels, noised=scaled(cohort.noised))
