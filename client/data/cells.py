"""A table's cells as the numbers and category codes that a study declares."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from fedquilt.client.data.faults import DataError, Faults
from fedquilt.client.data.numerals import decimal_mark, is_ambiguous, parse_number, parse_numbers
from fedquilt.client.data.tables import Table, quoted
from fedquilt.shared_models.errors import listing, suggest
from fedquilt.shared_models.study import Column, fold

# What programs write for an empty cell. A study that declares one of these as a category keeps it.
EMPTY_WORDS = frozenset({"", "na", "n/a", "nan", "null", "#n/a", "<na>", "\\n"})
MISSING_WORDS = EMPTY_WORDS | {"none"}
LARGEST = 1e15
MISSING, UNKNOWN = -1, -2
_NAMES_COMPARED = 8  # finding a few names as they are spelt is quicker than hashing every cell


def distinct(cells: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each cell's index among the distinct cells, and those cells in order of first appearance."""
    codes, found = pd.factorize(cells.astype(object))
    return codes, list(found)


def among(cells: np.ndarray, words: Iterable[str]) -> np.ndarray:
    """Which cells are one of the words, case and spaces aside."""
    wanted = set(map(fold, words))
    codes, found = distinct(cells)
    return np.array([fold(cell) in wanted for cell in found], bool)[codes]


def meaning(name: str) -> str | float:
    """What two spellings of one category share: `Yes` is `yes`, and `1.0` is `1`."""
    value = parse_number(name) if name[:1] not in "<>≤≥" else np.nan
    return value if abs(value) < LARGEST else fold(name)


def encode(
    cells: np.ndarray,
    names: Sequence[str],
    missing: Sequence[str] = (),
    empty: frozenset[str] = MISSING_WORDS,
) -> np.ndarray:
    """Each cell's index among `names`, or MISSING, or UNKNOWN. A match of text goes before one of value."""
    declared = dict.fromkeys(missing, MISSING) | {name: code for code, name in enumerate(names)}
    by_text = dict.fromkeys(empty, MISSING) | {fold(name): code for name, code in declared.items()}
    by_value = {meaning(name): code for name, code in declared.items()}

    def code_of(cell: str) -> int:
        return by_text.get(fold(cell), by_value.get(meaning(cell), UNKNOWN))

    known, rest = np.empty(len(cells), int), np.ones(len(cells), bool)
    for name in names[:_NAMES_COMPARED]:
        same = cells == name
        known[same], rest = code_of(name), rest & ~same
    codes, found = distinct(cells[rest])
    known[rest] = np.array(list(map(code_of, found)), int)[codes]
    return known


def read_values(table: Table, columns: Mapping[str, Column], faults: Faults) -> tuple[np.ndarray, list[str]]:
    """Float64 [rows, columns] in the study's units, with NaN for missing cells, and notes on them."""
    declared = [(table.require(name), column) for name, column in columns.items()]
    mark = decimal_mark([table.columns[at] for at, column in declared if not column.levels], table.delimiter)
    values = np.full((len(table), len(declared)), np.nan)
    outside = []
    for index, (at, column) in enumerate(declared):
        if table.missing:
            column = column.model_copy(update={"missing": (*column.missing, *table.missing)})
        with faults.gathering():
            read = _categories(table, at, column) if column.levels else _numbers(table, at, column, mark)
            values[:, index] = read
            if column.range and (count := ((read < column.range[0]) | (read > column.range[1])).sum()):
                outside.append(f"{count:,} in '{table.title(at)}'")
    note = (
        f"{table.origin}: values outside the declared range are kept ({listing(outside)}). Check the units."
    )
    return values, [note] if outside else []


def nor_others(cells: np.ndarray) -> str:
    """For a message on the first of some unknown words: the others."""
    others = distinct(cells)[1][1:]
    return f", nor is {listing(map(quoted, others))}" if others else ""


def _categories(table: Table, at: int, column: Column) -> np.ndarray:
    cells, categories = table.text(at), column.categories or ()
    codes = encode(cells, categories, column.missing)
    unknown = codes == UNKNOWN
    if unknown.any() and not column.other:
        cell = cells[unknown.argmax()]
        raise table.bad_rows(
            unknown,
            at,
            f"{quoted(cell)} is not a declared category{nor_others(cells[unknown])}. "
            f"{suggest(cell, categories)} Or add it to the column's 'categories' or 'missing' in the study, "
            "or to its 'values' in 'mapping', or set 'other: true'",
        )
    codes[unknown] = len(categories)
    return np.where(codes == MISSING, np.nan, codes)


def _numbers(table: Table, at: int, column: Column, mark: str | None) -> np.ndarray:
    cells = table.columns[at]
    if cells.dtype.kind == "T":
        values = parse_numbers(cells, mark)
        unread = np.flatnonzero(np.isnan(values) & (cells != ""))
        stray = unread[~among(cells[unread], (*MISSING_WORDS, *column.missing))]
        if len(stray):
            fault = table.fault(stray[0], at, _why_not_a_number(cells[stray[0]], len(stray)))
            # Whether a cell is ambiguous depends on other subjects' cells, so that is the file's fault.
            raise DataError(str(fault), (table.ids[row] for row in stray if not is_ambiguous(cells[row])))
    else:
        values = cells.astype(float)
    for code in column.missing:
        if isinstance(value := meaning(code), float):
            values[values == (cells.dtype.type(value) if cells.dtype.kind == "f" else value)] = np.nan
        elif fold(code).lstrip("+-") in ("inf", "infinity"):
            values[values == float(code)] = np.nan
    if at in table.units:
        factor, offset = table.units[at]
        values = values * factor + offset
    if (huge := np.abs(values) > LARGEST).any():
        problem = f"{quoted(cells[huge.argmax()])} is not a number between -{LARGEST:g} and {LARGEST:g}"
        raise table.bad_rows(huge, at, f"{problem}. Empty the cell, or use a larger unit")
    return values


def _why_not_a_number(cell: str, count: int) -> str:
    if is_ambiguous(cell):
        return (
            f"{quoted(cell)} is ambiguous: its separator may mark decimals or thousands. "
            "Save the file with one decimal mark and no thousands separators"
        )
    others = f", like {count - 1:,} more in this column" if count > 1 else ""
    return (
        f"{quoted(cell)} is not a number{others}. Mend the cell, or list it under the column's 'missing' "
        "in the study. A column of words needs 'categories'"
    )
