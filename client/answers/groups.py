"""The smallest group: which sums would be drawn from too few patients. Rows do not count; patients do."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtri

from fedquilt.client.workspace import Workspace
from fedquilt.shared_models.inputs import Shape
from fedquilt.shared_models.networks.contract import Batch
from fedquilt.shared_models.study import Modality


@dataclass(frozen=True)
class Groups:
    """Some subjects, and the fewest of their patients that a sum may be drawn from."""

    patients: np.ndarray  # [subjects]
    smallest: int

    @classmethod
    def of(cls, site: Workspace, split: int) -> Self:
        return cls(site.patients(split), site.policy.smallest_group)

    @property
    def ruled(self) -> bool:
        return self.smallest > 1

    @property
    def too_few(self) -> bool:
        return self.ruled and 0 < len(pd.unique(self.patients)) < self.smallest

    def take(self, subjects: np.ndarray) -> Self:
        return replace(self, patients=self.patients[subjects])

    def sizes(self, members: np.ndarray) -> np.ndarray:
        """The patients in each group. `members` is bool [subjects, groups]."""
        order = np.argsort(self.patients, kind="stable")
        firsts = np.flatnonzero(np.diff(self.patients[order], prepend=-1))
        if len(firsts) == len(order):
            return members.sum(0)
        return np.logical_or.reduceat(members[order], firsts).sum(0)

    def small(self, members: np.ndarray) -> np.ndarray:
        """Bool [groups]. An empty group is not small: its sum is nobody's."""
        if not self.ruled:
            return np.zeros(members.shape[1], bool)
        sizes = self.sizes(members)
        return (sizes > 0) & (sizes < self.smallest)

    def hidden_parts(self, members: np.ndarray) -> np.ndarray:
        """Of groups that share out the subjects: the small ones, and the next smallest until subtracting the
        rest from the whole no longer leaves a small group.
        """
        hidden = self.small(members)
        if self.ruled:
            sizes = self.sizes(members)
            for part in np.argsort(sizes, kind="stable"):
                if not self.small(members[:, ~hidden].sum(1)[:, None] == 0):
                    break
                hidden[part] |= sizes[part] > 0
        return hidden

    def rare(self, values: np.ndarray) -> np.ndarray:
        """The columns of [subjects, columns] that few patients have, or in which few stand out from a value
        that all the others share. That value is zero, the least, the greatest or the median. NaN is missing.
        """
        if not (self.ruled and len(values)):
            return np.zeros(values.shape[1], bool)
        known, ordered = ~np.isnan(values), np.sort(values, axis=0)
        last = (known.sum(0, keepdims=True) - 1).clip(min=0)
        rare = self.small(known)
        for shared in (0, *(np.take_along_axis(ordered, at, 0) for at in (0 * last, last // 2, last))):
            rare |= self.small(known & (values != shared))
        return rare

    def rare_inputs(self, modality: Modality, inputs: np.ndarray) -> np.ndarray:
        """As `rare`, for a modality's holders. A rare category takes the next rarest with it."""
        rare = self.rare(inputs)
        if self.ruled and len(inputs):
            start = Shape.of(modality).inputs - sum(modality.levels)
            for count in filter(None, modality.levels):
                flags = inputs[:, start : start + count]
                # Scaling keeps the order of a flag's two values. One that never varies singles nobody out.
                rare[start : start + count] |= self.hidden_parts(flags > flags.min(0))
                start += count
        return rare

    def merged(self, bins: np.ndarray, count: int) -> np.ndarray:
        """A histogram of each subject's bin, in which each run of `_joined` counts at its median."""
        if not self.ruled:
            return np.bincount(bins, minlength=count)
        counts = np.zeros(count, np.int64)
        for run in self._joined(bins):
            counts[run[len(run) // 2]] += len(run)
        return counts

    def smoothed(self, bins: np.ndarray, count: int) -> np.ndarray:
        """As `merged`, with each run laid out on a normal curve that has its size, mean and deviation.

        Runs that were single points would hide the overlap between classes, and so overstate an AUC.
        """
        counts = np.zeros(count, np.int64)
        for run in self._joined(bins):
            curve = run.mean() + run.std() * ndtri((np.arange(len(run)) + 0.5) / len(run))
            counts += np.bincount(curve.round().clip(0, count - 1).astype(int), minlength=count)
        return counts

    def _joined(self, bins: np.ndarray) -> list[np.ndarray]:
        """The subjects' bins in order, cut between bins into runs of enough patients. Too few give none."""
        order = np.argsort(bins, kind="stable")
        ordered, ends, seen = bins[order], [], set()
        closes = np.diff(ordered, append=-1) != 0
        for end, (patient, closing) in enumerate(zip(self.patients[order].tolist(), closes, strict=True), 1):
            seen.add(patient)
            if closing and len(seen) >= self.smallest:
                ends.append(end)
                seen = set()
        return np.split(ordered, ends[:-1]) if ends else []


def without_rare_inputs(site: Workspace, batch: Batch, groups: Groups, among: np.ndarray) -> Batch:
    """The batch with zero, which is the mean, for each input that is rare `among` these of its subjects."""
    if not groups.ruled:
        return batch
    present, values, noised = batch.present.numpy(force=True), list(batch.values), dict(batch.noised)
    for index, (modality, table) in enumerate(zip(site.protocol.modalities.values(), values, strict=True)):
        if table is not None:
            holders = among[present[among, index]]
            rare = groups.take(holders).rare_inputs(modality, table.numpy(force=True)[holders])
            kept = torch.from_numpy(~rare).to(table)
            values[index] = table * kept
            if index in noised and table.shape[1]:
                noised[index] = noised[index] * kept
    return replace(batch, values=tuple(values), noised=noised)
