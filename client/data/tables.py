"""A table of cells that nothing has interpreted yet, and a DataFrame as one."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from fedquilt.client.data.faults import DataError
from fedquilt.shared_models.errors import UserError, listing, suggest
from fedquilt.shared_models.study import fold

ID = "subject_id"
TEXT = np.dtypes.StringDType()
MOST_BYTES = 1_000_000_000
MOST_COLUMNS = 50_000
MOST_CELLS = 100_000_000
MOST_SHOWN = 40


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
    # What a mapping adds. The mappings are by position.
    added: int = 0  # how many of the last columns are not the file's own
    titles: Mapping[int, str] = field(default_factory=dict)  # the file's own names, for messages
    units: Mapping[int, tuple[float, float]] = field(default_factory=dict)  # a factor and an offset
    missing: tuple[str, ...] = ()  # codes in any column
    site: str | None = None  # whose file it is
    prefix: str = ""  # what stands in front of its ids
    wide: bool = False  # it is for all modalities, so it may lack one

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
            raise self.no_column(name)
        return at

    def no_column(self, name: str) -> UserError:
        hint = suggest(name, self.own_names)
        return UserError(
            f"{self.origin} has no column '{name}', which the study declares. Add it, with empty cells if it "
            f"was not measured, or mend its name there or in 'mapping'. {hint}"
        )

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

    def require_sound_rows(self, places: np.ndarray | None = None) -> None:
        """Refuse a ragged row, a row without an id, and an id that has two rows.

        Where the ids have `places` in a roster, those are quicker to compare.
        """
        if self.ragged.any():
            raise UserError(
                f"{self.origin}, row {self.rows[self.ragged.argmax()]}: the row does not have one cell for "
                f"each of the header's {len(self.header) - self.added} columns. Add the cells that it lacks, "
                f"put quotes around a cell that holds {self.delimiter!r}, or remove the row if it is not a "
                "subject's."
            )
        if (blank := self.ids == "").any():
            raise self.bad_rows(blank, self.id_column, "the id is empty. Fill it in, or remove the row")
        keys = pd.Index(self.ids, dtype=object) if places is None else pd.Index(places)
        if (repeated := keys.duplicated()).any():
            subject = self.ids[repeated.argmax()]
            first = self.rows[(self.ids == subject).argmax()]
            problem = (
                f"{quoted(subject)} is also in row {first}. Keep one row per subject, "
                "or name the visits' date column under 'latest' in 'mapping'"
            )
            raise self.bad_rows(repeated, self.id_column, problem)

    def fault(self, row: int | np.integer, at: int, problem: str) -> UserError:
        end = "" if problem[-1] in ".?" else "."
        return UserError(f"{self.origin}, row {self.rows[row]}, column '{self.title(at)}': {problem}{end}")

    def bad_rows(self, bad: np.ndarray, at: int, problem: str) -> DataError:
        """A fault that lies in these rows alone, whatever the others hold. The first is named."""
        return DataError(str(self.fault(bad.argmax(), at, problem)), self.ids[bad])

    @property
    def own_names(self) -> list[str]:
        """The file's own header, for messages."""
        return list(filter(None, map(self.title, range(len(self.header) - self.added))))

    def title(self, at: int) -> str:
        return self.titles.get(at, self.header[at])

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


def frame_table(frame: pd.DataFrame, origin: str, first_row: int = 0) -> Table:
    """A DataFrame as a table. An index that has a name is a column too."""
    require_size(origin, 0, frame.shape[1])
    header = [" ".join(str(column).split()) for column in frame.columns]
    columns = [_frame_column(column) for _, column in frame.items()]
    filled = frame.notna().to_numpy().any(axis=1)
    for level, index in enumerate(frame.index.names):
        if index is not None and bare(str(index)) not in map(bare, header):
            cells = frame.index.get_level_values(level).to_series()
            header.append(str(index))
            columns.append(_frame_column(cells))
            filled = filled | cells.notna().to_numpy()
    rows = np.arange(len(frame)) + first_row
    table = Table(origin, tuple(header), tuple(columns), rows, np.zeros(len(frame), bool))
    return table.take(np.flatnonzero(filled))


def _frame_column(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return column.to_numpy()
    if column.dtype.kind == "f":
        return column.to_numpy(float, na_value=np.nan)
    return np.strings.strip(column.astype(object).where(column.notna(), "").to_numpy().astype(TEXT))


def require_size(origin: object, rows: int = 0, columns: int = 0, size: int = 0) -> None:
    """Refuse a table that is past a limit. `size` is in bytes, once any compression is undone."""
    for found, most, limit in (
        (size, MOST_BYTES, f"{MOST_BYTES // 1_000_000:,} MB, uncompressed"),
        (columns, MOST_COLUMNS, f"{MOST_COLUMNS:,} columns"),
        (rows * columns, MOST_CELLS, f"{MOST_CELLS:,} cells"),
    ):
        if found > most:
            raise UserError(
                f"{origin} is larger than a table may be ({limit}). Keep only the columns that you use."
            )
