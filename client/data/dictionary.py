"""A study from a data dictionary: a table with a row for each column, and no patient data."""

from pathlib import Path
from typing import Any

import numpy as np

from fedquilt.client.data.faults import Faults
from fedquilt.client.data.formats import Heading, read_table
from fedquilt.client.data.numerals import decimal_mark, parse_number
from fedquilt.client.data.outline import Outline
from fedquilt.client.data.tables import Table, quoted
from fedquilt.shared_models.errors import UserError, listing, suggest
from fedquilt.shared_models.study import Column, fold
from fedquilt.shared_models.study.files import validated

FIELDS = ("modality", "column", "type", "unit", "min", "max", "categories", "missing")
KINDS = ("image", "volume", "genotypes")
TYPES = ("number", "category", *KINDS)


def dictionary_outline(path: Path) -> Outline:
    """The row whose column is `label` lists the classes. Lists within a cell are joined by `|`."""
    if not path.is_file():
        raise UserError(f"{path} is not a file. Give a table with the columns {listing(FIELDS)}.")
    table = read_table(path, Heading(("modality",)))
    if table.ragged.any():
        raise UserError(
            f"{table.origin}, row {table.rows[table.ragged.argmax()]}: give it one cell per column."
        )
    positions = {name: at for name in FIELDS if (at := table.find_fixed(name)) is not None}
    if lacking := [name for name in FIELDS[:2] if name not in positions]:
        raise UserError(
            f"{table.origin} has no column '{lacking[0]}'. Its header may have: {listing(FIELDS)}."
        )
    cells = {name: table.text(at) for name, at in positions.items()}
    mark = decimal_mark([cells[name] for name in ("min", "max") if name in cells], table.delimiter)
    outline = Outline(path.name.partition(".")[0], None)
    if unused := [name for at, name in enumerate(table.header) if name and at not in positions.values()]:
        outline.notes.append(f"{table.origin}: not used: {listing(unused)}. Only {listing(FIELDS)} are.")
    with Faults() as faults:
        for row in range(len(table)):
            entry = dict.fromkeys(FIELDS, "") | {name: column[row] for name, column in cells.items()}
            with faults.gathering():
                _add(outline, entry, mark, table, row)
        if len(outline.classes) < 2:
            raise UserError(
                f"{table.origin} names no classes. Add a row whose column is 'label', with categories "
                "such as control|case."
            )
    return outline


def _add(outline: Outline, entry: dict[str, str], mark: str | None, table: Table, row: int) -> None:
    origin, kind = f"{table.origin}, row {table.rows[row]}", fold(entry["type"])
    if fold(entry["column"]) == "label":
        outline.classes = _split(entry["categories"])
        return
    if kind and kind not in TYPES:
        raise UserError(f"{origin}: {quoted(entry['type'])} is not a type. {suggest(kind, TYPES)}")
    if not entry["modality"] or not (entry["column"] or kind in KINDS):
        raise UserError(f"{origin}: the modality or the column is empty. Fill it in.")
    name = next(
        (each for each in outline.modalities if fold(each) == fold(entry["modality"])), entry["modality"]
    )
    own = {"kind": kind} if kind in KINDS else {}
    keys = outline.modalities.setdefault(name, dict(own))
    if keys.get("kind") != own.get("kind"):
        raise UserError(
            f"{origin}: '{name}' is of another kind in an earlier row. Give this one its own name."
        )
    if entry["column"] and kind not in ("image", "volume"):
        columns = keys.setdefault("columns", {})
        if fold(entry["column"]) in map(fold, columns):
            raise UserError(f"{origin}: {quoted(entry['column'])} is in an earlier row too. Keep one.")
        columns[entry["column"]] = _column(entry, mark, origin)


def _column(entry: dict[str, str], mark: str | None, origin: str) -> dict[str, Any]:
    kind, categories = fold(entry["type"]), _split(entry["categories"])
    if kind and (kind == "category") != bool(categories):
        raise UserError(
            f"{origin}: a column of type category lists its categories, and no other does. Mend it."
        )
    keys: dict[str, Any] = {
        "unit": entry["unit"],
        "categories": categories,
        "missing": _split(entry["missing"]),
    }
    if entry["min"] or entry["max"]:
        keys["range"] = [parse_number(entry[end], mark) for end in ("min", "max")]
        if np.isnan(keys["range"]).any():
            found = f"{quoted(entry['min'])} and {quoted(entry['max'])}"
            raise UserError(f"{origin}: min and max are {found}. Give two plain numbers, or neither.")
    column = validated(Column.model_validate, {key: value for key, value in keys.items() if value}, origin)
    return column.model_dump(mode="json", exclude_defaults=True)


def _split(cell: str) -> list[str]:
    return [word.strip() for word in cell.split("|") if word.strip()]
