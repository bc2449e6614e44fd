"""A new cohort with its labels. It is read as `predict` reads one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fedquilt.client.data.cells import among
from fedquilt.client.data.cohort import SPLITS, TEST, UNLABELLED, Cohort
from fedquilt.client.data.faults import Faults
from fedquilt.client.data.matching import AS_TEXT, some_ids
from fedquilt.client.data.reader import UNLISTED, exports_for, read_for_prediction
from fedquilt.client.data.roster import read_labels
from fedquilt.client.data.sources import SUBJECTS, Export, Source
from fedquilt.client.data.subgroups import Columns, subject_cells
from fedquilt.client.data.subjects import subject_tables
from fedquilt.client.data.tables import Table
from fedquilt.shared_models.errors import UserError, listing
from fedquilt.shared_models.study import Protocol
from fedquilt.shared_models.study.mapping import ColumnMapping, SiteMapping


@dataclass(frozen=True)
class Labelled:
    cohort: Cohort  # the labelled subjects alone
    subgroups: dict[str, pd.Categorical]  # by column, [subjects]
    notes: tuple[str, ...]


def read_labelled(
    source: Source, study: Protocol, by: Sequence[str] = (), mapping: SiteMapping | None = None
) -> Labelled:
    """The subgroups are the sites, if any are named, and those of each column in `by`."""
    exports = [_fitting(export) for export in exports_for(source, study, mapping)]
    tables = subject_tables(exports)
    labels = np.concatenate([_labels(table, study.classes) for table in tables])
    if not len(rows := np.flatnonzero(labels != UNLABELLED)):
        raise UserError(
            f"{tables[0].origin}: no subject has a label. Fill in 'label', or use `fedquilt predict`."
        )
    whole = read_for_prediction(source, study, mapping=mapping)
    ids = np.concatenate([table.ids for table in tables])[rows]
    cohort = whole.take(whole.roster.places(ids))
    if not cohort.present.any():
        raise UserError(
            f"No labelled subject of {tables[0].origin} has any of {listing(study.modalities)}. Check "
            f"that the files use the same ids. {AS_TEXT}"
        )
    cohort = replace(cohort, roster=replace(cohort.roster, labels=labels[rows]))
    notes = [note for note in whole.notes if UNLISTED not in note] + _trained_on(tables, rows)
    if len(whole) > len(cohort):
        left_out = whole.roster.ids[~pd.Index(whole.roster.ids, dtype=object).isin(ids)]
        notes.append(f"No label, so left out: {some_ids(left_out)}.")
    # Such a file has the columns of modalities too, and only the study's own are known to be whose.
    wide = any(set(e.keys(SUBJECTS).file) & set(e.keys(m).file) for e in exports for m in study.modalities)
    columns = Columns(study, cohort, tables, rows, wide)
    return Labelled(cohort, columns.subgroups(by), tuple(notes))


def _fitting(export: Export) -> Export:
    """Without the rule for splits, nor those that name absent columns where the labels are plain."""
    rules = {name: rule for name, rule in export.mapping.subjects.columns.items() if name != "split"}
    if "label" in rules and not export.exact:
        for table in export.with_subject_columns({}).fitting(SUBJECTS).tables(SUBJECTS)[:1]:
            if table.find_fixed("label") is not None and _lacks(table, rules["label"]):
                rules = {n: rule for n, rule in rules.items() if n == "withheld" or not _lacks(table, rule)}
    return export.with_subject_columns(rules).fitting(SUBJECTS)


def _lacks(table: Table, rule: ColumnMapping) -> bool:
    return bool(rule.sources) and all(table.find(source) is None for source in rule.sources)


def _labels(table: Table, classes: Sequence[str]) -> np.ndarray:
    table.require_sound_rows()
    with Faults() as faults:
        return read_labels(table, classes, faults, "model", "give the label 'values' in --mapping")


def _trained_on(tables: Sequence[Table], rows: np.ndarray) -> list[str]:
    marked = among(subject_cells(tables, "split")[rows], SPLITS[:TEST]).sum()
    note = f"'split' marks {marked:,} of these subjects for training or validation, and all are scored. "
    return [note + "If this model was fitted on them, the figures overstate it."] if marked else []
