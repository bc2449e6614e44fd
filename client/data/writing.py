"""Results as CSV files that are safe to open in a spreadsheet."""

import re
from pathlib import Path

import pandas as pd

from fedquilt.shared_models.storage import write_whole

_FORMULA = re.compile(r"[\t\r]|\s*[-+=@]")
_HARMLESS = re.compile(r"[-+]|[-+](?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Write the columns, whole or not at all. Text that looks like a formula gets a leading apostrophe."""
    safe = frame.copy(deep=False)
    for at, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(at, pd.array(list(map(_as_text, frame.iloc[:, at].tolist())), dtype=object))
    safe.columns = pd.Index([_as_text(name) for name in frame.columns])
    write_whole(path, safe.to_csv(index=False, lineterminator="\n"))


def _as_text(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = f"'{cell}" if _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell) else cell
    # The CSV writer may leave a bare carriage return unquoted, and a spreadsheet would start a row there.
    return text.replace("\r\n", "\n").replace("\r", "\n")
