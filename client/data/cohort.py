"""Subjects and their measurements, in memory."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

UNLABELLED = -1
TRAIN, VALIDATION, TEST = 0, 1, 2
UNASSIGNED = -1
SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Roster:
    """Who the subjects are. Each array has a row per subject."""

    ids: np.ndarray  # text
    patients: np.ndarray  # text; a subject without a patient_id is its own patient
    labels: np.ndarray  # an index into the study's classes, or UNLABELLED
    sites: np.ndarray | None  # text; None where nothing names the sites
    splits: np.ndarray  # TRAIN, VALIDATION, TEST or UNASSIGNED
    withheld: np.ndarray  # bool [subjects, modalities], in the study's order
    barred: np.ndarray | None = None  # likewise: what the subject's site may not use, by policy or terms

    def __len__(self) -> int:
        return len(self.ids)

    def places(self, ids: np.ndarray) -> np.ndarray:
        """Each id's row, or -1."""
        return self._index.get_indexer(pd.Index(ids, dtype=object, copy=False))

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.ids, dtype=object, copy=False)

    @property
    def refused(self) -> np.ndarray:
        """What the patients themselves withhold. What is barred, the model has learned that a site lacks."""
        return self.withheld if self.barred is None else self.withheld & ~self.barred

    def take(self, rows: np.ndarray | slice) -> Self:
        sites = None if self.sites is None else self.sites[rows]
        return type(self)(
            self.ids[rows],
            self.patients[rows],
            self.labels[rows],
            sites,
            self.splits[rows],
            self.withheld[rows],
            None if self.barred is None else self.barred[rows],
        )


@dataclass(frozen=True)
class Cohort:
    """A roster and its measurements. Nothing of a withheld modality is held.

    A modality's values are float64 [subjects, columns] in the study's column order. A category is its
    index among the declared ones, `other` is the next index, and a missing cell is NaN. A subject that
    lacks the modality has a row of NaN. A modality that was not read has no entry. The columns of an
    image or a volume are its frozen encoder's features, or else as `Modality.width` says.
    """

    roster: Roster
    values: dict[str, np.ndarray]
    present: np.ndarray  # bool [subjects, modalities], in the study's order
    notes: tuple[str, ...] = ()  # what the user should know about the files, such as ids that do not match
    # Where a modality has `training_noise`: its values from noised images, with NaN for test subjects.
    noised: dict[str, np.ndarray] = field(default_factory=dict)
    # By image modality: each subject's file or folder, or None.
    paths: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.roster)

    def take(self, rows: np.ndarray | slice) -> Self:
        values = {name: table[rows] for name, table in self.values.items()}
        noised = {name: table[rows] for name, table in self.noised.items()}
        paths = {name: files[rows] for name, files in self.paths.items()}
        return type(self)(self.roster.take(rows), values, self.present[rows], noised=noised, paths=paths)
