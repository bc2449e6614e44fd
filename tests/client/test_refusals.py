"""A withheld modality is neutral, on a synthetic cohort where `scan` is ordered mostly for the ill."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fedquilt
from fedquilt.client.answers.refusals import matching_offset
from fedquilt.shared_models.metrics import metrics, softmax, tally
from fedquilt.shared_models.saved_model import Model
from support import states, tamper, tiny_tables, write_study

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def ordered(subjects=400):
    """`labs` says nothing, so that the model leans on whether there is a scan."""
    tables, rng = tiny_tables(subjects), np.random.default_rng(0)
    ill = (tables["subjects"]["label"] == "ill")[tables["scan"].index]
    tables["scan"] = tables["scan"][ill | (rng.random(len(ill)) < 0.15)]
    tables["labs"]["sugar"] = rng.standard_normal(subjects)
    return tables


def refusing(tables, names="scan"):
    return tables | {"subjects": tables["subjects"].assign(withheld=names)}


def risk(model, tables):
    return fedquilt.predict(model, tables).table["p_ill"]


def trained(study):
    return Model(study, states(study)[-1].findings.fit)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A tenth of the patients refuse the scan, and the policy of the south withholds `noise`."""
    folder, tables = tmp_path_factory.mktemp("refusals"), ordered()
    tables = refusing(tables, np.where(np.arange(400) % 20 < 2, "scan", ""))
    study = write_study(folder / "data", {"simulation.withhold": {"south": ["noise"]}}, tables)
    return fedquilt.simulate(study, folder / "run")


def test_withholding_keeps_the_mean_risk_that_absence_lowers(run):
    tables, model = ordered(), Model.load(run.folder)
    usual, absent = risk(model, tables), risk(model, {name: tables[name] for name in ("labs", "noise")})
    assert absent.mean() < usual.mean() - 0.15
    assert risk(model, refusing(tables)).mean() == pytest.approx(usual.mean(), abs=0.03)


def test_whether_a_withheld_modality_was_measured_changes_no_prediction(run):
    tables = refusing(ordered())
    first, second = (fedquilt.predict(run.model, tables | {"scan": tables["scan"][n:]}) for n in (0, 99))
    pd.testing.assert_frame_equal(first.evidence, second.evidence, check_exact=True)
    sums = first.evidence.groupby(["subject_id", "class"], sort=False)["logit"].sum()
    assert sums.to_numpy() == pytest.approx(first.logits.ravel())


def test_sites_score_a_refusal_as_predict_does_and_their_own_policy_as_absence(run):
    tested = run.subjects.dropna().set_index("subject_id")
    tables = {path.stem: pd.read_csv(path) for path in run.model.study.data.glob("*.csv")}
    tables["noise"] = tables["noise"][tables["subjects"]["site"] == "north"]
    assert set(tables["subjects"].dropna()["subject_id"]) & set(tested.index)
    table = fedquilt.predict(run.model, tables).table.set_index("subject_id").loc[tested.index]
    assert tested["p_ill"].to_numpy() == pytest.approx(table["p_ill"].to_numpy(), abs=1e-5)
    exact = metrics(tally(table[["p_well", "p_ill"]].to_numpy(), (tested["label"] == "ill").to_numpy() * 1))
    assert run.metrics["test"]["auc"] == pytest.approx(exact["auc"])


def test_a_private_model_reads_no_absence_into_a_refusal(tmp_path):
    tables = ordered()
    settings = {"privacy.epsilon": 8, "training.rounds": 20, "model.name": "linear"}
    model = fedquilt.simulate(
        write_study(tmp_path / "data", settings, tables), tmp_path / "run", seed=0
    ).model
    absent = risk(model, {name: tables[name] for name in ("labs", "noise")}).mean()
    assert absent + 0.1 < risk(model, refusing(tables)).mean()


def test_a_model_without_offsets_says_that_it_takes_a_refusal_as_absence(run):
    tables, older = ordered(), replace(run.model, fit=replace(run.model.fit, offsets=None))
    with pytest.warns(UserWarning, match="older model takes that as not measured"):
        withheld = risk(older, refusing(tables))
    pd.testing.assert_series_equal(withheld, risk(older, {name: tables[name] for name in ("labs", "noise")}))


def test_a_modality_that_too_few_patients_have_gets_no_offset_from_them(tmp_path):
    tables = tiny_tables()
    tables["subjects"]["split"] = np.where(np.arange(120) < 100, "train", "test")
    tables["scan"] = tables["scan"][:30]
    tables["labs"], tables["noise"] = tables["labs"][32:], tables["noise"][32:]
    settings = {"model.name": "linear", "simulation.smallest_group": 5}
    fit = trained(write_study(tmp_path, settings, tables)).fit
    assert "scan" in fit.scalings and fit.offsets[0].all() and not fit.offsets[1].any()


@pytest.mark.parametrize("classes", [2, 8])
def test_the_offset_restores_the_mean_probabilities(classes):
    logits, wanted = np.random.default_rng(0).normal(0, 1.5, (2, 200, classes))
    wanted += np.linspace(-3, 3, classes)
    found = softmax(logits + matching_offset(logits, wanted)).mean(0)
    assert found == pytest.approx(softmax(wanted).mean(0), abs=1e-4)


def test_a_threshold_is_fitted_on_risks_that_hold_the_offsets(tmp_path, monkeypatch):
    asked = {}

    def listen(site, request, arrays):
        asked[type(request.question).__name__] = request.question
        return arrays

    tamper(monkeypatch, listen)
    states(write_study(tmp_path, {"model.name": "linear", "calibration.sensitivity": 0.9}, ordered()))
    assert asked["AskRisks"].fit.offsets.any()
