"""A first study, drafted from a data folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedquilt.client.data.cells import among
from fedquilt.client.data.cohort import UNLABELLED, Roster
from fedquilt.client.data.faults import Faults
from fedquilt.client.data.genotypes import open_genotypes
from fedquilt.client.data.guessing import FEWEST_PATIENTS, guess_classes, guess_column
from fedquilt.client.data.measurements import allowed_rows
from fedquilt.client.data.numerals import decimal_mark
from fedquilt.client.data.outline import Outline
from fedquilt.client.data.reader import roster_of
from fedquilt.client.data.roster import label_column, unlabelled_roster
from fedquilt.client.data.sources import SUBJECTS, Export, exports_of
from fedquilt.client.data.subjects import joined_roster, subject_tables
from fedquilt.client.data.survey import mapped_kind, survey
from fedquilt.client.data.tables import ID, Table, bare, quoted
from fedquilt.client.data.variants import sketch
from fedquilt.shared_models.errors import UserError, listing
from fedquilt.shared_models.study import Modality, fold
from fedquilt.shared_models.study.columns import GENOTYPE_FEATURES
from fedquilt.shared_models.study.document import MOST_CLASSES
from fedquilt.shared_models.study.mapping import SiteMapping, StudyMapping, TableMapping


def draft_study(folder: Path, out: Path, mapping: SiteMapping | None = None) -> tuple[str, tuple[str, ...]]:
    """The YAML of a study to be saved at `out`, and notes on what was left out or guessed.

    It holds no statistic and no category that few patients have, and withheld rows have no part in it.
    """
    keys = mapping.model_dump(mode="json", exclude_defaults=True) if mapping else {}
    return completed(Outline(folder.resolve().name, folder, mapping=keys), out)


def completed(outline: Outline, out: Path) -> tuple[str, tuple[str, ...]]:
    """Fill in an outline's classes, modalities and columns from its data."""
    assert outline.data is not None
    mapping = StudyMapping.model_validate(outline.mapping)
    exports = exports_of(outline.data, mapping, {})
    subjects = subject_tables(exports)
    classes = outline.classes or _classes(subjects)
    given, unread, notes = (
        (outline.modalities, [], []) if outline.modalities else _modalities(exports, subjects)
    )
    kinds = {name: Modality.model_construct(kind=keys.get("kind", "table")) for name, keys in given.items()}
    exports, names = exports_of(outline.data, mapping, kinds), [*given, *unread]
    roster = roster_of(exports, classes, names)
    notes += _rare_classes(roster, classes)
    modalities = {}
    for index, (name, keys) in enumerate(given.items()):
        if kinds[name].kind == "genotypes":
            keys = keys | _variants(exports, name)
        elif kinds[name].kind == "table":
            columns, remarks = _columns(exports, name, outline, roster, ~roster.withheld[:, index])
            notes += remarks
            if not columns:
                notes.append(f"{exports[0].describe(name)} is left out: it has no column to learn from.")
                continue
            keys = {"columns": columns}
        modalities[name] = keys
    if not modalities:
        advice = "Add a <modality>.csv with subject_id and a column per measurement, or a folder of images."
        raise UserError("\n  ".join([f"{outline.data} has no table of measurements. {advice}", *notes]))
    for index, name in enumerate(names):
        if roster.withheld[:, index].any() and name not in modalities:
            notes.append(
                f"{subjects[0].origin} withholds '{name}', which is left out. Remove it from that column."
            )
    outline = replace(
        outline, classes=classes, modalities=modalities, mapping=_fitted(outline.mapping, modalities)
    )
    return outline.as_yaml(out), tuple(dict.fromkeys(outline.notes + notes))


def _classes(subjects: Sequence[Table]) -> list[str]:
    labels = []
    for table in subjects:
        table.require_sound_rows()
        cells = table.text(label_column(table))
        labels.append(cells[~among(cells, table.missing)])
    classes = guess_classes(np.concatenate(labels))
    if not 2 <= len(classes) <= MOST_CLASSES:
        found = f"{len(classes):,} ({listing(map(quoted, classes))})" if classes else "none"
        raise UserError(
            f"{subjects[0].origin}, column 'label': a study has 2 to {MOST_CLASSES} classes, and this column "
            f"has {found}. Give each subject the name of its class."
        )
    return classes


def _rare_classes(roster: Roster, classes: list[str]) -> list[str]:
    holders = pd.Series(roster.patients).groupby(roster.labels).nunique()
    rare = [
        quoted(classes[label]) for label in holders.index[holders < FEWEST_PATIENTS] if label != UNLABELLED
    ]
    note = f"Fewer than {FEWEST_PATIENTS} patients have the label {listing(rare)}. Check the spelling."
    return [note] if rare else []


def _modalities(
    exports: Sequence[Export], subjects: Sequence[Table]
) -> tuple[dict[str, dict[str, Any]], list[str], list[str]]:
    """Those that the mapping names if it names any file, or else those that the folder holds."""
    common = exports[0]
    kinds: dict[str, str] = {}
    unread, notes, withheld = [], [], _withholders(subjects)
    if common.mapping.file or any(table.file for table in common.mapping.modalities.values()):
        kinds = {
            name: mapped_kind(common, name, withheld.get(fold(name), ()))
            for name in common.mapping.modalities
        }
    else:
        ids = {subject.removeprefix(table.prefix) for table in subjects for subject in table.ids}
        lists = {fold(Path(file).name.partition(".")[0]) for file in common.keys(SUBJECTS).file}
        for root in common.roots(None):
            found, others, remarks = survey(root.path, ids, withheld)
            kinds |= {k: v for k, v in found.items() if fold(k) not in (*map(fold, kinds), *lists)}
            unread += others
            notes += remarks
    modalities = {name: {} if kind == "table" else {"kind": kind} for name, kind in kinds.items()}
    return modalities, [name for name in dict.fromkeys(unread) if name not in kinds], notes


def _withholders(subjects: Sequence[Table]) -> dict[str, set[str]]:
    """By each folded name in the `withheld` column, the ids that withhold it, as their files have them."""
    columns = [table.text(at) for table in subjects if (at := table.find_fixed("withheld")) is not None]
    names = sorted({fold(name) for cells in columns for cell in set(cells) for name in cell.split("|")})
    roster = joined_roster(subjects, lambda table: unlabelled_roster(table, names))
    ids = np.array([subject.removeprefix(t.prefix) for t in subjects for subject in t.ids], object)
    return {name: set(ids[shut]) for name, shut in zip(names, roster.withheld.T, strict=True)}


def _variants(exports: Sequence[Export], name: str) -> dict[str, Any]:
    """Few variants are listed, so that they keep their exact dosages. Many are hashed."""
    files = [file for export in exports for file in open_genotypes(export, name)]
    ids = [each for file in files if file.site == files[0].site for each in file.used_ids]
    if len(set(map(fold, ids))) == len(ids) <= GENOTYPE_FEATURES and ids:
        return {"columns": ids}
    return {"features": GENOTYPE_FEATURES} | ({"panel": sketch(ids)} if ids else {})


def _columns(
    exports: Sequence[Export], name: str, outline: Outline, roster: Roster, allowed: np.ndarray
) -> tuple[dict[str, Any], list[str]]:
    """Declare the columns of all of a modality's tables. One that several have is guessed from them all."""
    parts: dict[str, list[tuple[Table, int, np.ndarray]]] = {}
    notes, marks = [], {}
    for export in exports:
        keys = export.keys(name)
        usable = allowed & export.members(roster.sites, len(roster))
        for table in export.tables(name):
            shared = bool(keys.file) and keys.file in (export.keys(SUBJECTS).file, export.mapping.file)
            positions = [at for at in _features(table, keys, shared) if outline.keeps(name, table.header[at])]
            if lacking := [f"'{title}'" for title in keys.columns if shared and table.find(title) is None]:
                notes.append(f"{table.origin} has no column for {listing(lacking)}, which the mapping lists.")
            with Faults() as faults:
                table, places, remarks = allowed_rows(table, keys, roster, usable, faults)
            notes += remarks
            marks[table.origin] = decimal_mark([table.columns[at] for at in positions], table.delimiter)
            for at in positions:
                parts.setdefault(fold(table.header[at]), []).append((table, at, places))
    if not allowed.any():
        note = (
            f"{listing(marks)}: every patient withholds it, so its columns are declared as numbers, unread."
        )
        return {table.header[at]: {} for (table, at, _), *_ in parts.values()}, [note]
    patients, _ = pd.factorize(roster.patients)
    columns = {}
    guessed: dict[tuple[str, str], list[str]] = {}
    for own in parts.values():
        table = _stacked(own)
        guess = guess_column(table, 0, patients[np.concatenate([p for *_, p in own])], marks[table.origin])
        if guess.column is not None:
            columns[table.header[0]] = guess.column.model_dump(mode="json", exclude_defaults=True)
        if guess.remark:
            guessed.setdefault((table.origin, guess.remark), []).append(f"'{table.header[0]}'")
    return columns, notes + [
        f"{origin}, {listing(names)}: {text}." for (origin, text), names in guessed.items()
    ]


def _features(table: Table, keys: TableMapping, shared: bool) -> list[int]:
    """The columns that may be measurements. Of a table that others share, they are the mapped ones."""
    if shared:
        return [at for name in keys.columns if (at := table.find(name)) is not None]
    sources = [source for rule in keys.columns.values() for source in rule.sources]
    used = {*map(bare, (ID, *keys.id, *keys.latest, *sources))}
    return [
        table.require(name)
        for name in table.header
        if name and (name in keys.columns or bare(name) not in used)
    ]


def _stacked(parts: Sequence[tuple[Table, int, np.ndarray]]) -> Table:
    """One column of several tables beside the ids, with the mapping's missing codes emptied."""
    cells = np.concatenate(
        [
            np.where(among(t.text(at), t.missing), "", t.text(at)) if t.missing else t.text(at)
            for t, at, _ in parts
        ]
    )
    ids = np.concatenate([table.text(table.id_column) for table, *_ in parts])
    rows = np.concatenate([table.rows for table, *_ in parts])
    first, at, _ = parts[0]
    return Table(first.origin, (first.header[at], ID), (cells, ids), rows, np.zeros(len(rows), bool))


def _fitted(mapping: dict[str, Any], modalities: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The mapping without the modalities and columns that the draft leaves out."""
    tables = {}
    for name, keys in mapping.get("modalities", {}).items():
        if name in modalities:
            declared = modalities[name].get("columns", ())
            columns = {
                title: rule for title, rule in keys.get("columns", {}).items() if rule and title in declared
            }
            tables[name] = {key: value for key, value in (keys | {"columns": columns}).items() if value}
    sites = {site: _fitted(own, modalities) for site, own in mapping.get("sites", {}).items()}
    fitted = mapping | {"modalities": {name: keys for name, keys in tables.items() if keys}, "sites": sites}
    return {key: value for key, value in fitted.items() if value}
