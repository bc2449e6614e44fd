import itertools
import threading

import numpy as np
import pandas as pd
import pytest
import torch

import fedquilt
from faithfulness import faithfulness, removals
from fedquilt.client.data.reader import read_for_prediction
from fedquilt.shared_models.metrics import softmax
from fedquilt.simulations.synthetic import write_demo
from support import MODALITIES, NETWORKS, tiny_tables, write_study

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SUBSETS = [names for count in (1, 2, 3) for names in itertools.combinations(MODALITIES, count)]


def assert_evidence_adds_up(prediction):
    sums = prediction.evidence.pivot_table("logit", "subject_id", "class", aggfunc="sum")
    sums = sums.loc[prediction.ids, list(prediction.model.study.classes)].to_numpy()
    assert sums == pytest.approx(prediction.logits, abs=1e-4)
    assert softmax(sums) == pytest.approx(prediction.table.filter(regex="^p_").to_numpy(), abs=1e-4)


@pytest.mark.parametrize("names", SUBSETS, ids="+".join)
def test_any_subset_predicts_with_evidence_that_adds_up(tiny_run, names):
    tables = tiny_tables(seed=1)
    prediction = fedquilt.predict(tiny_run.model, {name: tables[name] for name in names})
    assert_evidence_adds_up(prediction)
    status = prediction.evidence.query("subject_id == 's001'").set_index("source")["status"].to_dict()
    expected = {name: "measured" if name in names else "reconstructed" for name in MODALITIES}
    assert status == expected | {"shared": "", "baseline": ""}


@pytest.mark.parametrize("name", NETWORKS)
def test_every_network_runs_and_its_saved_model_repeats_the_test_probabilities(tmp_path, name):
    classes = ["well", "mild", "ill"]
    settings = NETWORKS[name] | {"classes": classes, "training.rounds": 1, "training.device": "cpu"}
    study = write_study(tmp_path / "data", settings, tiny_tables(60, classes=classes))
    run = fedquilt.simulate(study, tmp_path / "run")
    prediction = fedquilt.predict(run.folder / "model", study.data)
    assert_evidence_adds_up(prediction)
    expected = run.subjects.set_index("subject_id").filter(regex="^p_").dropna()
    found = prediction.table.set_index("subject_id").loc[expected.index, expected.columns]
    assert found.to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-5)


def test_a_withheld_modality_is_unread_and_its_evidence_joins_shared(tiny_run):
    tables = tiny_tables(seed=1)
    lacking = fedquilt.predict(tiny_run.model, {name: tables[name] for name in ("subjects", "scan", "noise")})
    tables["subjects"]["withheld"] = "labs"
    withheld = fedquilt.predict(tiny_run.model, tables | {"labs": tables["labs"].assign(sugar="never read")})
    assert_evidence_adds_up(withheld)
    assert "labs" not in set(withheld.evidence["source"])
    before, after = (
        each.evidence.query("source not in ('labs', 'shared')").reset_index(drop=True)
        for each in (lacking, withheld)
    )
    pd.testing.assert_frame_equal(before, after)


def test_a_subject_with_no_modality_gets_the_class_shares_and_a_warning(tiny_run):
    tables = tiny_tables()
    with pytest.warns(UserWarning, match="No modality to use.*s000"):
        table = fedquilt.predict(tiny_run.model, {name: tables[name] for name in ("subjects", "scan")}).table
    share = (tiny_run.subjects.query("split == 'train'")["label"] == "ill").mean()
    assert table["p_ill"][0] == pytest.approx(share, abs=0.01)


def test_the_planted_signal_ranks_first_and_noise_last_and_evidence_is_faithful(tmp_path):
    study = write_demo(tmp_path / "data")
    run = fedquilt.simulate(study, tmp_path / "run", settings={"training.rounds": 10})
    evidence = fedquilt.predict(run.model, study.parent).evidence.query("status == 'measured'")
    ranked = np.abs(evidence["logit"]).groupby(evidence["source"]).mean().sort_values(ascending=False)
    assert (ranked.index[0], ranked.index[-1]) == ("biomarkers", "wearable")
    assert run.metrics["test"]["auc"] > 0.8
    found = faithfulness(removals(run.model, read_for_prediction(study.parent, run.model.study)))
    assert len(found) == 5 and found["spearman"].drop("wearable").min() >= 0.7


def test_batches_threads_and_sparse_routing_change_no_file(tiny_run, tmp_path, monkeypatch):
    tables = tiny_tables(seed=1)
    tables["labs"] = tables["labs"][::2]
    whole = fedquilt.predict(tiny_run.model, tables)
    monkeypatch.setattr("fedquilt.client.prediction.SUBJECTS_AT_ONCE", 17)
    monkeypatch.setattr("fedquilt.shared_models.networks.routing.SPARSE_FROM_SUBJECTS", 0)
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        fedquilt.predict(tiny_run.model, tables, tmp_path / "table.csv", evidence=tmp_path / "evidence.csv")
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(threads)
    for name in "table", "evidence":
        written = pd.read_csv(tmp_path / f"{name}.csv", keep_default_na=False)
        pd.testing.assert_frame_equal(written, getattr(whole, name), check_dtype=False, atol=1e-5)


def test_a_users_module_is_called_by_one_thread(tmp_path, monkeypatch):
    """A call that ends would take the trained weights back from another that is still running."""
    callers = set()

    class Watched(torch.nn.Module):
        def __init__(self, inputs, classes):
            super().__init__()
            self.layer = torch.nn.Linear(inputs["labs"], classes)

        def forward(self, values, present):
            callers.add(threading.get_ident())
            return self.layer(values["labs"])

    model = fedquilt.simulate(write_study(tmp_path / "data"), tmp_path / "run", network=Watched).model
    monkeypatch.setattr("fedquilt.client.prediction.SUBJECTS_AT_ONCE", 2)
    callers.clear()
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        fedquilt.predict(model, tiny_tables())
    finally:
        torch.set_num_threads(threads)
    assert len(callers) == 1
