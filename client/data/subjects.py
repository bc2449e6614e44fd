"""The subjects' tables of a source, at one site or several, as one roster."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fedquilt.client.data.cohort import Roster
from fedquilt.client.data.faults import DataError
from fedquilt.client.data.formats import SUFFIXES, Heading, NoHeader, read_table
from fedquilt.client.data.mapping import no_source
from fedquilt.client.data.paths import named
from fedquilt.client.data.roster import by_patient, one_spelling, site_names
from fedquilt.client.data.sources import SUBJECTS, Export
from fedquilt.client.data.tables import TEXT, Table, quoted
from fedquilt.client.data.visits import latest_rows
from fedquilt.shared_models.errors import UserError


def subject_tables(
    exports: Sequence[Export], labelled: bool = True, without: Collection[str] = ()
) -> list[Table]:
    """Each export's tables, with a row for each subject that it is for, except those of the ids `without`."""
    found, parts = [], []
    for export in exports:
        export = export if labelled else _without_labels(export, sites=len(exports) > 1)
        keys, own = export.keys(SUBJECTS), []
        _refuse_unread_consent(export)
        for table in export.tables(SUBJECTS):
            for name, rule in keys.columns.items():
                if table.find_fixed(name) is None:
                    raise no_source(table, name, rule)
            if without:
                kept = ~pd.Index(table.ids, dtype=object).isin(without) | table.ragged
                if not len(table := table.take(np.flatnonzero(kept))):
                    continue
            if len(exports) > 1:
                parts.append((table, rows := export.members(site_names(table), len(table))))
                table = table.take(np.flatnonzero(rows))
            if len(table) or len(exports) == 1:
                own.append(latest_rows(_with_all_refusals(table) if keys.latest else table, keys))
        if labelled and export.site and not own:
            raise UserError(
                f"mapping.sites: {export.describe(SUBJECTS)} has no subject at '{export.site}'. "
                "Mend the name, or name the sites by a 'site' column or by '{site}' in a path."
            )
        found += own
    _refuse_unread_rows(parts)
    if labelled and not found:
        raise UserError(
            f"{exports[0].describe(SUBJECTS)} is missing. Add it, with the columns subject_id and label."
        )
    return found


def joined_roster(tables: Sequence[Table], read: Callable[[Table], Roster]) -> Roster:
    """The tables' subjects in order. A patient's consent and split hold across files."""
    parts = [read(table) for table in tables]
    if len(parts) == 1:
        return parts[0]
    ids, patients, labels, splits, withheld = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("ids", "patients", "labels", "splits", "withheld")
    )
    origins = np.repeat([table.origin for table in tables], list(map(len, parts)))
    if (repeated := pd.Index(ids, dtype=object).duplicated()).any():
        first, second = origins[ids == ids[repeated.argmax()]][:2]
        raise DataError(
            f"{quoted(ids[repeated.argmax()])} is a subject in both {first} and {second}. Keep one, or, if "
            "each site numbers its own subjects, set 'local_ids: true' in 'mapping'.",
            ids[repeated],
        )
    agreed = by_patient(splits, patients)
    if (torn := (splits >= 0) & (splits != agreed)).any():
        raise DataError(
            f"{origins[torn.argmax()]}: patient {quoted(patients[torn.argmax()])} has another split in "
            "another file. Give all of a patient's rows one split.",
            ids[torn],
        )
    sites = np.concatenate([np.full(len(p), "", object) if p.sites is None else p.sites for p in parts])
    return Roster(ids, patients, labels, one_spelling(sites), agreed, by_patient(withheld, patients))


def _refuse_unread_rows(parts: Sequence[tuple[Table, np.ndarray]]) -> None:
    """Each table comes with the rows that its export is for. A row of a site's file must be some export's."""
    for table, own in parts:
        if table.site and not own.all():
            read = np.concatenate([each.rows[rows] for each, rows in parts if each.origin == table.origin])
            if len(left := np.setdiff1d(table.rows, read)):
                raise UserError(
                    f"{table.origin}, row {left[0]}: it is a file of {table.site}, and this subject is at "
                    "another site. Move the row, or mend the site's name."
                )


def _refuse_unread_consent(export: Export) -> None:
    """A plain subjects.csv beside the mapped file is not read, so it must not be where consent is kept."""
    if not isinstance(export.source, Path) or not (export.keys(SUBJECTS).file or export.mapping.folder):
        return
    mapped = {match.path for match in export.matches(SUBJECTS)}
    roots = [root.path for root in export.roots(export.site)] + [export.source] * (export.common is None)
    for path in {path for root in roots for path in named(root, f"{SUBJECTS}.csv", SUFFIXES)} - mapped:
        if _has_consent(path):
            raise UserError(
                f"{path} has a 'withheld' column, but the subjects come from {export.describe(SUBJECTS)}. "
                "Move the column there."
            )


def _has_consent(path: Path) -> bool:
    """A file that cannot be read is an error, since it may have."""
    try:
        return read_table(path, Heading(("withheld",))).find_fixed("withheld") is not None
    except NoHeader:
        return False


def _without_labels(export: Export, sites: bool) -> Export:
    """For prediction, where the columns that only training needs may be absent."""
    unused = ("label", "split") if sites else ("label", "split", "site")
    columns = {name: rule for name, rule in export.mapping.subjects.columns.items() if name not in unused}
    return export.with_subject_columns(columns).fitting(SUBJECTS)


def _with_all_refusals(table: Table) -> Table:
    """What a subject withholds at any visit is withheld at the one that is kept."""
    at = table.find_fixed("withheld")
    if at is None:
        return table
    cells = pd.Series(table.text(at).astype(object)).groupby(table.ids).transform("|".join)
    return replace(
        table, columns=(*table.columns[:at], np.array(cells.tolist(), TEXT), *table.columns[at + 1 :])
    )
