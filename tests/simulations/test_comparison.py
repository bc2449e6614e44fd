import joblib
import pandas as pd
import pytest

import fedquilt
from fedquilt import UserError
from support import write_study


@pytest.fixture
def study(tmp_path):
    with joblib.parallel_config(backend="sequential"):
        yield write_study(tmp_path / "data")


def test_every_default_method_is_scored_on_the_same_subjects(study, tmp_path, tiny_run):
    comparison = fedquilt.compare(study, tmp_path / "out", folds=1)
    table = pd.read_csv(tmp_path / "out" / "comparison.csv", index_col="method")
    assert list(table.index) == ["federated", "fedavg", "linear", "local", "pooled", "logistic", "boosting"]
    assert (table["auc"] > 0.7).all()
    assert table["auc"]["federated"] == pytest.approx(tiny_run.metrics["test"]["auc"])
    assert set(comparison.runs["subjects"]) == {tiny_run.metrics["test"]["subjects"]}


def test_folds_test_each_subject_once_for_each_varied_value(study, tmp_path):
    vary = {"simulation.drop_at_test.labs": [0, 1]}
    comparison = fedquilt.compare(study, tmp_path / "out", methods=["linear"], folds=2, vary=vary)
    assert list(comparison.runs.groupby(list(vary))["subjects"].sum()) == [120, 120]
    with_labs, without = comparison.table["auc"]
    assert with_labs > without


def test_it_resumes_and_does_not_replace_another_experiment(study, tmp_path):
    out = tmp_path / "out"
    first = fedquilt.compare(study, out, methods=["linear"], folds=2)
    kept, lost = (out / "trials").iterdir()
    lost.unlink()
    written = kept.stat().st_mtime_ns
    pd.testing.assert_frame_equal(
        fedquilt.compare(study, out, methods=["linear"], folds=2).table, first.table
    )
    with pytest.raises(UserError, match="another experiment"):
        fedquilt.compare(study, out, methods=["linear", "mlp"], folds=2)
    assert len(fedquilt.compare(study, out, methods=["linear", "mlp"], folds=2, resume=True).table) == 2
    assert kept.stat().st_mtime_ns == written
