"""Of a subject's several rows, the latest."""

import numpy as np
import pandas as pd

from fedquilt.client.data.cells import MISSING_WORDS, among
from fedquilt.client.data.numerals import parse_numbers
from fedquilt.client.data.tables import Table, quoted
from fedquilt.shared_models.errors import UserError, suggest
from fedquilt.shared_models.study.mapping import FileKeys

_DAYS = (
    *(mark.join(order) for order in (("%d", "%m", "%Y"), ("%m", "%d", "%Y")) for mark in "/.-"),
    *("%d %b %Y", "%d-%b-%Y", "%d%b%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_FORMATS = ("ISO8601", *(day + time for day in _DAYS for time in ("", " %H:%M", " %H:%M:%S")))


def latest_rows(table: Table, keys: FileKeys) -> Table:
    """Keep each subject's last row by the `latest` columns. A row without a date is before any with one."""
    if not keys.latest or table.ragged.any():
        return table
    positions = [_position(table, name) for name in keys.latest]
    repeated = pd.Index(table.ids, dtype=object).duplicated(keep=False) & (table.ids != "")
    if not repeated.any():
        return table
    visits = table.take(np.flatnonzero(repeated))
    owners, _ = pd.factorize(visits.ids)
    times = np.array([_times(visits, at, keys) for at in positions])
    order = np.lexsort((*times[::-1], owners))
    ends = np.flatnonzero(np.diff(owners[order], append=-1))
    last, before = order[ends], order[ends - 1]
    if keys.ties == "error" and (tied := (times[:, last] == times[:, before]).all(0)).any():
        row, other = last[tied.argmax()], before[tied.argmax()]
        problem = f"{quoted(visits.ids[row])} has a visit as late in row {visits.rows[other]}"
        advice = "Remove one, add a column to 'latest' that tells them apart, or set 'ties: last'"
        raise visits.fault(row, positions[0], f"{problem}. {advice}")
    return table.take(np.sort(np.concatenate([np.flatnonzero(~repeated), np.flatnonzero(repeated)[last]])))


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
    # A long run of digits, such as 01022024, is a date in some order.
    counted = keys.date_format is None and (np.abs(numbers) < 1e5).all()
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
