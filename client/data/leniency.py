"""Reading on without the patients whose own rows are bad, where an error would tell of one patient."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import pandas as pd

from fedquilt.client.data.faults import DataError
from fedquilt.client.data.matching import some_ids
from fedquilt.client.data.roster import patients_of
from fedquilt.client.data.sources import SUBJECTS, Export
from fedquilt.shared_models.errors import UserError

Read = TypeVar("Read")


def without_bad_patients(
    exports: Sequence[Export], read: Callable[[frozenset[str]], Read]
) -> tuple[Read, tuple[str, ...]]:
    """What `read` gives once it is told all the ids to leave out, and notes on why they were.

    A patient goes with all of their rows, since a bad one may be where their consent is recorded.
    A fault that is no subject's own is raised.
    """
    without: frozenset[str] = frozenset()
    faults: tuple[str, ...] = ()
    while True:
        try:
            result = read(without)
        except UserError as error:
            found = error if isinstance(error, DataError) else DataError(str(error))
            faults += found.faults
            if found.subjects <= without:
                raise DataError(faults) from error
            without = _with_their_patients(exports, without | found.subjects)
        else:
            summary = f"Left out, as patients with a bad row: {some_ids(np.array(sorted(without), object))}."
            return result, (summary, *dict.fromkeys(faults)) if without else ()


def _with_their_patients(exports: Sequence[Export], subjects: frozenset[str]) -> frozenset[str]:
    """An id that has two rows may name two patients, so this goes on until it finds no more."""
    tables = [table for export in exports for table in export.tables(SUBJECTS)]
    ids = pd.Index([each for table in tables for each in table.ids], dtype=object)
    patients = pd.Index([each for table in tables for each in patients_of(table)], dtype=object)
    while more := set(ids[patients.isin(patients[ids.isin(subjects)])]) - subjects:
        subjects |= more
    return subjects
