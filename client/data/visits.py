"""Of a subject's several rows, the latest."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from fedquilt.client.data.cells import MISSING_WORDS, among
from fedquilt.client.data.faults import DataError
from fedquilt.client.data.numerals import parse_numbers
from fedquilt.client.data.tables import ID, Table, quoted
from fedquilt.shared_models.errors import UserError, listing, suggest
from fedquilt.shared_models.study.mapping import FileKeys

_DAYS = (
    *(mark.join(order) for order in (("%d", "%m", "%Y"), ("%m", "%d", "%Y")) for mark in "/.-"),
    *("%d %b %Y", "%d-%b-%Y", "%d%b%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_FORMATS = ("ISO8601", *(day + time for day in _DAYS for time in ("", " %H:%M", " %H:%M:%S")))
# Dates that read as numbers: 013124 in some order, and 12.2023 for a month.
_DATE_AS_NUMBER = re.compile(r"\d{6,}|(0?[1-9]|1[0-2])[.,](19|20)\d\d")


def latest_rows(table: Table, keys: FileKeys) -> Table:
    """Keep each subject's last row by the `latest` columns. A row without a date is before any with one."""
    if not keys.latest or table.ragged.any():
        return table
    positions = [_position(table, name) for name in keys.latest]
    if not (repeated := _repeated(table)).any():
        return table
    visits = table.take(np.flatnonzero(repeated))
    times, last, before = _last_two(visits, positions, keys)
    if keys.ties == "error" and (tied := (times[:, last] == times[:, before]).all(0)).any():
        row, other = last[tied.argmax()], before[tied.argmax()]
        problem = f"{quoted(visits.ids[row])} has a visit as late in row {visits.rows[other]}"
        advice = "Remove one, add a column to 'latest' that tells them apart, or set 'ties: last'"
        raise DataError(str(visits.fault(row, positions[0], f"{problem}. {advice}")), visits.ids[last[tied]])
    return table.take(np.sort(np.concatenate([np.flatnonzero(~repeated), np.flatnonzero(repeated)[last]])))


def not_superseded(tables: Sequence[Table], keys: FileKeys) -> list[np.ndarray]:
    """Of tables with a row per subject, such as yearly exports: the rows with no later visit in another."""
    own = [(table.id_column, *(_position(table, name) for name in keys.latest)) for table in tables]
    columns = tuple(np.concatenate(list(map(Table.text, tables, ats))) for ats in zip(*own, strict=True))
    rows, origin = np.concatenate([table.rows for table in tables]), listing(t.origin for t in tables)
    stacked = Table(origin, (ID, *keys.latest), columns, rows, np.zeros(len(rows), bool))
    kept = np.ones(len(stacked), bool)
    if (repeated := _repeated(stacked)).any():
        visits = stacked.take(np.flatnonzero(repeated))
        times, last, _ = _last_two(visits, range(1, len(columns)), keys)
        kept[repeated] = (times == times[:, last[pd.factorize(visits.ids)[0]]]).all(0)
    return [np.flatnonzero(part) for part in np.split(kept, np.cumsum(list(map(len, tables)))[:-1])]


def _repeated(table: Table) -> np.ndarray:
    return pd.Index(table.ids, dtype=object).duplicated(keep=False) & (table.ids != "")


def _last_two(visits: Table, positions: Sequence[int], keys: FileKeys) -> tuple[np.ndarray, ...]:
    """The times [columns, rows], and by subject as first seen, its last row and the one before that."""
    owners, _ = pd.factorize(visits.ids)
    times = np.array([_times(visits, at, keys) for at in positions])
    order = np.lexsort((*times[::-1], owners))
    ends = np.flatnonzero(np.diff(owners[order], append=-1))
    return times, order[ends], order[ends - 1]


def _position(table: Table, name: str) -> int:
    at = table.find(name)
    if at is None:
        hint = suggest(name, table.own_names)
        raise UserError(f"{table.origin} has no column '{name}', which 'latest' names. {hint}")
    return at


def _times(table: Table, at: int, keys: FileKeys) -> np.ndarray:
    """A number per row that rises with its date, or with its visit's number."""
    cells = table.text(at)
    filled = np.flatnonzero(~among(cells, (*MISSING_WORDS, *keys.missing)))
    times = np.full(len(table), -np.inf)
    numbers = parse_numbers(cells[filled], ".")
    dated = keys.date_format or (len(filled) and all(map(_DATE_AS_NUMBER.fullmatch, cells[filled])))
    counted = not dated and (np.abs(numbers) < 1e5).all()
    times[filled] = numbers if counted else _dates(table.take(filled), at, keys.date_format)
    return times


def _dates(table: Table, at: int, given: str | None) -> np.ndarray:
    """Seconds since 1970, if every format that fits all of the cells gives the same."""
    cells = table.text(at).astype(object)
    advice = "Write dates as 2024-01-31, or set 'date_format' in 'mapping', such as '%d/%m/%Y'"
    try:
        formats = (
            [given] if given else [form for form in _FORMATS if np.isfinite(_parsed(cells[:1], form)[0])]
        )
        readings = [_parsed(cells, form) for form in formats or _FORMATS[:1]]
    except ValueError as error:
        raise UserError(f"mapping: '{given}' is not a date format ({error}). {advice}.") from error
    whole = [times for times in readings if not np.isnan(times).any()]
    if not whole:
        row = np.isnan(min(readings, key=lambda times: np.isnan(times).sum())).argmax()
        raise table.fault(row, at, f"{quoted(cells[row])} is not a date in the column's format. {advice}")
    if (differs := whole[0] != whole[-1]).any():
        problem = f"{quoted(cells[differs.argmax()])} is ambiguous: the day or the month may come first"
        raise table.fault(differs.argmax(), at, f"{problem}. {advice}")
    return whole[0]


def _parsed(cells: np.ndarray, form: str) -> np.ndarray:
    dates = pd.to_datetime(pd.Series(cells), format=form, errors="coerce", utc=True)
    return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
