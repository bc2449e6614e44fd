"""A source of tables and images as a cohort. A row or a file that may not be used is never interpreted."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fedquilt.client.data.cells import read_values
from fedquilt.client.data.cohort import UNASSIGNED, UNLABELLED, Cohort, Roster
from fedquilt.client.data.folders import Folder, FolderReader, open_folder
from fedquilt.client.data.matching import AS_TEXT, match_ids, some_ids
from fedquilt.client.data.roster import labelled_roster, unlabelled_roster
from fedquilt.client.data.sources import SUBJECTS, Source, check_source, describe, open_table
from fedquilt.client.data.tables import Table
from fedquilt.shared_models.errors import UserError, listing
from fedquilt.shared_models.study import Modality, Study

__all__ = ["Source", "read_cohort", "read_for_prediction", "read_roster"]


def read_roster(source: Source, study: Study) -> Roster:
    """The subjects of `subjects.csv`, sorted by id so that the order of rows cannot change a model."""
    check_source(source, study.modalities)
    return labelled_roster(open_subjects(source), study.classes, list(study.modalities))


def read_cohort(
    source: Source,
    study: Study,
    roster: Roster,
    allowed: np.ndarray | None = None,
    *,
    noise: Mapping[str, np.ndarray] | None = None,
    encode: bool = True,
) -> Cohort:
    """The roster's measurements. `allowed` is bool [subjects, modalities]; what is withheld never is.

    Of a row that is not allowed only the id is looked at, and a file with no allowed subject is not opened.
    `noise` has each subject's level α, by image modality. Without `encode`, images are decoded and checked,
    and their features are zero.
    """
    check_source(source, study.modalities)
    allowed = ~roster.withheld if allowed is None else allowed & ~roster.withheld
    values, notes = {}, []
    images = FolderReader(source, roster, encode, training=True)
    if (unlabelled := roster.labels == UNLABELLED).any():
        notes.append(f"No label, so neither trained on nor tested: {some_ids(roster.ids[unlabelled])}.")
    for index, (name, modality) in enumerate(study.modalities.items()):
        if not allowed[:, index].any():
            continue
        found = _open(source, name, modality)
        if found is None:
            notes.append(_absent(source, name, modality))
            continue
        if isinstance(found, Folder):
            values[name], remarks = images.read(
                name, found, modality, allowed[:, index], (noise or {}).get(name)
            )
        else:
            values[name], remarks = _measurements(found, modality, roster, allowed[:, index])
        notes += remarks
    images.require_sound()
    return replace(_cohort(roster, study, values, notes), noised=images.noised, paths=images.paths)


def read_for_prediction(source: Source, study: Study) -> Cohort:
    """Subjects without labels: those of `subjects.csv` if there is one, then the others as first seen."""
    check_source(source, study.modalities)
    subjects = open_table(source, SUBJECTS)
    listed = _no_subjects(study) if subjects is None else unlabelled_roster(subjects, list(study.modalities))
    opened = {name: _open(source, name, modality) for name, modality in study.modalities.items()}
    held = {name: found for name, found in opened.items() if found is not None}
    if not held:
        expected = listing(_expected(source, name, each) for name, each in study.modalities.items())
        raise UserError(f"There is no table or folder to predict from. Provide at least one of: {expected}.")
    roster = _extended(listed, pd.unique(np.concatenate([found.ids for found in held.values()])))
    if not len(roster):
        raise UserError(
            f"No subject has a row or an image in {listing(t.origin for t in held.values())}. Add one."
        )
    values, notes = {}, []
    images = FolderReader(source, roster)
    if subjects is not None and len(roster) > len(listed):
        others = some_ids(roster.ids[len(listed) :])
        notes.append(f"Not in {subjects.origin}, so predicted with nothing withheld: {others}. {AS_TEXT}")
    for index, (name, modality) in enumerate(study.modalities.items()):
        allowed = ~roster.withheld[:, index]
        if name not in held:
            notes.append(_absent(source, name, modality))
        elif allowed.any():
            if isinstance(found := held.pop(name), Folder):
                values[name], remarks = images.read(name, found, modality, allowed)
            else:
                values[name], remarks = _measurements(found, modality, roster, allowed)
            notes += remarks
    images.require_sound()
    return replace(_cohort(roster, study, values, notes), paths=images.paths)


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
    places, notes = match_ids(table.origin, table.ids, roster)
    rows = np.flatnonzero(np.where(places < 0, table.ids == "", allowed[places]))
    kept = table.take(rows)
    kept.require_sound_rows()
    return kept, places[rows], notes


def _open(source: Source, name: str, modality: Modality) -> Table | Folder | None:
    return (
        open_folder(source, name, modality) if modality.is_image else open_table(source, name, modality.file)
    )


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


def _expected(source: Source, name: str, modality: Modality) -> str:
    if not modality.is_image:
        return describe(source, name, modality.file)
    folder = modality.folder or name
    return f"folder {source / folder if isinstance(source, Path) else folder}"


def _absent(source: Source, name: str, modality: Modality) -> str:
    return f"There is no {_expected(source, name, modality)}, so no subject has {name}."
