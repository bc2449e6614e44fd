"""A labelled cohort in groups: by site, and by each column that `--by` names."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedquilt.client.data.cells import EMPTY_WORDS, MISSING_WORDS, among
from fedquilt.client.data.cohort import Cohort
from fedquilt.client.data.numerals import decimal_mark, is_ambiguous, parse_numbers
from fedquilt.client.data.roster import one_spelling, site_names
from fedquilt.client.data.tables import Table, bare, quoted
from fedquilt.shared_models.errors import UserError, suggest
from fedquilt.shared_models.study import Column, Protocol, fold
from fedquilt.shared_models.study.simulation import MOST_SITES

SITE = "site"
NO_VALUE, OTHER = "(missing)", "(other)"
MOST_LEVELS = 10  # a number with more values is cut at its quartiles
MOST_GROUPS = 100


@dataclass(frozen=True)
class Columns:
    """Where a subgroup's column may be: in a modality, or in the subjects' tables."""

    study: Protocol
    cohort: Cohort
    tables: Sequence[Table]
    rows: np.ndarray  # of the tables, one after another: the cohort's subjects
    wide: bool  # whether those tables hold modalities too

    def subgroups(self, by: Sequence[str]) -> dict[str, pd.Categorical]:
        named = [np.full(len(t), "", object) if (own := site_names(t)) is None else own for t in self.tables]
        sites = one_spelling(np.concatenate(named)[self.rows])
        found = {} if sites is None else {SITE: _by_text(SITE, sites, MOST_SITES)}
        for name in by:
            if fold(name) not in map(fold, found):
                found[name] = self._of_modality(name) if self._declared(name) else self._of_subjects(name)
        return found

    def _declared(self, name: str) -> list[tuple[str, int, Column]]:
        """The study's columns that a name, or MODALITY.COLUMN, may mean."""
        return [
            (modality, at, column)
            for modality, each in self.study.modalities.items()
            for at, (title, column) in enumerate(each.columns.items())
            if fold(name) in (fold(title), fold(f"{modality}.{title}"))
        ]

    def _of_modality(self, name: str) -> pd.Categorical:
        (modality, at, column), *others = self._declared(name)
        if others:
            raise UserError(
                f"--by: '{name}' is a column of {modality} and of {others[0][0]}. Write {modality}.{name}."
            )
        table = self.cohort.values.get(modality)
        if table is None or np.isnan(table[:, at]).all():
            if any(_find(each, name) is not None for each in self.tables):
                return self._of_subjects(name)
            raise UserError(f"--by: no subject has a value for '{name}' in {modality}. Name another column.")
        if column.categories is None:
            return _by_number(table[:, at])
        labels = np.array([*column.categories, OTHER, ""], object)
        cells = labels[np.nan_to_num(table[:, at], nan=-1).astype(int)]
        return _by_text(name, cells, MOST_GROUPS, labels[:-1].tolist())

    def _of_subjects(self, name: str) -> pd.Categorical:
        if all(_find(table, name) is None for table in self.tables):
            declared = (title for each in self.study.modalities.values() for title in each.columns)
            hint = suggest(name, dict.fromkeys([*self.tables[0].own_names, *declared]))
            raise UserError(f"--by: neither {self.tables[0].origin} nor a modality has '{name}'. {hint}")
        cells = subject_cells(self.tables, name)[self.rows]
        if self.wide:
            cells[self.cohort.roster.withheld.any(1)] = ""
        text = cells.astype(np.dtypes.StringDType())
        numbers = parse_numbers(text, decimal_mark([text], self.tables[0].delimiter))
        unsure = [cell for cell in pd.unique(cells[np.isnan(numbers)]) if is_ambiguous(cell)]
        if len(np.unique(numbers[np.isfinite(numbers)])) + len(unsure) > MOST_LEVELS:
            if unsure:
                raise UserError(
                    f"--by: {quoted(unsure[0])} in '{name}' is ambiguous: its separator may mark decimals or "
                    "thousands. Save the file with one decimal mark and no thousands separators."
                )
            if (stray := ~np.isfinite(numbers) & ~among(cells, MISSING_WORDS)).any():
                subject = self.cohort.roster.ids[stray.argmax()]
                raise UserError(
                    f"--by: '{name}' holds numbers, but for {quoted(subject)} it is "
                    f"{quoted(cells[stray.argmax()])}. Mend or empty that cell, or name a column of groups."
                )
            return _by_number(numbers)
        spelt = one_spelling(cells)
        return _by_text(name, cells if spelt is None else spelt, MOST_GROUPS)


def _by_text(name: str, cells: np.ndarray, most: int, order: Sequence[str] | None = None) -> pd.Categorical:
    found = set(cells) - {""}
    if len(found) > most:
        raise UserError(
            f"--by: '{name}' has {len(found):,} values, and at most {most:,} groups can be shown. "
            "Add a coarser column to the subjects, and name that."
        )
    groups = sorted(found) if order is None else [each for each in order if each in found]
    groups = list(dict.fromkeys([*groups, NO_VALUE]))
    return pd.Categorical(np.where(cells == "", NO_VALUE, cells), groups).remove_unused_categories()


def _by_number(numbers: np.ndarray) -> pd.Categorical:
    """Each value, or else each quarter of the subjects, named by its least and greatest value."""
    known = np.isfinite(numbers)
    edges = np.unique(numbers[known])
    if len(edges) > MOST_LEVELS:
        edges = np.quantile(numbers[known], [0.25, 0.5, 0.75, 1], method="lower")
    parts, cells, labels = edges.searchsorted(numbers), np.full(len(numbers), "", object), []
    for part in np.unique(parts[known]):
        own = known & (parts == part)
        labels.append(
            " to ".join(dict.fromkeys(f"{end:.12g}" for end in (numbers[own].min(), numbers[own].max())))
        )
        cells[own] = labels[-1]
    return _by_text("", cells, MOST_LEVELS, labels)


def subject_cells(tables: Sequence[Table], name: str) -> np.ndarray:
    """A column of the subjects' tables as text, and empty where it is missing."""
    parts = []
    for table in tables:
        at = _find(table, name)
        cells = np.full(len(table), "", object) if at is None else table.text(at).astype(object)
        parts.append(np.where(among(cells, (*EMPTY_WORDS, *table.missing)), "", cells))
    return np.concatenate(parts)


def _find(table: Table, name: str) -> int | None:
    at = table.find(name)
    return table.find_fixed(name) if at is None and bare(name) else at
