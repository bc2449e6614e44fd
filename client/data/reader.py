"""A source of tables, images and genotypes as a cohort. What may not be used is never interpreted.

Each function reads by the study's `mapping`, unless it is given another, such as a hospital's own.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fedquilt.client.data.cohort import UNASSIGNED, UNLABELLED, Cohort, Roster
from fedquilt.client.data.faults import Faults
from fedquilt.client.data.folders import FolderReader
from fedquilt.client.data.matching import AS_TEXT, UNHELD, rows_of, some_ids
from fedquilt.client.data.modalities import Opened, open_modality, read_modalities
from fedquilt.client.data.omissions import omissions
from fedquilt.client.data.roster import labelled_roster, unlabelled_roster
from fedquilt.client.data.sources import Export, Source, exports_of
from fedquilt.client.data.subjects import joined_roster, subject_tables
from fedquilt.client.data.tables import TEXT
from fedquilt.shared_models.errors import UserError, listing
from fedquilt.shared_models.study import Protocol, Study
from fedquilt.shared_models.study.mapping import SiteMapping

UNLISTED = "so predicted with nothing withheld"


def read_roster(
    source: Source,
    study: Protocol,
    *,
    mapping: SiteMapping | None = None,
    faults: Faults | None = None,
    without: Collection[str] = (),
) -> Roster:
    """The subjects, sorted by id so that the order of rows cannot change a model.

    Faults in labels and splits go to `faults` if it is given, so that the modalities can be checked too.
    The rows of the ids `without` are not judged: they come last, with no label and everything withheld.
    """
    roster = roster_of(
        exports_for(source, study, mapping), study.classes, list(study.modalities), faults, without
    )
    return _with_left_out(roster, np.array(sorted(without), object)) if without else roster


def roster_of(
    exports: Sequence[Export],
    classes: Sequence[str],
    modalities: Sequence[str],
    faults: Faults | None = None,
    without: Collection[str] = (),
) -> Roster:
    with Faults() as own:
        tables = subject_tables(exports, without=without)
        roster = joined_roster(
            tables, lambda table: labelled_roster(table, classes, modalities, faults or own)
        )
    return roster.take(np.argsort(roster.ids.astype(TEXT), kind="stable"))


def read_cohort(
    source: Source,
    study: Protocol,
    roster: Roster,
    allowed: np.ndarray | None = None,
    *,
    mapping: SiteMapping | None = None,
    noise: Mapping[str, np.ndarray] | None = None,
    encode: bool = True,
) -> Cohort:
    """The roster's measurements. `allowed` is bool [subjects, modalities]; what is withheld never is.

    Of a row that is not allowed only the id is looked at, and a file with no allowed subject is not opened.
    `noise` has each subject's level α, by image modality. Without `encode`, images are decoded and checked,
    and their features are zero. One error names the faults of all files.
    """
    exports = exports_for(source, study, mapping)
    allowed = ~roster.withheld if allowed is None else allowed & ~roster.withheld
    notes = [note for export in exports for note in omissions(export, roster)]
    if (unlabelled := roster.labels == UNLABELLED).any():
        notes.append(f"No label, so neither trained on nor tested: {some_ids(roster.ids[unlabelled])}.")
    images = FolderReader(source, roster, encode, training=True)
    return read_modalities(exports, study, images, allowed, notes, noise or {}, None)


def read_for_prediction(
    source: Source, study: Protocol, *, mapping: SiteMapping | None = None, only: str | None = None
) -> Cohort:
    """Subjects without labels: those of `subjects.csv` if there is one, then the others as first seen.

    Unless a `mapping` is given, each modality may be as the study's says, or in the plain layout.
    With `only`, the cohort is the subject of that id, and nobody else's cells or images are read.
    """
    exports = exports_for(source, study, mapping)
    names = list(study.modalities)
    roster, origin = _listed(exports, study)
    listed = len(roster)
    with Faults() as faults:
        opened: dict[str, list[Opened]] = {}
        for index, name in enumerate(names):
            with faults.gathering():
                opened[name] = [open_modality(export.fitting(name), name) for export in exports]
                roster = _with_ids_of(opened[name], roster)
                if only is None:
                    allowed = ~roster.withheld[:, index]
                    opened[name] = [each.without_text(name, roster, allowed) for each in opened[name]]
    held = [(each.export, file) for parts in opened.values() for each in parts for file in each.files]
    if not held:
        expected = listing(exports[0].describe(name) for name in names)
        raise UserError(f"There is no table or folder to predict from. Provide at least one of: {expected}.")
    if not len(roster):
        raise UserError(f"No subject has a row or an image in {listing(f.origin for _, f in held)}. Add one.")
    notes = _conversions(opened)
    if origin and len(roster) > listed:
        others = some_ids(roster.ids[listed:])
        notes.append(f"Not in {origin}, {UNLISTED}: {others}. {AS_TEXT}")
    for export in exports[1:]:
        shared = any(
            file.site is None for each, file in held if each.site == export.site and not each.is_plain
        )
        if shared and roster.sites is not None and (unplaced := roster.sites == "").any():
            raise UserError(
                f"Site '{export.site}' has its own mapping, and no site is known for "
                f"{some_ids(roster.ids[unplaced])}. List each subject's site in subjects.csv, or give a "
                "--mapping for these files."
            )
    wanted = np.ones(len(roster), bool) if only is None else rows_of(only, roster)
    allowed = ~roster.withheld & wanted[:, None]
    cohort = read_modalities(exports, study, FolderReader(source, roster), allowed, notes, {}, opened)
    if only is None:
        return cohort
    return replace(cohort.take(wanted), notes=tuple(n for n in cohort.notes if not n.endswith(UNHELD)))


def exports_for(source: Source, study: Protocol, mapping: SiteMapping | None) -> list[Export]:
    if mapping is None:
        return exports_of(source, study.mapping if isinstance(study, Study) else None, study.modalities)
    try:
        study.require_fit(mapping)
    except ValueError as error:
        raise UserError(str(error)) from error
    return [replace(export, exact=True) for export in exports_of(source, mapping, study.modalities)]


def _conversions(opened: Mapping[str, list[Opened]]) -> list[str]:
    """Only the user knows the units of a file that has the same names in the export and the plain layout."""
    return [
        f"{table.origin}: units are converted as in the mapping: {listing(map(table.title, table.units))}. "
        "If the file is in the study's units already, give an empty --mapping."
        for name, parts in opened.items()
        for each in parts
        for table in (each.files if each.export.kind(name) == "table" else ())
        if table.units
    ]


def _listed(exports: Sequence[Export], study: Protocol) -> tuple[Roster, str]:
    """The subjects of `subjects.csv` and that file's name, or nobody and no name."""
    if tables := subject_tables(exports, labelled=False):
        return joined_roster(tables, lambda t: unlabelled_roster(t, list(study.modalities))), tables[0].origin
    text, codes = np.empty(0, object), np.empty(0, int)
    return Roster(text, text, codes, None, codes, np.empty((0, len(study.modalities)), bool)), ""


def _with_left_out(roster: Roster, ids: np.ndarray) -> Roster:
    """They stay listed, so that a file that holds only them is not taken for one with the wrong ids."""
    return Roster(
        np.concatenate([roster.ids, ids]),
        np.concatenate([roster.patients, ids]),
        np.pad(roster.labels, (0, len(ids)), constant_values=UNLABELLED),
        None if roster.sites is None else np.concatenate([roster.sites, np.full(len(ids), "", object)]),
        np.pad(roster.splits, (0, len(ids)), constant_values=UNASSIGNED),
        np.pad(roster.withheld, ((0, len(ids)), (0, 0)), constant_values=True),
    )


def _with_ids_of(opened: Sequence[Opened], roster: Roster) -> Roster:
    for each in opened:
        for file in each.files:
            roster = _extended(roster, file.ids, each.export.site or "")
    return roster


def _extended(roster: Roster, ids: np.ndarray, site: str) -> Roster:
    """The roster, followed by those of the ids that it lacks."""
    others = pd.unique(ids[(roster.places(ids) < 0) & (ids != "")])
    if not len(others) and roster.sites is not None:
        return roster
    count = len(roster) + len(others)
    sites = np.full(len(roster), "", object) if roster.sites is None else roster.sites
    return replace(
        roster,
        ids=np.concatenate([roster.ids, others]),
        patients=np.concatenate([roster.patients, others]),
        labels=np.full(count, UNLABELLED),
        sites=np.concatenate([sites, np.full(len(others), site, object)]),
        splits=np.full(count, UNASSIGNED),
        withheld=np.pad(roster.withheld, ((0, len(others)), (0, 0))),
    )
