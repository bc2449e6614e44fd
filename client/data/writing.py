"""Results as CSV files that are safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping
from operator import methodcaller
from pathlib import Path

import numpy as np
import pandas as pd

from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.storage import is_occupied, writing_whole
from fedquilt.shared_models.study import Protocol

_OPENING_BYTES = 1024
_ROWS_AT_ONCE = 8_192
_FORMULA = re.compile(r"[\t\r]|\s*[-+=@]")
_SUSPECT = re.compile(r"\0[-+=@\s]|\r")  # in cells joined by nulls: one that `_as_text` may change
_HARMLESS = re.compile(r"[-+]|[-+](?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Write the columns, whole or not at all. Text that looks like a formula gets a leading apostrophe."""
    write_parts([frame], path)


def write_parts(frames: Iterable[pd.DataFrame], path: Path) -> None:
    """As `write_table`, for a table that is made a part at a time."""
    with writing_whole(path) as file:
        for number, frame in enumerate(frames):
            if not number:
                file.write(_lines([[_as_text(name) for name in frame.columns]]))
            for start in range(0, len(frame), _ROWS_AT_ONCE):
                columns = frame.iloc[start : start + _ROWS_AT_ONCE].items()
                file.write(_lines(zip(*(_cells(column) for _, column in columns), strict=True)))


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
    return list(map(_as_text, cells))


def check_outputs(paths: Mapping[str, Path | str | None]) -> None:
    """Refuse to replace anything but an earlier result of its kind. Each key is that kind's second column."""
    given = {column: Path(path) for column, path in paths.items() if path is not None}
    if len({path.resolve() for path in given.values()}) < len(given):
        raise UserError("The predictions and the evidence need a file each. Give two different paths.")
    for column, path in given.items():
        require_replaceable(path, "result.csv", methodcaller("startswith", f"subject_id,{column},".encode()))


def require_replaceable(path: Path, example: str, is_own: Callable[[bytes], bool]) -> None:
    """Refuse a path that holds anything but an earlier result, which `is_own` tells by its first bytes."""
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give a file's name, such as {path / example}.")
    if path.exists():
        if not path.is_file():
            raise UserError(f"{path} is not a plain file. Give another name.")
        with path.open("rb") as file:
            if (opening := file.read(_OPENING_BYTES)) and not is_own(opening):
                raise UserError(f"{path} exists, and holds something else. Give another name.")


def check_map_folder(folder: Path, protocol: Protocol) -> None:
    """Maps of two predictions are never mixed, and no image is written over."""
    if not any(modality.is_image for modality in protocol.modalities.values()):
        raise UserError("--maps: the model has no image or volume to draw on. Leave it out.")
    if is_occupied(folder):
        raise UserError(f"--maps: {folder} exists. Give a new or empty folder.")


def _as_text(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = f"'{cell}" if _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell) else cell
    # The CSV writer may leave a bare carriage return unquoted, and a spreadsheet would start a row there.
    return text.replace("\r\n", "\n").replace("\r", "\n")
