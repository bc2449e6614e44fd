import numpy as np

from fedquilt.client.data.cohort import VALIDATION
from fedquilt.simulations.partition import load_sites
from support import tiny_tables, write_study


def test_under_privacy_one_patients_mark_moves_no_other_patient(tmp_path):
    tables, found = tiny_tables(240), []
    for mark in "train", "validation":
        tables["subjects"]["split"] = np.where(np.arange(240) == 0, mark, "")
        study = write_study(tmp_path, {"privacy.epsilon": 3}, tables)
        found.append(load_sites(study).cohorts["north"].roster.splits[1:])
    assert VALIDATION in found[0]
    assert np.array_equal(*found)
