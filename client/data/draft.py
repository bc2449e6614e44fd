"""A first study, drafted from a folder in the plain layout."""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from fedquilt.client.data.cohort import UNLABELLED, Roster
from fedquilt.client.data.guessing import FEWEST_PATIENTS, guess_classes, guess_column
from fedquilt.client.data.numerals import decimal_mark
from fedquilt.client.data.reader import allowed_rows, open_subjects
from fedquilt.client.data.roster import label_column, labelled_roster
from fedquilt.client.data.sources import OTHER_SUFFIXES, SUBJECTS, TEXT_SUFFIXES, check_source
from fedquilt.client.data.tables import Table, quoted, read_table
from fedquilt.client.images.files import SUFFIXES, by_subject
from fedquilt.shared_models.errors import UserError, listing
from fedquilt.shared_models.study import Column, fold
from fedquilt.shared_models.study.document import EVIDENCE_SOURCES, FORMAT, MOST_CLASSES, MOST_MODALITIES

_TEMPLATE = """\
# Drafted by fedquilt init. Read it before you share it: it names your columns and their common categories.
format: {format}
name: {name}
data: {data}  # relative to this file
classes: {classes}

# A column is a number unless it lists categories. Remove any column that gives the label away.
#   a number:   {{unit: mg/dL, range: [80, 650], missing: [0]}}
#   a category: {{categories: [low, high], other: true}}, where other takes any value that is not listed
# A folder is of kind image or volume, and takes keys such as {{encoder: resnet50, size: 320}}.
modalities:
{modalities}

# name is cerd, imdr, linear or mlp; preset is auto or paper.
model: {{name: cerd, preset: auto}}
"""


def draft_study(folder: Path, out: Path) -> tuple[str, tuple[str, ...]]:
    """The YAML of a study to be saved at `out`, and notes on what was left out or guessed.

    It holds no statistic and no category that few patients have, and withheld rows have no part in it.
    """
    check_source(folder, ())
    subjects = open_subjects(folder)
    classes = _classes(subjects)
    files, folders, unread, notes = _survey(folder, set(subjects.ids))
    names = [*files, *folders, *unread]
    roster = labelled_roster(subjects, classes, names)
    notes += _rare_classes(roster, classes)
    modalities: dict[str, list[str]] = {}
    for index, (name, path) in enumerate(files.items()):
        columns, remarks = _columns(read_table(path), roster, ~roster.withheld[:, index])
        notes += remarks
        if columns:
            modalities[name] = _column_lines(columns)
        else:
            notes.append(f"{path} is left out: it has no column to learn from.")
    modalities |= {name: [f"kind: {kind}"] for name, kind in folders.items()}
    if not modalities:
        advice = "Add a <modality>.csv with subject_id and a column per measurement, or a folder of images."
        raise UserError("\n  ".join([f"{folder} has no table of measurements. {advice}", *notes]))
    for index, name in enumerate(names):
        if roster.withheld[:, index].any() and name not in modalities:
            notes.append(
                f"{subjects.origin} withholds '{name}', which is left out. Remove it from that column."
            )
    return _as_yaml(folder, out, classes, modalities), tuple(notes)


def _classes(subjects: Table) -> list[str]:
    subjects.require_sound_rows()
    classes = guess_classes(subjects.text(label_column(subjects)))
    if not 2 <= len(classes) <= MOST_CLASSES:
        found = f"{len(classes):,} ({listing(map(quoted, classes))})" if classes else "none"
        raise UserError(
            f"{subjects.origin}, column 'label': a study has 2 to {MOST_CLASSES} classes, and this column "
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


def _survey(folder: Path, subjects: set[str]) -> tuple[dict[str, Path], dict[str, str], list[str], list[str]]:
    """The tables by name, the kinds of the folders by name, the names of what cannot be read, and notes."""
    files: dict[str, Path] = {}
    folders: dict[str, str] = {}
    unread, notes = [], []
    for path in sorted(folder.iterdir(), key=lambda path: (fold(path.name), path.name)):
        name = (path.name if path.is_dir() else path.stem).strip()
        if path.name.startswith((".", "~$", "__")) or fold(name) == SUBJECTS:
            continue
        kind = _kind_of(path, subjects) if path.is_dir() else None
        if path.is_dir() and kind is None:
            unread.append(name)
            notes.append(
                f"{path} is left out: it has no JPEG, PNG, TIFF, NumPy file or folder of slices "
                "that is named by a subject's id."
            )
        elif kind or fold(path.suffix) in TEXT_SUFFIXES:
            if fold(name) in (*EVIDENCE_SOURCES, *map(fold, [*files, *folders])):
                raise UserError(
                    f"{path}: the name '{name}' is taken, by evidence or by another modality. Rename it."
                )
            if kind:
                folders[name] = kind
            else:
                files[name] = path
        elif fold(path.name).endswith(OTHER_SUFFIXES):
            unread.append(path.name.partition(".")[0])
            notes.append(f"{path} is left out. If it is a modality, save it as 'CSV UTF-8'.")
    if len(files) + len(folders) > MOST_MODALITIES:
        raise UserError(f"{folder} has more modalities than a study may have ({MOST_MODALITIES}). Join some.")
    taken = set(map(fold, [*files, *folders]))
    return files, folders, [name for name in unread if fold(name) not in taken], notes


def _kind_of(folder: Path, subjects: set[str]) -> str | None:
    """The kind in whose forms the folder holds the most subjects, going by names alone."""
    if not os.access(folder, os.R_OK):
        return None
    counts = {kind: len(by_subject(folder, kind)[0].keys() & subjects) for kind in SUFFIXES}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def _columns(table: Table, roster: Roster, allowed: np.ndarray) -> tuple[dict[str, Column], list[str]]:
    named = [table.require(name) for at, name in enumerate(table.header) if name and at != table.id_column]
    if not allowed.any():
        note = f"{table.origin}: every patient withholds it, so its columns are declared as numbers, unread."
        return {table.header[at]: Column() for at in named}, [note]
    table, places, notes = allowed_rows(table, roster, allowed)
    patients, _ = pd.factorize(roster.patients[places])
    mark = decimal_mark([table.columns[at] for at in named], table.delimiter)
    columns = {}
    remarks: dict[str, list[str]] = {}
    for at in named:
        guess = guess_column(table, at, patients, mark)
        if guess.column is not None:
            columns[table.header[at]] = guess.column
        if guess.remark:
            remarks.setdefault(guess.remark, []).append(f"'{table.header[at]}'")
    return columns, notes + [f"{table.origin}, {listing(names)}: {text}." for text, names in remarks.items()]


def _column_lines(columns: dict[str, Column]) -> list[str]:
    declared = {
        title: column.model_dump(mode="json", exclude_defaults=True) for title, column in columns.items()
    }
    return ["columns:", *(f"  {_inline(title)}: {_inline(keys)}" for title, keys in declared.items())]


def _as_yaml(folder: Path, out: Path, classes: list[str], modalities: dict[str, list[str]]) -> str:
    lines = []
    for name, keys in modalities.items():
        lines += [f"  {_inline(name)}:", *(f"    {line}" for line in keys)]
    return _TEMPLATE.format(
        format=FORMAT,
        name=_inline(folder.resolve().name.strip() or "study"),
        data=_inline(Path(os.path.relpath(folder.resolve(), out.parent.resolve())).as_posix()),
        classes=_inline(classes),
        modalities="\n".join(lines),
    )


def _inline(value: Any) -> str:
    """A value as YAML on one line, quoted where it needs to be."""
    listed = yaml.safe_dump(
        [value], default_flow_style=True, width=sys.maxsize, allow_unicode=True, sort_keys=False
    )
    return listed.strip()[1:-1]
