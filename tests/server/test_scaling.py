import numpy as np
import pytest

from fedquilt.client.data.cohort import TEST, TRAIN
from fedquilt.server.stages.scaling import SPREAD_PER_IQR
from fedquilt.simulations.experiments.procedures import pool
from fedquilt.simulations.partition import load_sites
from support import as_bytes, states, tiny_tables, write_study

QUICK = {"model.name": "mlp", "training.rounds": 1}


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-9, 0), (-1e6, 1e9)])
def test_scaling_from_sums_matches_numpy_on_the_training_subjects(tmp_path, scale, shift):
    tables = tiny_tables(subjects=600)
    tables["labs"][["sugar", "salt"]] = tables["labs"][["sugar", "salt"]] * scale + shift
    study = write_study(tmp_path, QUICK, tables)
    scaling = states(study)[-1].findings.fit.scalings["labs"]
    pooled = pool(study, load_sites(study))
    table = pooled.values["labs"][pooled.roster.splits == TRAIN]
    first, median, third = np.quantile(table, [0.25, 0.5, 0.75], axis=0)
    assert (abs(scaling.centre - median) < 0.03 * (third - first)).all()
    assert scaling.spread / (SPREAD_PER_IQR * (third - first)) == pytest.approx(1, abs=0.04)
    inputs = scaling.apply(study.modalities["labs"], table, np.ones(len(table), bool))[:, :2]
    assert inputs.mean(0) == pytest.approx(0, abs=1e-5)
    assert inputs.std(0) == pytest.approx(1, abs=1e-4)


def test_a_column_that_was_constant_in_training_cannot_sway_a_prediction(tmp_path):
    tables = tiny_tables()
    tables["noise"]["hum"] = 3.0
    study = write_study(tmp_path, QUICK, tables)
    scaling = states(study)[-1].findings.fit.scalings["noise"]
    assert not scaling.apply(study.modalities["noise"], np.array([[1e6], [np.nan]]), np.ones(2, bool)).any()


def test_changing_the_test_subjects_changes_no_byte_of_the_model(tmp_path):
    tables = tiny_tables()
    study = write_study(tmp_path, tables=tables)
    before = states(study)[-1].findings
    roster = pool(study, load_sites(study)).roster
    tested = tables["subjects"]["subject_id"].isin(roster.ids[roster.splits == TEST])
    tables["labs"].loc[tested, "sugar"] *= -100
    tables["subjects"].loc[tested, "label"] = "ill"
    after = states(write_study(tmp_path, tables=tables))[-1].findings
    assert as_bytes(after.fit) == as_bytes(before.fit)
    assert as_bytes(after.scores) != as_bytes(before.scores)
