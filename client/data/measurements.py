"""A modality's tables as one array of values. Of a row that may not be used, only the id is looked at."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fedquilt.client.data.cells import read_values
from fedquilt.client.data.cohort import Roster
from fedquilt.client.data.faults import Faults
from fedquilt.client.data.mapping import no_source
from fedquilt.client.data.matching import UNHELD, match_ids
from fedquilt.client.data.sources import SUBJECTS
from fedquilt.client.data.tables import Table, quoted
from fedquilt.client.data.visits import latest_rows, not_superseded
from fedquilt.shared_models.errors import UserError, listing
from fedquilt.shared_models.study import Modality
from fedquilt.shared_models.study.mapping import TableMapping

MOST_ABSENT_NAMED = 5


def allowed_rows(
    table: Table, keys: TableMapping, roster: Roster, allowed: np.ndarray, faults: Faults
) -> tuple[Table, np.ndarray, list[str]]:
    """A row for each allowed subject that has any, the place of each in the roster, and notes."""
    if table.find_fixed("withheld") is not None:
        raise UserError(f"{table.origin}: a 'withheld' column applies only in {SUBJECTS}.csv. Move it there.")
    places, notes = match_ids(table.origin, table.ids, roster, table.site)
    kept = table.take(np.flatnonzero(np.where(places < 0, table.ids == "", allowed[places])))
    with faults.gathering():
        kept = latest_rows(kept, keys)
        kept.require_sound_rows(places[np.searchsorted(table.rows, kept.rows)])
    places = places[np.searchsorted(table.rows, kept.rows)]
    sound = np.flatnonzero(~kept.ragged & (kept.ids != "") & ~pd.Index(places).duplicated())
    return kept.take(sound), places[sound], notes


def read_measurements(
    tables: Sequence[Table], keys: TableMapping, modality: Modality, roster: Roster, allowed: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """The modality's [subjects, columns], and notes. Its tables may differ in subjects, columns or both."""
    names = list(modality.columns)
    values, notes = np.full((len(roster), len(names)), np.nan), []
    held = [[index for index, name in enumerate(names) if each.find(name) is not None] for each in tables]
    parts: dict[tuple[int, ...], list[tuple[Table, np.ndarray]]] = {}  # by the columns that they hold
    with Faults() as faults:
        for table, columns in zip(tables, held, strict=True):
            if not columns and table.wide:
                notes.append(f"{table.origin} has none of these columns, so it lacks them: {listing(names)}.")
                continue
            alike = [set(own) for other, own in zip(tables, held, strict=True) if other.site == table.site]
            for error in _absent_columns(table, set(columns), alike, names, keys):
                faults.add(error)
            with faults.gathering():
                table, places, remarks = allowed_rows(table, keys, roster, allowed, faults)
                parts.setdefault(tuple(columns), []).append((table, places))
                notes += remarks
        for indices, files in parts.items():
            declared = {names[index]: modality.columns[names[index]] for index in indices}
            for table, places in _current(files, keys, faults):
                with faults.gathering():
                    read, outside = read_values(table, declared, faults)
                    notes += outside
                    if np.isnan(read).all():
                        notes.append(f"{table.origin} has no values for {UNHELD}")
                    cells = np.ix_(places, np.array(indices, int))
                    if len(tables) > 1:
                        read = _joined(table, list(declared), read, values[cells])
                    values[cells] = read
    return values, notes


def _current(
    files: list[tuple[Table, np.ndarray]], keys: TableMapping, faults: Faults
) -> list[tuple[Table, np.ndarray]]:
    """Tables of the same columns and their places, without the visits that a later one follows."""
    if not keys.latest or len(files) == 1:
        return files
    with faults.gathering():
        kept = zip(files, not_superseded([table for table, _ in files], keys), strict=True)
        return [
            (each.take(rows), places[rows]) for (each, places), rows in kept if len(rows) or not len(each)
        ]
    return []


def _absent_columns(
    table: Table, own: set[int], alike: list[set[int]], names: list[str], keys: TableMapping
) -> list[UserError]:
    """A site's tables have every column between them, and none has only a part of another's."""
    lacking = set().union(*(other - own for other in alike if own < other))
    if own == alike[0]:
        lacking |= set(range(len(names))).difference(*alike)
    absent = [names[index] for index in sorted(lacking)]
    errors = [
        no_source(table, name, keys.columns[name]) if name in keys.columns else table.no_column(name)
        for name in absent[:MOST_ABSENT_NAMED]
    ]
    if rest := absent[MOST_ABSENT_NAMED:]:
        errors.append(UserError(f"{table.origin} also lacks these declared columns: {listing(rest)}."))
    return errors


def _joined(table: Table, names: list[str], read: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    if (clash := np.abs(read - earlier) > 0).any():
        row, column = np.argwhere(clash)[0]
        problem = f"another of the modality's files gives {quoted(table.ids[row])} a different value"
        advice = "Keep one, or name fewer files"
        raise table.bad_rows(clash.any(1), table.require(names[column]), f"{problem}. {advice}")
    return np.where(np.isnan(read), earlier, read)
