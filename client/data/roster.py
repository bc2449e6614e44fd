"""The list of subjects: labels, sites, patients, splits and consent."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fedquilt.client.data.cells import EMPTY_WORDS, MISSING, MISSING_WORDS, UNKNOWN, among, distinct, encode
from fedquilt.client.data.cohort import SPLITS, UNASSIGNED, UNLABELLED, Roster
from fedquilt.client.data.tables import Table, bare, quoted
from fedquilt.shared_models.errors import UserError, listing, suggest
from fedquilt.shared_models.study import fold

_CONSENT = re.compile(r"consent(?!.*(date|time|version|age))|optout|optedout|withdraw")


def unlabelled_roster(table: Table, modalities: Sequence[str]) -> Roster:
    """The subjects in the table's order, with their patients and consent. No other column is looked at."""
    table.require_sound_rows()
    patients = table.ids
    if (at := table.find_fixed("patient_id")) is not None:
        cells = table.text(at).astype(object)
        patients = np.where(among(cells, MISSING_WORDS), table.ids, cells)
    labels, splits = np.full(len(table), UNLABELLED), np.full(len(table), UNASSIGNED)
    return Roster(table.ids, patients, labels, None, splits, _withheld(table, patients, modalities))


def labelled_roster(table: Table, classes: Sequence[str], modalities: Sequence[str]) -> Roster:
    """The subjects with all that the table says of them, sorted by id."""
    if not len(table):
        raise UserError(f"{table.origin} lists no subject. Add a row for each.")
    roster = unlabelled_roster(table, modalities)
    roster = replace(
        roster, labels=_labels(table, classes), sites=_sites(table), splits=_splits(table, roster.patients)
    )
    return roster.take(np.argsort(table.text(table.id_column), kind="stable"))


def label_column(table: Table) -> int:
    at = table.find_fixed("label")
    if at is None:
        raise UserError(
            f"{table.origin} has no column 'label'. Give that name to the column that holds each subject's "
            f"class. Its columns are: {listing(table.header)}."
        )
    return at


def _labels(table: Table, classes: Sequence[str]) -> np.ndarray:
    at = label_column(table)
    cells = table.text(at)
    codes = encode(cells, classes, empty=EMPTY_WORDS)
    if (unknown := codes == UNKNOWN).any():
        cell = cells[unknown.argmax()]
        problem = f"{quoted(cell)} is not one of the study's classes. {suggest(cell, classes)}"
        raise table.fault(unknown.argmax(), at, f"{problem} Or add it to 'classes', or empty the cell")
    return np.where(codes == MISSING, UNLABELLED, codes)


def _sites(table: Table) -> np.ndarray | None:
    """Names that differ only by case or spaces are one site, spelt as most of its rows spell it."""
    at = table.find_fixed("site")
    if at is None:
        return None
    codes, names = distinct(table.text(at))
    spelling: dict[str, str] = {}
    for _, name in sorted(zip(-np.bincount(codes), names, strict=True)):
        spelling.setdefault(fold(name), " ".join(name.split()))
    return np.array([spelling[fold(name)] for name in names], object)[codes] if any(names) else None


def _splits(table: Table, patients: np.ndarray) -> np.ndarray:
    at = table.find_fixed("split")
    if at is None:
        return np.full(len(table), UNASSIGNED)
    cells = table.text(at)
    codes = encode(cells, SPLITS)
    if (unknown := codes == UNKNOWN).any():
        cell = cells[unknown.argmax()]
        raise table.fault(unknown.argmax(), at, f"{quoted(cell)} is not a split. {suggest(cell, SPLITS)}")
    owners, _ = pd.factorize(patients)
    of_patient = np.full(len(table), UNASSIGNED)
    np.maximum.at(of_patient, owners, np.where(codes == MISSING, UNASSIGNED, codes))
    splits = of_patient[owners]
    if (torn := (codes != MISSING) & (codes != splits)).any():
        row = torn.argmax()
        other = table.rows[((owners == owners[row]) & (codes == splits[row])).argmax()]
        problem = f"patient {quoted(patients[row])} is in '{SPLITS[codes[row]]}' here"
        elsewhere = f"in '{SPLITS[splits[row]]}' in row {other}"
        raise table.fault(row, at, f"{problem} and {elsewhere}. Give all of a patient's rows one split")
    return splits


def _withheld(table: Table, patients: np.ndarray, modalities: Sequence[str]) -> np.ndarray:
    at = table.find_fixed("withheld")
    _refuse_lookalikes(table, at)
    if at is None:
        return np.zeros((len(table), len(modalities)), bool)
    positions = {fold(name): index for index, name in enumerate(modalities)}
    codes, cells = distinct(table.text(at))
    named = np.zeros((len(cells), len(modalities)), bool)
    for code, cell in enumerate(cells):
        for name in cell.split("|"):
            if fold(name) in positions:
                named[code, positions[fold(name)]] = True
            elif fold(name) not in MISSING_WORDS:
                problem = f"{quoted(name)} is not a modality of the study. {suggest(name, modalities)}"
                raise table.fault((codes == code).argmax(), at, f"{problem} Join several with '|'")
    owners, _ = pd.factorize(patients)
    of_patient = np.zeros((len(table), len(modalities)), bool)
    rows, columns = np.nonzero(named[codes])
    of_patient[owners[rows], columns] = True
    return of_patient[owners]


def _refuse_lookalikes(table: Table, withheld_at: int | None) -> None:
    """Consent recorded under another name must not pass as an extra column."""
    for at, name in enumerate(map(bare, table.header)):
        misspelt = re.search("withh?[eo]ld", name) or difflib.get_close_matches(
            name, ["withheld"], cutoff=0.8
        )
        if at != withheld_at and (misspelt or (withheld_at is None and _CONSENT.search(name))):
            raise UserError(
                f"{table.origin}: column '{table.header[at]}' looks like a record of consent, but only a "
                "column named 'withheld' is applied. List there the modalities that each patient withholds, "
                "joined by '|'. If this column means something else, rename or remove it."
            )
