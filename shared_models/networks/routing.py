"""Rows for pairs of a subject and a group, such as an expert or a modality, ordered by group."""

from dataclasses import replace

import torch
from torch import Tensor

from fedquilt.shared_models.networks.rows import Rows
from fedquilt.shared_models.study import ModelSettings

# From this many numbers per modality, skipping unwanted rows saves more than it costs in Python.
SPARSE_FROM = 256
SPARSE_FROM_SUBJECTS = 512  # likewise, for a small network that predicts


def is_large(settings: ModelSettings) -> bool:
    return settings.tokens * settings.width >= SPARSE_FROM


class Routes:
    """A row for every pair, wanted or not, so that one batched product serves all groups."""

    dense = True

    def __init__(self, wanted: Tensor, rows: Rows) -> None:
        self.subjects, self.groups = wanted.shape
        self.rows = rows.repeated(self.groups)

    def of_subjects(self, values: Tensor) -> Tensor:
        """[subjects, ...] to [rows, ...]."""
        return values.expand(self.groups, *values.shape).flatten(0, 1)

    def of_pairs(self, values: Tensor) -> Tensor:
        """[subjects, groups, ...] to [rows, ...]."""
        return values.transpose(0, 1).flatten(0, 1)

    def of_others(self, values: Tensor, visible: Tensor) -> tuple[Tensor, Tensor]:
        """[subjects, groups, ...] to [rows, choices, ...], and which choices are visible other groups."""
        return self.of_subjects(values), self.others(visible)

    def others(self, visible: Tensor) -> Tensor:
        """bool [groups × subjects, groups]: for every pair, the subject's other visible groups."""
        others = ~torch.eye(self.groups, dtype=torch.bool, device=visible.device)
        return (others[:, None] & visible).flatten(0, 1)

    def table(self, values: Tensor) -> Tensor:
        """[rows, ...] to [subjects, groups, ...]. What an unwanted pair holds is meaningless."""
        return values.view(self.groups, self.subjects, *values.shape[1:]).transpose(0, 1)


class SparseRoutes(Routes):
    """A row for each wanted pair alone."""

    dense = False

    def __init__(self, wanted: Tensor, rows: Rows) -> None:
        self.subjects, self.groups = wanted.shape
        self._group, self._subject = wanted.T.nonzero(as_tuple=True)
        self._pair = self._subject * self.groups + self._group
        self.rows = replace(rows, subjects=rows.subjects[self._subject], counts=tuple(wanted.sum(0).tolist()))

    def of_subjects(self, values: Tensor) -> Tensor:
        return values.index_select(0, self._subject)

    def of_pairs(self, values: Tensor) -> Tensor:
        return values.flatten(0, 1).index_select(0, self._pair)

    def of_others(self, values: Tensor, visible: Tensor) -> tuple[Tensor, Tensor]:
        others = (self._group[:, None] + torch.arange(1, self.groups)) % self.groups
        pairs = self._subject[:, None] * self.groups + others
        chosen = values.flatten(0, 1).index_select(0, pairs.flatten())
        return chosen.view(*pairs.shape, *values.shape[2:]), visible.take(pairs)

    def table(self, values: Tensor) -> Tensor:
        pairs = values.new_zeros(self.subjects * self.groups, *values.shape[1:])
        return pairs.index_add(0, self._pair, values).unflatten(0, (self.subjects, self.groups))


def route(wanted: Tensor, rows: Rows, sparse: bool) -> Routes:
    """For bool [subjects, groups]. A GPU takes every pair, since the host would wait to count the wanted."""
    sparse = sparse or (len(wanted) >= SPARSE_FROM_SUBJECTS and not rows.training)
    return (SparseRoutes if sparse and wanted.is_cpu else Routes)(wanted, rows)
