"""Matching the ids of a table or a folder to the subjects."""

import numpy as np
import pandas as pd

from fedquilt.client.data.cohort import Roster
from fedquilt.client.data.sources import SUBJECTS
from fedquilt.client.data.tables import quoted
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.study import fold

AS_TEXT = "Ids are matched as text, so case and leading zeros count."
UNHELD = "the subjects that may use it."  # ends a note on a file that has nothing of them
_IDS_SHOWN = 5


def match_ids(
    origin: object, ids: np.ndarray, roster: Roster, site: str | None
) -> tuple[np.ndarray, list[str]]:
    """Each id's place in the roster, or -1, and a note on those that it lacks. `site` owns the file."""
    places = roster.places(ids)
    if site is not None and roster.sites is not None:
        _require_own(origin, places[places >= 0], roster.ids, roster.sites, site)
    unknown = (places < 0) & (ids != "")
    if not unknown.any():
        return places, []
    if unknown.all():
        raise UserError(
            f"{origin}: no id is among the subjects. It has {quoted(ids[0])}, and {SUBJECTS}.csv "
            f"has {quoted(roster.ids[0])}. {AS_TEXT} Write them the same way in both, "
            "or set 'id_pattern' or 'id_digits' in 'mapping'."
        )
    others = some_ids(pd.unique(ids[unknown]))
    return places, [f"{origin}: not among the subjects, so left out: {others}. {AS_TEXT}"]


def _require_own(origin: object, places: np.ndarray, ids: np.ndarray, sites: np.ndarray, site: str) -> None:
    """An id in one site's file that is a subject's at another is likely another person's."""
    if own := [name for name in pd.unique(sites) if fold(name) == fold(site)]:
        foreign = places[~pd.Index(sites[places]).isin([*own, ""])]
        if len(foreign):
            raise UserError(
                f"{origin} is a file of {site}, and has subjects of other sites: {some_ids(ids[foreign])}. "
                "Move them, or, if each site numbers its own subjects, set 'local_ids: true' in 'mapping'."
            )


def rows_of(subject: str, roster: Roster) -> np.ndarray:
    """Bool [subjects], true for the one that has this id."""
    if (rows := roster.ids == subject).any():
        return rows
    if len(own := roster.ids[roster.patients == subject]):
        raise UserError(f"--subject: {quoted(subject)} is a patient. Give one of their {some_ids(own)}.")
    raise UserError(
        f"--subject: no subject has the id {quoted(subject)}. The data has {some_ids(roster.ids)}. {AS_TEXT}"
    )


def some_ids(ids: np.ndarray) -> str:
    shown = ", ".join(map(quoted, ids[:_IDS_SHOWN])) + (", ..." if len(ids) > _IDS_SHOWN else "")
    return f"{len(ids):,} {'id' if len(ids) == 1 else 'ids'} ({shown})"
