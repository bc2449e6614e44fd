import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import fedquilt
from fedquilt import UserError
from fedquilt.server.checkpoint import load_checkpoint, save_checkpoint
from fedquilt.server.coordinator import Coordinator
from fedquilt.shared_models.payloads import AskUpdate
from support import as_bytes, states, tamper, tiny_tables, write_study

RESULTS = "model/weights.safetensors", "model/model.json", "metrics.json", "history.csv", "subjects.csv"


def results(folder):
    return [(folder / name).read_bytes() for name in RESULTS]


def spoil_updates(monkeypatch, sites, factor):
    def spoil(site, request, arrays):
        spoilt = site in sites and isinstance(request.question, AskUpdate) and request.question.steps
        return arrays | {"changes/shared": arrays["changes/shared"] + factor} if spoilt else arrays

    tamper(monkeypatch, spoil)


def test_metrics_match_the_saved_probabilities(tiny_run):
    saved = json.loads((tiny_run.folder / "metrics.json").read_text())
    tested = tiny_run.subjects.query("split == 'test'")
    for figures, rows in (
        (saved["test"], tested),
        *((saved["sites"][s], r) for s, r in tested.groupby("site")),
    ):
        assert figures["subjects"] == len(rows)
        assert figures["auc"] == pytest.approx(roc_auc_score(rows["label"] == "ill", rows["p_ill"]), abs=1e-3)


def test_the_seed_decides_the_model(tiny_run, tmp_path):
    same, other = (fedquilt.simulate(tiny_run.model.study, tmp_path / str(s), seed=s) for s in (0, 1))
    assert results(same.folder) == results(tiny_run.folder)
    assert results(other.folder)[0] != results(tiny_run.folder)[0]


@pytest.mark.parametrize("settings", [{}, {"federation.optimiser": "adam", "training.optimiser": "adam"}])
def test_a_checkpoint_of_any_round_leads_to_the_same_end(tmp_path, settings):
    study = write_study(tmp_path, settings | {"model.direct": not settings}, tiny_tables(60))
    whole, stages, path = states(study), Coordinator(study, 0).stages, tmp_path / "checkpoint"
    for state in whole[:-1]:
        save_checkpoint(path, state)
        end = states(study, start=load_checkpoint(path, stages))[-1]
        assert as_bytes(end.findings) == as_bytes(whole[-1].findings), state.history[-1]
        assert end.history == whole[-1].history


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_killed_run_resumes_to_the_same_bytes(tmp_path):
    study = write_study(tmp_path / "data", {"training.rounds": 12})
    out = tmp_path / "killed"
    command = [sys.executable, "-m", "fedquilt", "simulate", study.data / "study.yaml", "--out", out]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (out / "checkpoint.safetensors").exists():
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert not (out / "metrics.json").exists()
    fedquilt.simulate(out=out, resume=True)
    assert results(out) == results(fedquilt.simulate(study, tmp_path / "whole").folder)


def test_no_run_or_other_folder_is_overwritten(tiny_run):
    study, before = tiny_run.model.study, results(tiny_run.folder)
    with pytest.raises(UserError, match="already holds a run"):
        fedquilt.simulate(study, tiny_run.folder)
    with pytest.raises(UserError, match="is not a run"):
        fedquilt.simulate(study, study.data, resume=True)
    assert results(tiny_run.folder) == before


def test_resuming_refuses_a_changed_study_seed_or_data(tiny_run, tmp_path):
    other = write_study(tmp_path, {"training.rounds": 3}, tiny_tables(seed=1))
    with pytest.raises(UserError, match=r"training\.rounds, the seed, the data"):
        fedquilt.simulate(other, tiny_run.folder, seed=5, resume=True)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_site_whose_update_is_not_finite_is_left_out_and_named(tiny_run, tmp_path, monkeypatch, value):
    spoil_updates(monkeypatch, ["south"], value)
    with pytest.warns(UserWarning, match="south is left out, since its update was not finite"):
        run = fedquilt.simulate(tiny_run.model.study, tmp_path)
    assert np.isfinite(run.model.fit.weights).all()
    assert [site["rounds_left_out"] for site in run.metrics["sites"].values()] == [0, 2]
    assert list(run.history["left_out"]).count("south") == 2


def test_a_round_with_no_finite_update_says_what_to_change(tiny_run, monkeypatch):
    spoil_updates(monkeypatch, ["north", "south"], np.nan)
    with pytest.raises(UserError, match=r"Lower training\.learning_rate"):
        states(tiny_run.model.study)


def test_a_site_that_only_tests_has_no_part_in_the_model(tmp_path):
    tables = tiny_tables()
    with_it = states(write_study(tmp_path, {"sites.south.role": "test"}, tables))[-1].findings
    tables["subjects"] = tables["subjects"].query("site == 'north'")
    assert as_bytes(with_it.fit) == as_bytes(states(write_study(tmp_path, None, tables))[-1].findings.fit)
    assert with_it.scores["south"].confusion.sum() == 60


def test_a_run_reports_what_it_could_not_learn(tmp_path):
    withhold = {"north": ["labs", "noise"], "south": ["scan", "noise"]}
    run = fedquilt.simulate(
        write_study(tmp_path / "data", {"simulation.withhold": withhold}), tmp_path / "run"
    )
    assert run.metrics["untrained_modalities"] == ["noise"]
    assert run.metrics["never_together"] == [["labs", "scan"]]
