"""A source of tables as a cohort. A row that may not be used is never interpreted."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fedquilt.client.data.cells import read_values
from fedquilt.client.data.cohort import UNASSIGNED, UNLABELLED, Cohort, Roster
from fedquilt.client.data.roster import labelled_roster, unlabelled_roster
from fedquilt.client.data.sources import SUBJECTS, Source, check_source, describe, open_table
from fedquilt.client.data.tables import Table, quoted
from fedquilt.shared_models.errors import UserError, listing
from fedquilt.shared_models.study import Modality, Study

__all__ = ["Source", "read_cohort", "read_for_prediction", "read_roster"]

_IDS_SHOWN = 5
_AS_TEXT = "Ids are matched as text, so case and leading zeros count."


def read_roster(source: Source, study: Study) -> Roster:
    """The subjects of `subjects.csv`, sorted by id so that the order of rows cannot change a model."""
    check_source(source, study.modalities)
    return labelled_roster(open_subjects(source), study.classes, list(study.modalities))


def read_cohort(source: Source, study: Study, roster: Roster, allowed: np.ndarray | None = None) -> Cohort:
    """The roster's measurements. `allowed` is bool [subjects, modalities]; what is withheld never is.

    Of a row that is not allowed only the id is looked at, and a file with no allowed subject is not opened.
    """
    check_source(source, study.modalities)
    allowed = ~roster.withheld if allowed is None else allowed & ~roster.withheld
    values, notes = {}, []
    if (unlabelled := roster.labels == UNLABELLED).any():
        notes.append(f"No label, so neither trained on nor tested: {_some(roster.ids[unlabelled])}.")
    for index, (name, modality) in enumerate(study.modalities.items()):
        if not allowed[:, index].any():
            continue
        table = open_table(source, name, modality.file)
        if table is None:
            notes.append(_absent(source, name, modality))
            continue
        values[name], remarks = _measurements(table, modality, roster, allowed[:, index])
        notes += remarks
    return _cohort(roster, study, values, notes)


def read_for_prediction(source: Source, study: Study) -> Cohort:
    """Subjects without labels: those of `subjects.csv` if there is one, then the others as first seen."""
    check_source(source, study.modalities)
    subjects = open_table(source, SUBJECTS)
    listed = _no_subjects(study) if subjects is None else unlabelled_roster(subjects, list(study.modalities))
    opened = {name: open_table(source, name, modality.file) for name, modality in study.modalities.items()}
    tables = {name: table for name, table in opened.items() if table is not None}
    if not tables:
        expected = listing(describe(source, name, each.file) for name, each in study.modalities.items())
        raise UserError(f"There is no table to predict from. Provide at least one of: {expected}.")
    roster = _extended(listed, pd.unique(np.concatenate([table.ids for table in tables.values()])))
    if not len(roster):
        raise UserError(f"No subject has a row in {listing(t.origin for t in tables.values())}. Add one.")
    values, notes = {}, []
    if subjects is not None and len(roster) > len(listed):
        others = _some(roster.ids[len(listed) :])
        notes.append(f"Not in {subjects.origin}, so predicted with nothing withheld: {others}. {_AS_TEXT}")
    for index, (name, modality) in enumerate(study.modalities.items()):
        allowed = ~roster.withheld[:, index]
        if name not in tables:
            notes.append(_absent(source, name, modality))
        elif allowed.any():
            values[name], remarks = _measurements(tables.pop(name), modality, roster, allowed)
            notes += remarks
    return _cohort(roster, study, values, notes)


def open_subjects(source: Source) -> Table:
    table = open_table(source, SUBJECTS)
    if table is None:
        raise UserError(
            f"{describe(source, SUBJECTS)} is missing. Add it, with the columns subject_id and label."
        )
    return table


def allowed_rows(table: Table, roster: Roster, allowed: np.ndarray) -> tuple[Table, np.ndarray, list[str]]:
    """The table's rows of allowed subjects, the place of each in the roster, and a note on unknown ids."""
    if table.find_fixed("withheld") is not None:
        raise UserError(f"{table.origin}: a 'withheld' column applies only in {SUBJECTS}.csv. Move it there.")
    places = pd.Index(roster.ids, dtype=object).get_indexer(pd.Index(table.ids, dtype=object))
    unknown = (places < 0) & (table.ids != "")
    if len(table) and unknown.all():
        raise UserError(
            f"{table.origin}: no id is among the subjects. It has {quoted(table.ids[0])}, and {SUBJECTS}.csv "
            f"has {quoted(roster.ids[0])}. {_AS_TEXT} Write them the same way in both."
        )
    rows = np.flatnonzero(np.where(places < 0, ~unknown, allowed[places]))
    kept = table.take(rows)
    kept.require_sound_rows()
    if not unknown.any():
        return kept, places[rows], []
    others = _some(pd.unique(table.ids[unknown]))
    return kept, places[rows], [f"{table.origin}: not among the subjects, so left out: {others}. {_AS_TEXT}"]


def _measurements(
    table: Table, modality: Modality, roster: Roster, allowed: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    table, places, notes = allowed_rows(table, roster, allowed)
    read, remarks = read_values(table, modality)
    values = np.full((len(roster), len(modality.columns)), np.nan)
    values[places] = read
    if np.isnan(read).all():
        notes.append(f"{table.origin} has no values for the subjects that may use it.")
    return values, notes + remarks


def _cohort(roster: Roster, study: Study, values: dict[str, np.ndarray], notes: list[str]) -> Cohort:
    present = np.zeros(roster.withheld.shape, bool)
    for index, name in enumerate(study.modalities):
        if name in values:
            present[:, index] = ~np.isnan(values[name]).all(axis=1)
    return Cohort(roster, values, present, tuple(notes))


def _no_subjects(study: Study) -> Roster:
    text, codes = np.empty(0, object), np.empty(0, int)
    return Roster(text, text, codes, None, codes, np.empty((0, len(study.modalities)), bool))


def _extended(roster: Roster, ids: np.ndarray) -> Roster:
    """The roster, followed by those of the ids that it lacks."""
    others = ids[~pd.Index(ids, dtype=object).isin(roster.ids) & (ids != "")]
    count = len(roster) + len(others)
    return replace(
        roster,
        ids=np.concatenate([roster.ids, others]),
        patients=np.concatenate([roster.patients, others]),
        labels=np.full(count, UNLABELLED),
        splits=np.full(count, UNASSIGNED),
        withheld=np.pad(roster.withheld, ((0, len(others)), (0, 0))),
    )


def _absent(source: Source, name: str, modality: Modality) -> str:
    return f"There is no {describe(source, name, modality.file)}, so no subject has {name}."


def _some(ids: np.ndarray) -> str:
    shown = ", ".join(map(quoted, ids[:_IDS_SHOWN])) + (", ..." if len(ids) > _IDS_SHOWN else "")
    return f"{len(ids):,} {'id' if len(ids) == 1 else 'ids'} ({shown})"
