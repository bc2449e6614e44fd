"""Delimited text, workbooks and Parquet files as tables."""

import csv
import gzip
import itertools
import re
import warnings
import zipfile
import zlib
from array import array
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from fedquilt.client.data import tables
from fedquilt.client.data.tables import ID, TEXT, Table, bare, frame_table, quoted, require_size
from fedquilt.shared_models.errors import UserError, listing, suggest
from fedquilt.shared_models.extras import require_extra
from fedquilt.shared_models.study import fold

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".xlsx", ".parquet")
DELIMITERS = ",;\t|"
MOST_TITLE_LINES = 50
_CELLS_PER_BLOCK = 2_000
_PARQUET_ROWS_AT_ONCE = 1_024

Records = Iterator[tuple[int, list[str]]]


class NoHeader(UserError):
    """No row at the top of a file has the name that was looked for."""


@dataclass(frozen=True)
class Heading:
    """How to find a file's header."""

    anchors: tuple[str, ...] = (ID,)  # the header is the first row that has one of these names
    names: tuple[str, ...] = ()  # the header of a file that has none
    sheet: str | None = None

    def is_in(self, cells: Iterable[str]) -> bool:
        return not set(map(bare, self.anchors)).isdisjoint(map(bare, cells))


def read_table(path: Path, heading: Heading | None = None) -> Table:
    """A workbook or a Parquet file by its suffix, and anything else as delimited UTF-8 text."""
    read = {".xlsx": _workbook, ".parquet": _parquet}.get(path.suffix.lower(), _text)
    try:
        require_size(path, size=path.stat().st_size)
        return read(path, heading or Heading())
    except UnicodeDecodeError as error:
        raise _not_text(path) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is damaged, or is not a gzip file. Copy or compress it again.") from error
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}. Check the file's permissions.") from error


def _text(path: Path, heading: Heading) -> Table:
    with _open_text(path) as file:
        top = list(itertools.islice(file, MOST_TITLE_LINES + 1))
        if any("\0" in line for line in top):
            raise _not_text(path)
        skipped, delimiter = _find_header(top, heading, path)
        with _records(itertools.chain(top[skipped:], file), delimiter, skipped + 1, path) as records:
            return _gather(_headed(records, heading.names), str(path), delimiter)


def _open_text(path: Path) -> IO[str]:
    if path.suffix.lower() != ".gz":
        return path.open(encoding="utf-8-sig", newline="")
    with gzip.open(path) as packed:
        require_size(path, size=packed.seek(tables.MOST_BYTES + 1))
    return gzip.open(path, "rt", encoding="utf-8-sig", newline="")


def _not_text(path: Path) -> UserError:
    return UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.")


def _find_header(lines: list[str], heading: Heading, path: Path) -> tuple[int, str]:
    """How many lines lie above the header, or above the first row where there is none, and the delimiter."""
    first = next((line for line in lines if line.strip()), "")
    if heading.names:
        gaps = len(heading.names) - 1
        return 0, max(
            DELIMITERS, key=lambda each: (sum(line.count(each) == gaps for line in lines), each in first)
        )
    for skipped, line in enumerate(lines):
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
            if heading.is_in(line.split(delimiter, tables.MOST_COLUMNS)):
                return skipped, delimiter
    raise _no_header(path, heading, first)


def _no_header(path: Path, heading: Heading, first: str) -> UserError:
    found = f"It starts with {quoted(first)}" if first else "It is empty"
    return NoHeader(
        f"{path} has no header with a '{heading.anchors[0]}' column. {found}. Name the columns in the first "
        "row, separated by commas, semicolons or tabs, or give the file's own 'id' or 'header' in 'mapping'."
    )


@contextmanager
def _records(lines: Iterable[str], delimiter: str, start: int, path: Path) -> Iterator[Records]:
    """Each row with its number, from the first that is not empty."""
    numbers = itertools.count(start)
    records = zip(
        numbers, csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), strict=False
    )
    try:
        first = next((record for record in records if _is_filled(record[1])), None)
        yield itertools.chain([first] if first else [], records)
    except csv.Error as error:
        raise UserError(
            f"{path}, row {next(numbers) - 1}: a quoted cell does not end properly, or a cell is too long "
            f"({error}). Close the quote just before the next delimiter, and double any quote in the cell."
        ) from error


def _is_filled(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _headed(records: Records, names: tuple[str, ...]) -> Records:
    """Put the names on top. A first row that has most of them is a header: in another order, it holds."""
    if not names:
        return records
    first = list(itertools.islice(records, 1))
    cells = [bare(cell) for _, row in first for cell in row]
    known = len(set(cells) & set(map(bare, names)))
    in_place = sum(cell == bare(name) for cell, name in zip(cells, names, strict=False))
    if 2 * known <= len(names):
        return itertools.chain([(0, list(names))], first, records)
    return itertools.chain([(0, list(names))] if in_place == known else first, records)


def _gather(records: Records, origin: str, delimiter: str | None) -> Table:
    """Pack the rows a block at a time, so that only one block's cells are ever Python objects.

    A workbook has no delimiter, and so no ragged row.
    """
    header = [" ".join(name.split()) for name in next(records)[1]]
    padded_width = len(header)
    while not header[-1]:
        header.pop()
    width = len(header)
    require_size(origin, 0, width)
    rows, uneven = array("q"), array("q")
    blocks: list[np.ndarray] = []
    block: list[str] = []

    def pack() -> None:
        require_size(origin, len(rows), width)
        blocks.append(np.array(list(map(str.strip, block)), TEXT))
        block.clear()

    for row, cells in records:
        if len(cells) != width or not cells[0].strip():
            if not _is_filled(cells):
                continue
            if delimiter and not width <= len(cells) <= padded_width:
                uneven.append(len(rows))
            cells = (cells + [""] * width)[:width]
        rows.append(row)
        block += cells
        if len(block) >= _CELLS_PER_BLOCK:
            pack()
    pack()
    ragged = np.zeros(len(rows), bool)
    ragged[np.array(uneven)] = True
    columns = tuple(np.concatenate(blocks).reshape(-1, width).T)
    return Table(origin, tuple(header), columns, np.array(rows), ragged, delimiter or ",")


@contextmanager
def as_damaged(path: Path, form: str) -> Iterator[None]:
    """Parsers raise errors of every type on a damaged file, and warn of parts that are not used here."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:160]
        raise UserError(f"{path} is damaged, or is not {form} ({reason}). Export it again.") from error


def _workbook(path: Path, heading: Heading) -> Table:
    import openpyxl

    with as_damaged(path, "an xlsx workbook without a password"):
        with zipfile.ZipFile(path) as archive:
            require_size(path, size=sum(member.file_size for member in archive.infolist()))
        with (
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
            closing(openpyxl.load_workbook(path, read_only=True)) as formulas,
        ):
            sheet = _sheet(book.worksheets, heading, path)
            records = _sheet_records(sheet, formulas[sheet.title])
            if not heading.names:
                records = itertools.dropwhile(lambda record: not heading.is_in(record[1]), records)
            return _gather(_headed(records, heading.names), f"{path}, sheet '{sheet.title}'", None)


def _sheet(sheets: list[Any], heading: Heading, path: Path) -> Any:
    """The sheet that the mapping names, or else the only one that has the header."""
    if heading.sheet is not None:
        titles = [sheet.title for sheet in sheets]
        sheets = [sheet for sheet in sheets if fold(sheet.title) == fold(heading.sheet)]
        if not sheets:
            raise UserError(f"{path} has no sheet '{heading.sheet}'. {suggest(heading.sheet, titles)}")
    tops = [[row for _, row in itertools.islice(_sheet_records(s, s), MOST_TITLE_LINES + 1)] for s in sheets]
    found = [
        sheet
        for sheet, top in zip(sheets, tops, strict=True)
        if (top and heading.names) or any(map(heading.is_in, top))
    ]
    if not found:
        raise _no_header(path, heading, ", ".join(tops[0][0]) if tops[0] else "")
    if len(found) > 1:
        titles = [sheet.title for sheet in found]
        raise UserError(
            f"{path} has tables in the sheets {listing(titles)}. Name one as 'sheet' in 'mapping'."
        )
    return found[0]


def _sheet_records(values: Any, formulas: Any) -> Records:
    for sheet in values, formulas:
        sheet.reset_dimensions()  # some programs record a wrong size, which would cut rows off
    for row, cells in enumerate(zip(values.iter_rows(), formulas.iter_rows(), strict=True), 1):
        if _is_filled(texts := list(map(_cell_text, *cells))):
            yield row, texts


def _cell_text(cell: Any, formula: Any) -> str:
    """A cell's value, with the leading zeros that its format shows.

    A formula that no program has worked out stands as its text, so that it is named and not taken for empty.
    """
    if cell.value is None:
        return str(formula.value) if formula.data_type == "f" and cell.data_type == "n" else ""
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return str(cell.value)


def _parquet(path: Path, heading: Heading) -> Table:
    require_extra("parquet")
    import pyarrow
    import pyarrow.parquet

    with as_damaged(path, "a Parquet file"), path.open("rb") as opened:
        file = pyarrow.parquet.ParquetFile(opened)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        stored = sum(group.total_byte_size for group in groups)
        require_size(path, file.metadata.num_rows, file.metadata.num_columns, stored)
        batches, size = [], 0
        for batch in file.iter_batches(_PARQUET_ROWS_AT_ONCE, use_threads=False):
            require_size(path, size=(size := size + batch.nbytes))  # repeated text is stored only once
            batches.append(batch)
        whole = pyarrow.Table.from_batches(batches, file.schema_arrow)
        flat = whole.select([at for at, each in enumerate(whole.schema) if not each.type.num_fields])
        return frame_table(flat.to_pandas(integer_object_nulls=True, use_threads=False), str(path), 1)
