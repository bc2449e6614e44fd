"""The list of subjects: labels, sites, patients, splits and consent."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fedquilt.client.data.cells import (
    EMPTY_WORDS,
    MISSING,
    MISSING_WORDS,
    UNKNOWN,
    among,
    distinct,
    encode,
    nor_others,
)
from fedquilt.client.data.cohort import SPLITS, UNASSIGNED, UNLABELLED, Roster
from fedquilt.client.data.faults import Faults
from fedquilt.client.data.tables import Table, bare, quoted
from fedquilt.shared_models.errors import UserError, listing, suggest
from fedquilt.shared_models.study import fold

_CONSENT = re.compile(r"consent(?!.*(date|time|version|age))|optout|optedout|withdraw")


def unlabelled_roster(table: Table, modalities: Sequence[str]) -> Roster:
    """The subjects in the table's order, with their patients, sites and consent, and nothing else."""
    table.require_sound_rows()
    patients = patients_of(table)
    labels, splits = np.full(len(table), UNLABELLED), np.full(len(table), UNASSIGNED)
    return Roster(
        table.ids, patients, labels, site_names(table), splits, _withheld(table, patients, modalities)
    )


def patients_of(table: Table) -> np.ndarray:
    if (at := table.find_fixed("patient_id")) is None:
        return table.ids
    cells = table.text(at).astype(object)
    return np.where(among(cells, (*MISSING_WORDS, *table.missing)), table.ids, table.prefix + cells)


def labelled_roster(
    table: Table, classes: Sequence[str], modalities: Sequence[str], faults: Faults
) -> Roster:
    """The subjects with all that the table says of them.

    A faulty label stands as the first class until `faults` is raised, so that its subject is checked too.
    """
    if not len(table):
        raise UserError(f"{table.origin} lists no subject. Add a row for each.")
    labels = np.zeros(len(table), int)
    with faults.gathering():
        labels = read_labels(table, classes, faults, "study", "add it to 'classes'")
    roster = unlabelled_roster(table, modalities)
    splits = roster.splits
    with faults.gathering():
        splits = _splits(table, roster.patients)
    return replace(roster, labels=labels, splits=splits)


def by_patient(values: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """For each subject, the highest value among its patient's subjects."""
    owners, _ = pd.factorize(patients)
    highest = np.full_like(values, values.min(initial=0))
    np.maximum.at(highest, owners, values)
    return highest[owners]


def label_column(table: Table) -> int:
    at = table.find_fixed("label")
    if at is None:
        raise UserError(
            f"{table.origin} has no column 'label'. Give that name to the column that holds each subject's "
            f"class, or name that column in 'mapping'. Its columns are: {listing(table.own_names)}."
        )
    return at


def read_labels(table: Table, classes: Sequence[str], faults: Faults, owner: str, remedy: str) -> np.ndarray:
    """A message on an unknown label says whose the classes are, and offers the `remedy`."""
    at = label_column(table)
    cells = np.where(table.ragged, "", table.text(at))
    codes = encode(cells, classes, table.missing, EMPTY_WORDS)
    if (unknown := codes == UNKNOWN).any():
        cell = cells[unknown.argmax()]
        problem = f"{quoted(cell)} is not one of the {owner}'s classes{nor_others(cells[unknown])}."
        advice = f"{suggest(cell, classes)} Or {remedy}, or empty the cell"
        faults.add(table.bad_rows(unknown, at, f"{problem} {advice}"))
    return np.where(codes == MISSING, UNLABELLED, codes.clip(0))


def site_names(table: Table) -> np.ndarray | None:
    at = table.find_fixed("site")
    if at is None:
        return None if table.site is None else np.full(len(table), table.site, object)
    cells = table.text(at)
    return one_spelling(np.where(cells == "", table.site or "", cells))


def one_spelling(sites: np.ndarray) -> np.ndarray | None:
    """Names that differ only by case or spaces are one site, spelt as most of its rows spell it."""
    codes, names = distinct(sites)
    spelling: dict[str, str] = {}
    for _, name in sorted(zip(-np.bincount(codes), names, strict=True)):
        spelling.setdefault(fold(name), " ".join(name.split()))
    return np.array([spelling[fold(name)] for name in names], object)[codes] if any(names) else None


def _splits(table: Table, patients: np.ndarray) -> np.ndarray:
    at = table.find_fixed("split")
    if at is None:
        return np.full(len(table), UNASSIGNED)
    cells = table.text(at)
    codes = encode(cells, SPLITS, table.missing)
    if (unknown := codes == UNKNOWN).any():
        cell = cells[unknown.argmax()]
        raise table.bad_rows(unknown, at, f"{quoted(cell)} is not a split. {suggest(cell, SPLITS)}")
    splits = by_patient(np.where(codes == MISSING, UNASSIGNED, codes), patients)
    if (torn := (codes != MISSING) & (codes != splits)).any():
        row = torn.argmax()
        other = table.rows[((patients == patients[row]) & (codes == splits[row])).argmax()]
        problem = f"patient {quoted(patients[row])} is in '{SPLITS[codes[row]]}' here"
        elsewhere = f"in '{SPLITS[splits[row]]}' in row {other}"
        raise table.bad_rows(torn, at, f"{problem} and {elsewhere}. Give all of a patient's rows one split")
    return splits


def _withheld(table: Table, patients: np.ndarray, modalities: Sequence[str]) -> np.ndarray:
    at = table.find_fixed("withheld")
    _refuse_lookalikes(table, at)
    if at is None:
        return np.zeros((len(table), len(modalities)), bool)
    positions = {fold(name): index for index, name in enumerate(modalities)}
    codes, cells = distinct(table.text(at))
    named = np.zeros((len(cells), len(modalities)), bool)
    unknown: dict[int, str] = {}
    for code, cell in enumerate(cells):
        for name in cell.split("|"):
            if fold(name) in positions:
                named[code, positions[fold(name)]] = True
            elif fold(name) not in MISSING_WORDS:
                unknown.setdefault(code, name)
    if unknown:
        name = unknown[min(unknown)]
        problem = f"{quoted(name)} is not a modality of the study. {suggest(name, modalities)}"
        raise table.bad_rows(np.isin(codes, list(unknown)), at, f"{problem} Join several with '|'")
    return by_patient(named[codes], patients)


def _refuse_lookalikes(table: Table, withheld_at: int | None) -> None:
    """Consent recorded under another name must not pass as an extra column."""
    for at, name in enumerate(map(bare, table.header)):
        misspelt = re.search("withh?[eo]ld", name) or difflib.get_close_matches(
            name, ["withheld"], cutoff=0.8
        )
        applied = withheld_at is not None and table.title(at) == table.title(withheld_at)
        if not applied and (misspelt or (withheld_at is None and _CONSENT.search(name))):
            raise UserError(
                f"{table.origin}: column '{table.header[at]}' looks like a record of consent, but only a "
                "column named 'withheld' is applied. List there the modalities that each patient withholds, "
                "joined by '|'. If this column means something else, rename or remove it, or give the "
                "subjects 'withheld: {absent: true}' in 'mapping'."
            )
