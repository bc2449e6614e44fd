"""Results as CSV files that are safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from fedquilt.shared_models.storage import writing_whole

_ROWS_AT_ONCE = 8_192
_FORMULA = re.compile(r"[\t\r]|\s*[-+=@]")
_SUSPECT = re.compile(r"\0[-+=@\s]|\r")  # in cells joined by nulls: one that `as_written` may change
_GUARDED = r"^'(?=\s*[-+=@])"
_HARMLESS = re.compile(r"[-+]|[-+](?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Write the columns, whole or not at all. Text that looks like a formula gets a leading apostrophe."""
    write_parts([frame], path)


def write_parts(frames: Iterable[pd.DataFrame], path: Path) -> None:
    """As `write_table`, for a table that is made a part at a time."""
    with writing_whole(path) as file:
        for number, frame in enumerate(frames):
            if not number:
                file.write(_lines([[as_written(name) for name in frame.columns]]))
            for start in range(0, len(frame), _ROWS_AT_ONCE):
                columns = frame.iloc[start : start + _ROWS_AT_ONCE].items()
                file.write(_lines(zip(*(_cells(column) for _, column in columns), strict=True)))


def read_written(path: Path) -> pd.DataFrame:
    """A file of `write_table`'s as text, without the apostrophes that it added."""
    return pd.read_csv(path, dtype=str, keep_default_na=False).replace(_GUARDED, "", regex=True)


def _lines(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _cells(column: pd.Series) -> list[object]:
    """A missing value is empty, and a number has the fewest digits that tell it apart in its own type."""
    narrow = column.dtype in (np.float16, np.float32)
    values = column.to_numpy().astype(str) if narrow else column.astype(object).to_numpy()
    cells = np.where(column.isna(), "", values).tolist()
    if pd.api.types.is_numeric_dtype(column) or not _SUSPECT.search("\0" + "\0".join(map(str, cells))):
        return cells
    return list(map(as_written, cells))


def as_written(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = f"'{cell}" if _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell) else cell
    # The CSV writer may leave a bare carriage return unquoted, and a spreadsheet would start a row there.
    return text.replace("\r\n", "\n").replace("\r", "\n")
