"""A text file or a DataFrame as a table of cells that nothing has interpreted yet."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from fedquilt.shared_models.errors import UserError, listing, suggest
from fedquilt.shared_models.study import fold

ID = "subject_id"
TEXT = np.dtypes.StringDType()
DELIMITERS = ",;\t"
MOST_BYTES = 1_000_000_000
MOST_COLUMNS = 50_000
MOST_CELLS = 100_000_000
MOST_TITLE_LINES = 50
MOST_SHOWN = 40
_CELLS_PER_BLOCK = 2_000


def bare(name: str) -> str:
    """The form in which the layout's own columns are matched: `Subject ID` is `subject_id`."""
    return re.sub(r"[\W_]+", "", name).casefold()


def quoted(cell: object) -> str:
    """A cell for a message: on one line, cut short, and with what is invisible spelt out."""
    text = " ".join(str(cell).split())
    shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text[:MOST_SHOWN])
    return f"'{shown}...'" if len(text) > MOST_SHOWN else f"'{shown}'"


@dataclass(frozen=True)
class Table:
    """Named columns of text without outer spaces. A DataFrame's numeric columns stay numbers."""

    origin: str  # how messages name the table
    header: tuple[str, ...]
    columns: tuple[np.ndarray, ...]
    rows: np.ndarray  # each row's number, as a spreadsheet shows it or by position in a DataFrame
    ragged: np.ndarray  # bool: the row does not have a cell per column
    delimiter: str = ","

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: np.ndarray) -> Self:
        if len(rows) == len(self) and np.array_equal(rows, np.arange(len(self))):
            return self
        columns = tuple(column[rows] for column in self.columns)
        return replace(self, columns=columns, rows=self.rows[rows], ragged=self.ragged[rows])

    def find(self, name: str) -> int | None:
        """The position of a study's column, whatever its case and spaces."""
        return self._only(self._positions.get(fold(name), []))

    def find_fixed(self, name: str) -> int | None:
        """The position of one of the layout's own columns, such as `patient_id`."""
        return self._only([at for at, found in enumerate(self.header) if bare(found) == bare(name)])

    def require(self, name: str) -> int:
        at = self.find(name)
        if at is None:
            hint = suggest(name, filter(None, self.header))
            raise UserError(
                f"{self.origin} has no column '{name}', which the study declares. "
                f"Add it, with empty cells if it was not measured, or mend its name. {hint}"
            )
        return at

    def text(self, at: int) -> np.ndarray:
        """A column as text. A whole number has no decimals, and NaN is empty."""
        column = self.columns[at]
        if column.dtype.kind != "f":
            return column.astype(TEXT, copy=False)
        whole = (np.abs(column) < 2**63) & (column == np.rint(column))
        text = np.where(np.isnan(column), "", column.astype(TEXT))
        text[whole] = column[whole].astype(np.int64).astype(TEXT)
        return text

    @cached_property
    def id_column(self) -> int:
        at = self.find_fixed(ID)
        if at is None:
            raise UserError(f"{self.origin} has no column '{ID}'. Add it, or give its index that name.")
        return at

    @cached_property
    def ids(self) -> np.ndarray:
        return self.text(self.id_column).astype(object)

    def require_sound_rows(self) -> None:
        """Refuse a ragged row, a row without an id, and an id that has two rows."""
        if self.ragged.any():
            raise UserError(
                f"{self.origin}, row {self.rows[self.ragged.argmax()]}: the row does not have one cell for "
                f"each of the header's {len(self.header)} columns. Add the cells that it lacks, put quotes "
                f"around a cell that holds {self.delimiter!r}, or remove the row if it is not a subject's."
            )
        if (blank := self.ids == "").any():
            raise self.fault(blank.argmax(), self.id_column, "the id is empty. Fill it in, or remove the row")
        if (repeated := pd.Index(self.ids, dtype=object).duplicated()).any():
            subject = self.ids[repeated.argmax()]
            first = self.rows[(self.ids == subject).argmax()]
            problem = f"{quoted(subject)} is also in row {first}. Keep one row per subject"
            raise self.fault(repeated.argmax(), self.id_column, problem)

    def fault(self, row: int | np.integer, at: int, problem: str) -> UserError:
        end = "" if problem[-1] in ".?" else "."
        return UserError(f"{self.origin}, row {self.rows[row]}, column '{self.header[at]}': {problem}{end}")

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for at, name in enumerate(self.header):
            positions.setdefault(fold(name), []).append(at)
        return positions

    def _only(self, found: list[int]) -> int | None:
        if len(found) > 1:
            raise UserError(
                f"{self.origin}: columns {listing(at + 1 for at in found)} have the same name, "
                f"'{self.header[found[0]]}'. Keep one, or rename the others."
            )
        return found[0] if found else None


def read_table(path: Path) -> Table:
    """Read delimited UTF-8 text. The header is the first line that has a `subject_id` cell."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise _too_large(str(path), f"{MOST_BYTES // 1_000_000:,} MB")
        with path.open(encoding="utf-8-sig", newline="") as file:
            top = list(itertools.islice(file, MOST_TITLE_LINES + 1))
            skipped, delimiter = _find_header(top, path)
            records = _records(itertools.chain(top[skipped:], file), delimiter, skipped + 1, path)
            return _gather(records, delimiter, path)
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}. Check the file's permissions.") from error


def frame_table(frame: pd.DataFrame, name: str) -> Table:
    """A DataFrame as a table. Its ids are in a `subject_id` column, or in an index of that name."""
    origin = f"DataFrame '{name}'"
    if not isinstance(frame, pd.DataFrame):
        raise UserError(f"'{name}' is a {type(frame).__name__}. Pass a pandas DataFrame.")
    if frame.shape[1] > MOST_COLUMNS:
        raise _too_large(origin, f"{MOST_COLUMNS:,} columns")
    header = [" ".join(str(column).split()) for column in frame.columns]
    columns = [_frame_column(column) for _, column in frame.items()]
    for level, index in enumerate(frame.index.names):
        if bare(str(index)) == bare(ID) and bare(ID) not in map(bare, header):
            header.append(ID)
            columns.append(_frame_column(frame.index.get_level_values(level).to_series()))
    table = Table(origin, tuple(header), tuple(columns), np.arange(len(frame)), np.zeros(len(frame), bool))
    return table.take(np.flatnonzero((table.ids != "") | frame.notna().to_numpy().any(axis=1)))


def _frame_column(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return column.to_numpy()
    if column.dtype.kind == "f":
        return column.to_numpy(float, na_value=np.nan)
    return np.strings.strip(column.astype(object).where(column.notna(), "").to_numpy().astype(TEXT))


def _find_header(lines: list[str], path: Path) -> tuple[int, str]:
    """How many lines lie above the header, and the delimiter."""
    for skipped, line in enumerate(lines):
        if "\0" in line:
            raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.")
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
            if bare(ID) in map(bare, line.split(delimiter, MOST_COLUMNS)):
                return skipped, delimiter
    first = next((line for line in lines if line.strip()), None)
    found = f"It starts with {quoted(first)}" if first else "It is empty"
    raise UserError(
        f"{path} has no header with a '{ID}' column. {found}. "
        "Name the columns in the first row, and separate them by commas, semicolons or tabs."
    )


def _records(lines: Iterable[str], delimiter: str, start: int, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with its number."""
    row = start - 1
    try:
        records = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        for row, cells in enumerate(records, start):
            if any(map(str.strip, cells)):
                yield row, cells
    except csv.Error as error:
        raise UserError(
            f"{path}, row {row + 1}: a quoted cell does not end properly, or a cell is too long ({error}). "
            "Close the quote just before the next delimiter, and double any quote inside the cell."
        ) from error


def _gather(records: Iterator[tuple[int, list[str]]], delimiter: str, path: Path) -> Table:
    """Pack the rows a block at a time, so that only one block's cells are ever Python objects."""
    header = [" ".join(name.split()) for name in next(records)[1]]
    padded_width = len(header)
    while not header[-1]:
        header.pop()
    width = len(header)
    if width > MOST_COLUMNS:
        raise _too_large(str(path), f"{MOST_COLUMNS:,} columns")
    blocks: list[np.ndarray] = [np.empty(0, TEXT)]
    rows: list[int] = []
    ragged: list[bool] = []
    while block := list(itertools.islice(records, _CELLS_PER_BLOCK // width + 1)):
        rows += [row for row, _ in block]
        if len(rows) * width > MOST_CELLS:
            raise _too_large(str(path), f"{MOST_CELLS:,} cells")
        ragged += [not width <= len(cells) <= padded_width for _, cells in block]
        even = [cells if len(cells) == width else (cells + [""] * width)[:width] for _, cells in block]
        blocks.append(np.array(list(map(str.strip, itertools.chain.from_iterable(even))), TEXT))
    columns = tuple(np.concatenate(blocks).reshape(-1, width).T)
    return Table(str(path), tuple(header), columns, np.array(rows, int), np.array(ragged, bool), delimiter)


def _too_large(origin: str, limit: str) -> UserError:
    return UserError(f"{origin} is larger than a table may be ({limit}). Keep only the columns that you use.")
