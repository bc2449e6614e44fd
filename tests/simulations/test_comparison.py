import joblib
import numpy as np
import pandas as pd
import pytest

import fedquilt
from fedquilt import UserError
from fedquilt.simulations.experiments import procedures
from fedquilt.simulations.experiments.methods import GROUPS
from support import tiny_tables, write_study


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


@pytest.fixture
def trainings(monkeypatch):
    """The study and the sites of each training."""
    found, federate = [], procedures.federate

    def counted(coordinator, consortium):
        found.append((coordinator.study, list(consortium.cohorts)))
        return federate(coordinator, consortium)

    monkeypatch.setattr(procedures, "federate", counted)
    return found


def test_differences_and_gains_are_those_of_the_tables(study, tmp_path):
    options = {"methods": ["linear", "local", "logistic"], "folds": 2, "seeds": 2}
    found = fedquilt.compare(study, tmp_path / "out", **options)
    table, sites = found.table.set_index("method"), found.sites.set_index(["method", "site"])
    assert len(found.differences) == 2 * 5
    for row in found.differences.itertuples():
        assert row.difference == pytest.approx(
            table[row.metric][row.method] - table[row.metric]["linear"], abs=1e-4
        )
        assert row.low <= row.difference <= row.high
    assert set(found.gains["site"]) == {"north", "south"}
    for row in found.gains.itertuples():
        assert row.gain == pytest.approx(
            sites[row.metric]["linear", row.site] - sites[row.metric]["local", row.site], abs=1e-4
        )
    assert table.eval("auc_low < auc < auc_high").all()
    assert "| logistic |" in (tmp_path / "out/tables/differences.md").read_text(encoding="utf-8")

    turned = fedquilt.compare(study, tmp_path / "out", reference="local", **options).differences
    assert turned["low"][0] == pytest.approx(-found.differences["high"][0])


def test_a_model_is_trained_once_for_all_its_names_and_views(study, tmp_path, trainings):
    vary = {"simulation.drop_at_test.labs": [0, 1]}
    found = fedquilt.compare(
        study, tmp_path / "out", methods="cerd,network,federated,finetuned", folds=1, vary=vary
    )
    assert [own.model.direct for own, _ in trainings] == [False, True]
    lost = found.variants.query("metric == 'brier' and method == 'federated'").iloc[0]
    assert lost["reference"] == "simulation.drop_at_test.labs=0"
    assert lost["difference"] > 0


def test_the_papers_tables_train_distinct_networks_without_the_direct_path(study, tmp_path, trainings):
    groups = ["cerd-table1", "cerd-table2", "imdr-table2"]
    found = fedquilt.compare(study, tmp_path / "out", methods=groups, folds=1, settings={"model.experts": 0})
    assert set(found.table["method"]) == {name for group in groups for name in GROUPS[group]}
    assert len({own.model for own, _ in trainings}) == len(trainings) == 11
    assert not any(own.model.direct for own, _ in trainings)
    assert found.reference == "cerd"
    assert (found.table.set_index("method")["auc"][["svm", "perceptron"]] > 0.7).all()


def test_a_held_out_site_never_trains_and_one_that_only_tests_has_no_gain(study, tmp_path, trainings):
    settings = {"model.name": "linear", "sites.west.role": "test"}
    own = write_study(tmp_path / "three", settings, tiny_tables(180, ("north", "south", "west")))
    found = fedquilt.compare(own, tmp_path / "out", methods=["heldout", "local"], folds=1)
    assert [sites for _, sites in trainings[:3]] == [["south"], ["north"], ["north", "south"]]
    assert set(found.gains["site"]) == {"north", "south"}
    paired = found.differences.set_index("metric").loc["accuracy"]
    both = found.sites.query("method == 'heldout' and site != 'west'")
    assert paired["reference_value"] == pytest.approx(np.average(both["accuracy"], weights=both["subjects"]))


def test_fine_tuning_helps_a_site_that_differs(study, tmp_path):
    tables = tiny_tables(2000, ("north", "north", "north", "south"))
    south = tables["subjects"]["site"] == "south"
    tables["labs"].loc[south, "sugar"] += 3
    own = write_study(tmp_path / "shifted", {"model.name": "linear", "training.rounds": 8}, tables)
    found = fedquilt.compare(own, tmp_path / "out", methods=["federated", "finetuned"], folds=2)
    shared, tuned = found.sites.query("site == 'south'")["brier"]
    assert tuned < 0.9 * shared


def test_fedprox_takes_enough_steps_to_differ_from_fedavg(study, tmp_path, trainings):
    fedquilt.compare(
        study, tmp_path / "out", methods=["fedprox"], folds=1, settings={"training.local_steps": 1}
    )
    [(own, _)] = trainings
    assert own.training.local_steps > 1 and own.federation.proximal > 0


def test_every_method_decides_by_its_fitted_threshold(study, tmp_path):
    own = write_study(tmp_path / "larger", {"model.name": "linear"}, tiny_tables(600))
    methods, vary = ["federated", "local", "logistic"], {"calibration.sensitivity": [0.4, 0.95]}
    table = fedquilt.compare(own, tmp_path / "out", methods=methods, folds=1, vary=vary).table
    assert (table["sensitivity"][:3] < 0.7).all() and (table["sensitivity"][3:] > 0.85).all()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"methods": ["cerd-table"]}, "Did you mean 'cerd-table"),
        ({"methods": ["linear"], "reference": "local"}, "not among the methods"),
        ({"methods": ["fedprox"], "settings": {"privacy.epsilon": 3}}, "needs local steps"),
        ({"methods": ["heldout"], "settings": {"sites.north.role": "test"}}, "two sites that train"),
        ({"vary": {"model.experts": [4, 4]}}, "Give each once"),
    ],
)
def test_a_mistaken_design_is_refused_before_any_run(study, tmp_path, options, words):
    with pytest.raises(UserError, match=words):
        fedquilt.compare(study, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
