"""Where tables come from: a folder in the plain layout, or DataFrames by name."""

import difflib
from collections.abc import Collection, Mapping
from pathlib import Path

import pandas as pd

from fedquilt.client.data.tables import Table, frame_table, read_table
from fedquilt.shared_models.errors import UserError, listing
from fedquilt.shared_models.study import fold

Source = Path | Mapping[str, pd.DataFrame]

SUBJECTS = "subjects"
TEXT_SUFFIXES = (".csv", ".tsv")
OTHER_SUFFIXES = (
    *(".xlsx", ".xls", ".ods", ".numbers", ".parquet", ".feather", ".json", ".txt"),
    *(".sav", ".dta", ".sas7bdat", ".rds", ".zip", ".csv.gz", ".tsv.gz", ".csv.zip", ".csv.txt", ".csv.csv"),
)


def check_source(source: Source, modalities: Collection[str]) -> None:
    """Refuse what is not a folder, and a DataFrame whose name looks like a slip for an expected one."""
    if SUBJECTS in map(fold, modalities):
        raise UserError(
            f"modalities: '{SUBJECTS}' names the list of subjects. Give the modality another name."
        )
    if isinstance(source, Path):
        if not source.is_dir():
            problem = "is a file" if source.exists() else "does not exist"
            raise UserError(f"{source} {problem}. Give the folder that holds the tables.")
        return
    expected = {fold(name): name for name in (SUBJECTS, *modalities)}
    given = {fold(str(key)): key for key in source}
    for key in sorted(given.keys() - expected.keys()):
        if close := difflib.get_close_matches(key, expected.keys() - given.keys(), n=1, cutoff=0.75):
            raise UserError(f"The study has no table '{given[key]}'. Did you mean '{expected[close[0]]}'?")


def describe(source: Source, name: str, file: str | None = None) -> str:
    """How a message names a table that may not be there."""
    return str(source / (file or f"{name}.csv")) if isinstance(source, Path) else f"DataFrame '{name}'"


def open_table(source: Source, name: str, file: str | None = None) -> Table | None:
    """The table of that name, or None where the source has none."""
    if isinstance(source, Path):
        path = _locate(source / (file or f"{name}.csv"))
        return None if path is None else read_table(path)
    frame = next((source[key] for key in source if fold(str(key)) == fold(name)), None)
    return None if frame is None else frame_table(frame, name)


def _locate(expected: Path) -> Path | None:
    """The file, in any case of letters. One in a form that cannot be read is named, not taken for absent."""
    if expected.is_file() or expected.is_symlink():
        return expected
    beside = sorted(expected.parent.glob("*"))
    stem = fold(expected.stem)
    names = {fold(expected.name), *(stem + suffix for suffix in TEXT_SUFFIXES)}
    found = [path for path in beside if fold(path.name) in names and path.is_file()]
    if len(found) > 1:
        raise UserError(f"{expected.parent} holds {listing(path.name for path in found)}. Keep one.")
    if found:
        return found[0]
    for path in beside:
        if fold(path.name) in [stem + suffix for suffix in OTHER_SUFFIXES]:
            raise UserError(
                f"{path} is not in a form that is read. Save it as 'CSV UTF-8', named {expected.name}."
            )
    return None
