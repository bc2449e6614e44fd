"""IMDR across sites."""

from dataclasses import replace

import numpy as np
import pytest

from fedquilt.client.data.cohort import TEST, TRAIN
from fedquilt.client.prediction import Predictor
from fedquilt.server.checkpoint import load_checkpoint, save_checkpoint
from fedquilt.server.coordinator import Coordinator
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.packing import unpack
from fedquilt.shared_models.payloads import AskGradient, AskUpdate, Update
from fedquilt.shared_models.saved_model import Model
from fedquilt.simulations.engine import federate, open_doors
from fedquilt.simulations.partition import load_sites
from support import as_bytes, states, tamper, tiny_study, tiny_tables, write_study

AUTO = {"model": {"name": "imdr", "direct": False}}
PAPER = {"model": {"name": "imdr", "preset": "paper", "width": 8, "tokens": 2}}


def test_proxies_come_only_from_the_sites_that_hold_the_modality_and_the_class(tmp_path, monkeypatch):
    """North has no scan. South has only labs and scan, and only the ill. East has labs alone."""
    tables = tiny_tables(90, sites=("north", "south", "east"))
    tables["subjects"].loc[tables["subjects"]["site"] == "south", "label"] = "ill"
    withhold = {"north": ["scan"], "south": ["noise"], "east": ["scan", "noise"]}
    study = write_study(tmp_path, AUTO | {"simulation.withhold": withhold, "training.batch_size": 90}, tables)
    first = {}

    def keep(site, request, arrays):
        if isinstance(request.question, AskUpdate):
            first.setdefault(site, unpack(Update, arrays))
        return arrays

    tamper(monkeypatch, keep)
    whole = states(study)
    for site, cohort in load_sites(study).cohorts.items():
        training = cohort.take(cohort.roster.splits == TRAIN)
        expected = {
            f"proxy/{name}/{label}": (training.present[:, index] & (training.roster.labels == label)).sum()
            for index, name in enumerate(study.modalities)
            for label in (0, 1)
            if name not in withhold[site]
        }
        sent = {name: weight for name, weight in first[site].weights.items() if name.startswith("proxy/")}
        assert sent == pytest.approx(expected)
    assert set(first["east"].changes) == {"shared", "tokenizer/labs", "proxy/labs/0", "proxy/labs/1"}
    assert all(change.any() for change in first["east"].changes.values())

    moved = whole[-1].findings.fit.weights - whole[0].findings.fit.weights
    proxies = Network(study).components.split(moved, ["proxy/scan/0", "proxy/scan/1"])
    assert [change.any() for change in proxies.values()] == [False, True]


@pytest.mark.parametrize("privacy", [{}, {"privacy": {"epsilon": 8}}], ids=["open", "private"])
def test_paper_trains_a_teacher_then_a_student_and_resumes_in_either(tmp_path, monkeypatch, privacy):
    study = write_study(tmp_path / "data", PAPER | privacy, tiny_tables(60))
    sites, teachers = load_sites(study), {}

    def keep(site, request, arrays):
        if isinstance(request.question, AskUpdate | AskGradient):
            teachers[request.round] = request.question.teacher
        return arrays

    def run(start=None):
        found, coordinator = [], Coordinator(study, 0, "run")
        doors = open_doors(sites, tmp_path / "ledgers", start is not None, seed=0)
        federate(coordinator, sites, start, found.append, doors)
        return found

    tamper(monkeypatch, keep)
    whole = run()
    teaching, learning = (
        [s for s in whole if s.history[-1].stage == name] for name in ("training", "student")
    )
    assert len(teaching) == len(learning) and len(teaching[-1].history) + 1 == len(learning[0].history)
    teacher = teaching[-1].findings.fit.weights
    assert all(teachers[len(state.history)] is None for state in teaching)
    assert all(np.array_equal(teachers[len(state.history)], teacher) for state in learning)
    assert not np.array_equal(whole[-1].findings.fit.weights, teacher)
    for state in teaching[0], teaching[-1], learning[0]:
        save_checkpoint(tmp_path / "checkpoint", state)
        end = run(load_checkpoint(tmp_path / "checkpoint", Coordinator(study, 0).stages))[-1]
        assert as_bytes(end.findings) == as_bytes(whole[-1].findings)


def test_a_student_is_validated_with_modalities_hidden_too(tmp_path):
    """It starts from its teacher's weights, so any difference in its first loss is in what it was shown."""

    def losses(**withhold):
        settings = PAPER | {"simulation.withhold": withhold, "training.patience": 0}
        history = states(write_study(tmp_path, settings, tiny_tables(60)))[-1].history
        first = [record.stage for record in history].index("student")
        return [record.validation_loss for record in history[first - 1 : first + 1]]

    teacher, student = losses()
    assert student != pytest.approx(teacher)
    teacher, student = losses(north=["scan", "noise"], south=["scan", "noise"])
    assert student == pytest.approx(teacher)


def test_eq_2_is_refused_in_a_private_study():
    with pytest.raises(UserError, match="couples patients"):
        tiny_study({"model": {"name": "imdr", "logit_loss": "relations"}, "privacy": {"epsilon": 3}})


@pytest.mark.parametrize("settings", [{"model.name": "imdr"}, PAPER], ids=["auto", "paper"])
def test_test_labels_change_no_prediction_and_evidence_sums_to_the_logits(tmp_path, settings):
    study = write_study(tmp_path, settings, tiny_tables(60))
    sites = load_sites(study)

    def shuffled(cohort):
        labels, test = cohort.roster.labels.copy(), cohort.roster.splits == TEST
        labels[test] = 1 - labels[test]
        assert test.any()
        return replace(cohort, roster=replace(cohort.roster, labels=labels))

    def predict(sites):
        model = Model(study, federate(Coordinator(study, 0), sites).findings.fit)
        return Predictor(model).predict(sites.cohorts["north"])

    prediction = predict(sites)
    other = predict(
        replace(sites, cohorts={site: shuffled(cohort) for site, cohort in sites.cohorts.items()})
    )
    assert np.array_equal(prediction.logits, other.logits)
    evidence = prediction.evidence
    assert set(evidence["status"]) == {"measured", ""} and prediction.contributions.any()
    sums = evidence.groupby(["subject_id", "class"], sort=False)["logit"].sum()
    assert np.allclose(sums.to_numpy().reshape(-1, 2), prediction.logits)
