"""A site's own mapping: loading it, and giving a table the study's ids, names and spellings.

Nothing here judges a cell, so a row that is withheld can raise no fault.
"""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedquilt.client.data.cells import distinct, encode
from fedquilt.client.data.tables import ID, TEXT, Table, bare, require_size
from fedquilt.shared_models.errors import UserError, suggest
from fedquilt.shared_models.study.files import read_keys, validated
from fedquilt.shared_models.study.mapping import (
    ColumnMapping,
    FileKeys,
    SiteMapping,
    StudyMapping,
    TableMapping,
)


def load_mapping(given: SiteMapping | Mapping[str, Any] | Path | str) -> SiteMapping:
    """A mapping from its keys, or from a YAML file of them. An empty one is the plain layout."""
    if isinstance(given, SiteMapping):
        return given
    if isinstance(given, Mapping):
        return validated(StudyMapping.model_validate, dict(given), "The mapping")
    if not Path(given).is_file():
        raise UserError(f"{given} is not a file. Give a YAML file with the keys of a mapping.")
    return validated(StudyMapping.model_validate, read_keys(Path(given)), str(given))


def study_ids(cells: np.ndarray, keys: FileKeys, prefix: str) -> np.ndarray:
    """Ids as the study has them. One that does not fit the pattern stays as it is."""
    if keys.id_pattern:
        cells = _extracted(cells, keys.id_pattern)
    if keys.id_digits and len(cells):
        cells = np.where(np.strings.isdecimal(cells), np.strings.zfill(cells, keys.id_digits), cells)
    return np.where(cells == "", cells, np.strings.add(prefix, cells)) if prefix else cells


def id_position(table: Table, keys: FileKeys) -> int | None:
    return next((at for name in keys.id or (ID,) if (at := table.find_fixed(name)) is not None), None)


def with_ids(table: Table, keys: FileKeys, numbered: bool) -> Table:
    """The table with a `subject_id` column. The file's own id column stays, unless it has that name."""
    at = None if numbered else id_position(table, keys)
    if at is None and not numbered:
        raise UserError(
            f"{table.origin} has no column '{(keys.id or (ID,))[0]}'. Add it, or give its index that name."
        )
    cells = np.arange(len(table)).astype(TEXT) if at is None else table.text(at)
    return _with_columns(table, {ID: (study_ids(cells, keys, table.prefix), at)}, bare)


def mapped(
    table: Table, keys: TableMapping, locate: Callable[[str], Path], form: Callable[[str], str]
) -> Table:
    """The table with those of the mapped columns that it has. `form` is how their names are matched."""
    made: dict[str, tuple[np.ndarray, int | None]] = {}
    for name, rule in keys.columns.items():
        at = table.find_fixed(name) if form is bare and not rule.column else table.find(rule.column or name)
        if rule.absent:
            made[name] = np.full(len(table), "", TEXT), None
        elif rule.one_hot:
            made[name] = _translated(_hot(table, rule), rule), None
        elif rule.lists:
            made[name] = _translated(_from_lists(table, locate(rule.lists), keys), rule), None
        elif at is not None:
            as_text = rule.pattern or rule.values or rule.missing
            made[name] = _translated(table.text(at), rule) if as_text else table.columns[at], at
    # A column under the study's name must not stand in for the one that the mapping names.
    table = _with_columns(table, made, form, hidden=set(keys.columns))
    rules = enumerate((keys.columns[name] for name in made), len(table.header) - len(made))
    return replace(table, units={at: (rule.factor, rule.offset) for at, rule in rules if rule.converts})


def no_source(table: Table, name: str, rule: ColumnMapping) -> UserError:
    if (source := rule.column) is None:
        return table.no_column(name)
    return UserError(
        f"{table.origin} has no column '{source}', which the mapping gives for '{name}'. Mend the name, or "
        f"set 'absent: true' if it was not measured. {suggest(source, table.own_names)}"
    )


def _with_columns(
    table: Table,
    made: Mapping[str, tuple[np.ndarray, int | None]],
    form: Callable[[str], str],
    hidden: set[str] | None = None,
) -> Table:
    """Add columns, each with the position that it came from. Those that had their names lose them."""
    taken = set(map(form, hidden or made))
    header = ["" if form(name) in taken else name for name in table.header]
    titles = {at: table.title(at) for at, name in enumerate(header) if not name}
    titles |= {
        at: table.title(old) for at, (_, old) in enumerate(made.values(), len(header)) if old is not None
    }
    columns = (*table.columns, *(cells for cells, _ in made.values()))
    added, titles = table.added + len(made), {**table.titles, **titles}
    return replace(table, header=(*header, *made), columns=columns, added=added, titles=titles)


def _extracted(cells: np.ndarray, pattern: str) -> np.ndarray:
    codes, found = distinct(cells)
    matches = map(re.compile(pattern).search, found)
    parts = [(match and match[1]) or cell for match, cell in zip(matches, found, strict=True)]
    return np.array(parts, TEXT)[codes]


def _translated(cells: np.ndarray, rule: ColumnMapping) -> np.ndarray:
    cells = _extracted(cells, rule.pattern) if rule.pattern else cells
    spellings = dict.fromkeys(rule.missing) | rule.values
    codes = encode(cells, list(spellings), empty=frozenset())
    names = np.array([name or "" for name in (*spellings.values(), None)], TEXT)
    return np.where(codes >= 0, names[codes.clip(0)], cells)


def _hot(table: Table, rule: ColumnMapping) -> np.ndarray:
    """The name of the column that holds 1. Anything else is spelt out, so that it is named as unknown."""
    cells: np.ndarray = np.full(len(table), "", TEXT)
    for name in rule.one_hot:
        text = table.text(table.require(name))
        codes = encode(text, ("0", "false", "no", "1", "true", "yes"))
        word = np.where(codes >= 3, name, np.where(codes >= -1, "", np.strings.add(f"{name}=", text)))
        cells = np.strings.add(cells, np.where(word == "", "", np.strings.add(" + ", word)))
    return np.strings.lstrip(cells, " +")


def _from_lists(table: Table, path: Path, keys: FileKeys) -> np.ndarray:
    names = read_lists(path, keys, table.prefix)
    if len(table) and names and names.keys().isdisjoint(table.ids):
        raise UserError(f"{path}: no id is among those of {table.origin}. Write them the same way in both.")
    return np.array([" + ".join(names.get(subject, ())) for subject in table.ids], TEXT)


def read_lists(path: Path, keys: FileKeys, prefix: str) -> dict[str, dict[str, None]]:
    """By id, the names of the JSON file's lists that hold it."""
    require_size(path, size=path.stat().st_size)
    try:
        lists = json.loads(path.read_text(encoding="utf-8-sig"), parse_int=str)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not JSON in UTF-8 ({error}). Mend it.") from error
    if not (isinstance(lists, dict) and all(isinstance(ids, list) for ids in lists.values())):
        raise UserError(f'{path} does not hold named lists of ids. Write it like {{"test": ["a", "b"]}}.')
    names: dict[str, dict[str, None]] = {}
    for name, ids in lists.items():
        for subject in study_ids(np.array([str(each).strip() for each in ids], TEXT), keys, prefix):
            names.setdefault(subject, {})[name] = None
    return names
