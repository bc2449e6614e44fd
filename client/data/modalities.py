"""Opening each modality's files, and reading them for a roster."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fedquilt.client.data.cohort import Cohort, Roster
from fedquilt.client.data.faults import Faults
from fedquilt.client.data.folders import FolderReader, open_folders
from fedquilt.client.data.genotypes import open_genotypes, read_genotypes
from fedquilt.client.data.measurements import read_measurements
from fedquilt.client.data.sources import Export
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.study import Protocol, fold


@dataclass(frozen=True)
class Opened:
    """One export's tables, folders or genotype files of one modality."""

    export: Export
    files: Sequence[Any]
    early: tuple[np.ndarray, list[str]] | None = None  # from `without_text`

    def read(self, name: str, roster: Roster, usable: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """The values [subjects, columns] of tables or genotypes, and notes."""
        if self.early is None:
            modality = self.export.modalities[name]
            read = read_measurements if modality.kind == "table" else read_genotypes
            return read(self.files, self.export.keys(name), modality, roster, usable)
        values, notes = self.early
        later = len(roster) - len(values)
        return np.pad(values, ((0, later), (0, 0)), constant_values=np.nan) if later else values, notes

    def without_text(self, name: str, roster: Roster, allowed: np.ndarray) -> Self:
        """Read tables now, for a roster that has their ids and may yet grow, so that their text can go.

        Tables with a fault stay as they are, and it is named with all the others.
        """
        usable = allowed & self.export.members(roster.sites, len(roster))
        if self.export.kind(name) == "table" and self.files and usable.any():
            with suppress(UserError):
                headers = [table.take(np.empty(0, int)) for table in self.files]
                return replace(self, files=headers, early=self.read(name, roster, usable))
        return self


def open_modality(export: Export, name: str, skipped: frozenset[str] = frozenset()) -> Opened:
    if export.kind(name) == "table":
        return Opened(export, export.tables(name, skipped))
    if export.kind(name) == "genotypes":
        return Opened(export, open_genotypes(export, name, skipped))
    return Opened(export, open_folders(export, name, skipped))


def read_modalities(
    exports: Sequence[Export],
    study: Protocol,
    images: FolderReader,
    allowed: np.ndarray,
    notes: list[str],
    noise: Mapping[str, np.ndarray],
    opened: Mapping[str, list[Opened]] | None,
) -> Cohort:
    roster, values = images.roster, {}
    members = [export.members(roster.sites, len(roster)) for export in exports]
    present = np.zeros(allowed.shape, bool)
    with Faults() as faults:
        for index, (name, modality) in enumerate(study.modalities.items()):
            parts = []
            for at, export in enumerate(exports):
                if (usable := allowed[:, index] & members[at]).any():
                    with faults.gathering():
                        found = (
                            opened[name][at] if opened else open_modality(export, name, _idle(roster, usable))
                        )
                        if found.files:
                            parts.append((found, usable))
                        else:
                            at_site = f" at {export.site}" if export.site else ""
                            notes.append(
                                f"There is no {export.describe(name)}, so no subject{at_site} has {name}."
                            )
            if modality.is_image and parts:
                with faults.gathering():
                    folders = [(folder, usable) for found, usable in parts for folder in found.files]
                    values[name], remarks = images.read(name, folders, modality, noise.get(name))
                    notes += remarks
            for found, usable in () if modality.is_image else parts:
                with faults.gathering():
                    table, remarks = found.read(name, roster, usable)
                    values[name] = np.where(usable[:, None], table, values[name]) if name in values else table
                    notes += remarks
            if name in values:
                present[:, index] = ~np.isnan(values[name]).all(axis=1)
        images.require_sound()
    return Cohort(roster, values, present, tuple(dict.fromkeys(notes)), images.noised, images.paths)


def _idle(roster: Roster, usable: np.ndarray) -> frozenset[str]:
    """The sites where no subject may use a modality. Their files stay shut."""
    if roster.sites is None or usable.all():
        return frozenset()
    return frozenset(map(fold, set(roster.sites) - set(roster.sites[usable]) - {""}))
