"""What a site keeps between rounds. All of it can be rebuilt from the files and any one request."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fedquilt.client.compute import to_batch
from fedquilt.client.data.cohort import TEST, TRAIN, Cohort
from fedquilt.client.data.splits import hashed
from fedquilt.client.policy import Policy
from fedquilt.shared_models.inputs import Scaling
from fedquilt.shared_models.networks.contract import Batch, can_train
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.packing import pack
from fedquilt.shared_models.payloads import DIRECT_FOLDS
from fedquilt.shared_models.study import Protocol

Kept = TypeVar("Kept")


class Workspace:
    """A site's subjects by split, as tensors on the network's device.

    The policy is applied here once more, so that nothing downstream can reach a withheld modality.
    A subject that has no modality left is tested, and never trained on.
    """

    def __init__(self, protocol: Protocol, policy: Policy, cohort: Cohort, network: Network) -> None:
        self.protocol = protocol
        self.policy = policy
        self.network = network
        # What a private site sends must not show which of its declared modalities anybody has.
        self.modalities = tuple(
            m for m in policy.modalities(protocol) if protocol.privacy or m in cohort.values
        )
        self.trainable = tuple(name for name in network.components.slices if can_train(name, self.modalities))
        present = cohort.present & np.isin(list(protocol.modalities), self.modalities)

        def held(tables: Mapping[str, np.ndarray], name: str) -> np.ndarray:
            return (
                tables[name]
                if name in tables
                else np.full((len(cohort), protocol.modalities[name].width), np.nan)
            )

        values = {name: held(cohort.values, name) for name in self.modalities}
        noised = {m: held(cohort.noised, m) for m in self.modalities if protocol.modalities[m].training_noise}
        self._cohort = replace(cohort, values=values, present=present, noised=noised)
        self._scaled_by: list[tuple[str, bytes]] = []
        self._scalings: Mapping[str, Scaling] | None = None
        self._batches: dict[int, Batch] = {}
        self._kept: dict[Hashable, Any] = {}
        self._patients: dict[int, np.ndarray] = {}

    def subjects(self, split: int) -> Cohort:
        informative = self._cohort.present.any(1) | (split == TEST)
        return self._cohort.take((self._cohort.roster.splits == split) & informative)

    def batch(self, split: int, scalings: Mapping[str, Scaling]) -> Batch:
        if scalings is not self._scalings:
            scaled_by = [(name, array.tobytes()) for name, array in pack(dict(scalings)).items()]
            if scaled_by != self._scaled_by:
                self._batches, self._kept = {}, {}
            self._scalings, self._scaled_by = scalings, scaled_by
        if split not in self._batches:
            batch = to_batch(self.subjects(split), self.protocol, scalings)
            self._batches[split] = batch.to(self.network.flat.device)
        return self._batches[split]

    def kept(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """What a stage derives from the batches, until another key or scaling is asked for."""
        if key not in self._kept:
            self._kept.clear()
            self._kept[key] = make()
        return self._kept[key]

    def patients(self, split: int) -> np.ndarray:
        """Each subject's patient in a split, numbered from zero."""
        if split not in self._patients:
            self._patients[split] = pd.factorize(self.subjects(split).roster.patients)[0]
        return self._patients[split]

    @cached_property
    def direct_folds(self) -> Tensor:
        """Each training subject's fold, from 1, for the direct path's cross-validation."""
        folds = 1 + (hashed(self.subjects(TRAIN).roster.patients, "direct") * DIRECT_FOLDS).astype(int)
        return torch.tensor(folds, device=self.network.flat.device)
