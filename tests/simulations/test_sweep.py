import math

import joblib
import pandas as pd
import pytest

import fedquilt
from fedquilt.shared_models.errors import UserError
from fedquilt.simulations.experiments import running
from support import tiny_tables, write_study


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)
    tables = tiny_tables(200)
    tables["subjects"].loc[tables["subjects"]["site"] == "south", "label"] = "ill"
    return write_study(tmp_path / "data", {"model.name": "linear", "training": {"rounds": 2}}, tables)


def test_a_sweep_writes_tidy_tables_and_a_plot_and_resumes(study, tmp_path, monkeypatch):
    out = tmp_path / "sweep"
    options = {"epsilon": [math.inf, 3], "seeds": 2, "vary": {"privacy.sample_rate": [0.5, 1]}}
    first = fedquilt.sweep(study, out, **options)
    runs, summary = pd.read_csv(out / "sweep.csv"), pd.read_csv(out / "summary.csv")
    keys = ["privacy.sample_rate", "epsilon", "site"]
    assert len(runs) == len(runs.drop_duplicates([*keys, "seed"])) == 2 * 2 * 3 * 2
    assert set(runs["epsilon"]) == {3, math.inf}
    means = runs.groupby(keys, sort=False)["auc"].mean()
    assert summary["auc"].tolist() == pytest.approx(means.tolist(), nan_ok=True, abs=1e-5)
    assert summary["auc"].isna().tolist() == (summary["site"] == "south").tolist()
    assert summary.dropna().eval("low <= auc <= high").all()
    assert (out / "sweep.png").read_bytes().startswith(b"\x89PNG")
    drawn = (out / "sweep.svg").read_text(encoding="utf-8")
    assert all(text in drawn for text in ("north", "no AUC", "privacy.sample_rate = 0.5"))

    monkeypatch.setattr(running, "_run", None)
    monkeypatch.setattr(type(first), "save", lambda *arguments: None)
    pd.testing.assert_frame_equal(fedquilt.sweep(study, out, **options).runs, first.runs)
    with pytest.raises(UserError, match="another experiment"):
        fedquilt.sweep(study, out, epsilon=[3])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"epsilon": [0]}, "above zero"),
        ({"epsilon": [3, 0.001]}, "Raise epsilon"),
        ({"vary": {"privacy.epsilon": [1, 2]}}, "Give the budgets as --epsilon"),
    ],
)
def test_a_mistaken_budget_is_refused_before_any_run(study, tmp_path, options, words):
    with pytest.raises(UserError, match=words):
        fedquilt.sweep(study, tmp_path / "sweep", **options)
    assert not (tmp_path / "sweep").exists()
