"""Numbers as people write them: decimal points or commas, grouped thousands, and censored values."""

import contextlib
import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

_BOUND = r"(?:[<>]=?|[≤≥])?\s*"
_AMBIGUOUS = re.compile(_BOUND + r"[-+−]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_FORMS = {
    mark: re.compile(
        _BOUND + rf"([-+−]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}\s'\u2019][0-9]{{3}})+)"
        rf"(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+−]?[0-9]+)?)"
    )
    for mark, group in (".,", ",.")
}
_FULL_WIDTH = {code + 0xFEE0: code for code in map(ord, "0123456789.,+-<>")}
_GROUPING = {mark: re.compile(rf"[{group}\s'\u2019]") for mark, group in (".,", ",.")}


def is_ambiguous(cell: str) -> bool:
    """Whether the cell reads as two numbers, as 1,234 and 1.234 do."""
    return _AMBIGUOUS.fullmatch(cell) is not None


def parse_number(cell: str, mark: str | None = ".") -> float:
    """The cell's value, or NaN. An ambiguous cell has one only if its separator is the decimal `mark`."""
    cell = cell if cell.isascii() else cell.translate(_FULL_WIDTH)
    ambiguous = _AMBIGUOUS.fullmatch(cell)
    if ambiguous and ambiguous[1] != mark:
        return np.nan
    for decimal in ",." if mark == "," else ".,":
        if found := _FORMS[decimal].fullmatch(cell):
            return float(_GROUPING[decimal].sub("", found[1]).replace(",", ".").replace("−", "-"))
    return np.nan


def parse_numbers(cells: np.ndarray, mark: str | None) -> np.ndarray:
    """`parse_number` for a column of text. Only unusual cells are parsed one by one."""
    values = np.full(len(cells), np.nan)
    plain = np.strings.lstrip(cells, "0123456789+-eE" + (mark or "")) == ""
    plain &= np.strings.lstrip(cells, "+-eE.,") != ""
    with contextlib.suppress(ValueError), np.errstate(over="ignore"):
        chosen = cells[plain]
        values[plain] = (np.strings.replace(chosen, ",", ".") if mark == "," else chosen).astype(float)
    rest = np.isnan(values) & (cells != "")
    codes, distinct = pd.factorize(cells[rest].astype(object))
    values[rest] = np.array([parse_number(cell, mark) for cell in distinct])[codes]
    return values


def decimal_mark(columns: Sequence[np.ndarray], delimiter: str) -> str | None:
    """A table's decimal mark: the one that its cells show, or else the usual one for its delimiter.

    It is None where the cells show both, unless commas separate the columns.
    """
    texts = [column for column in columns if column.dtype.kind == "T"]
    if not _shows(",", texts):
        return "," if delimiter == ";" and not _shows(".", texts) else "."
    if not _shows(".", texts):
        return ","
    return "." if delimiter == "," else None


def _shows(mark: str, columns: Iterable[np.ndarray]) -> bool:
    return any(
        _FORMS[mark].fullmatch(cell) and not is_ambiguous(cell)
        for column in columns
        for cell in column[np.strings.find(column, mark) >= 0]
    )
