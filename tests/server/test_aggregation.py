"""A round's arithmetic, with two tiny sites and numbers that can be checked by hand."""

from dataclasses import replace

import numpy as np
import pytest

from fedquilt.server.coordinator import Coordinator
from fedquilt.server.fleet import Replies
from fedquilt.server.optimiser import ADAM_FLOOR, Optimiser, running_average
from fedquilt.server.stages.training import TrainingStage, mean_changes
from fedquilt.shared_models.payloads import Update
from fedquilt.shared_models.study import Federation
from support import tiny_study


def training_stage(settings):
    coordinator = Coordinator(tiny_study(settings), seed=0)
    stage = next(stage for stage in coordinator.stages if isinstance(stage, TrainingStage))
    findings = coordinator.first_state().findings
    return stage, findings, stage.begin(findings)


def replies(stage, names, validation_loss=1.0):
    """One subject's change of 1 in each of the named components."""
    ones = stage.network.components.split(np.ones(stage.network.components.size), names)
    total = Update(ones, ones, dict.fromkeys(names, 1.0), 1, 0.5, 1, validation_loss)
    return Replies(total, {}, {})


@pytest.mark.parametrize(("aggregation", "scan"), [("component", 2.0), ("fedavg", 0.5)])
def test_fedavg_dilutes_a_component_that_one_site_holds(aggregation, scan):
    # A site of 10 subjects moves `shared` by 1 and `scan` by 2. One of 30 moves `shared` by 5.
    changes = {"shared": np.array([10 * 1 + 30 * 5.0]), "scan": np.array([10 * 2.0]), "idle": np.zeros(1)}
    total = Update(changes, {}, {"shared": 40.0, "scan": 10.0, "idle": 0.0}, 40, 0.0, 0, 0.0)
    assert mean_changes(total, aggregation) == {"shared": [4.0], "scan": [scan]}


def test_momentum_adds_a_share_of_the_last_step():
    settings, optimiser = Federation(learning_rate=2, momentum=0.5), Optimiser(np.zeros(1))
    for change in 1.0, 3.0:
        optimiser = optimiser.step(np.array([change]), np.array([True]), settings)
    assert optimiser.weights == [2 * 1 + 2 * (0.5 * 1 + 3)]


def test_adam_divides_by_the_root_mean_square():
    settings, optimiser = Federation(optimiser="adam", learning_rate=1, momentum=0.9), Optimiser(np.zeros(1))
    for change in 2.0, 4.0:
        optimiser = optimiser.step(np.array([change]), np.array([True]), settings)
    first = 0.1 * 2 / (2 + ADAM_FLOOR)
    second = (0.9 * 0.1 * 2 + 0.1 * 4) / (np.sqrt(0.99 * 4 + 0.01 * 16) + ADAM_FLOOR)
    assert optimiser.weights == pytest.approx([first + second])


def test_the_average_starts_at_the_first_weights_and_then_remembers():
    assert running_average(np.array(9.0), np.array(1.0), 0.9, done=0) == 1
    assert running_average(np.array(11.0), np.array(1.0), 0.9, done=100) == pytest.approx(10)


@pytest.mark.parametrize("optimiser", ["sgd", "adam"])
def test_an_untrained_component_keeps_its_value_and_optimiser_state(optimiser):
    stage, findings, work = training_stage({"federation.optimiser": optimiser})
    first = stage.advance(findings, work, replies(stage, ["shared", "expert/0"])).work
    second = stage.advance(findings, first, replies(stage, ["shared"])).work
    idle, busy = (stage.network.components.mask([name]) for name in ("expert/0", "shared"))
    states = ([w.squares, *(v for v in vars(w.optimiser).values() if v is not None)] for w in (first, second))
    for before, after in zip(*states, strict=True):
        assert before[idle].all()
        assert np.array_equal(before[idle], after[idle])
    assert (second.optimiser.weights[busy] > first.optimiser.weights[busy]).all()


@pytest.mark.parametrize(("losses", "kept"), [([9, 5, 3, 4, 4], 2), ([9, 5, 6, 4, 6, 6], 3)])
def test_training_stops_after_its_patience_and_keeps_the_best_round(losses, kept):
    stage, findings, work = training_stage({"training.rounds": 20, "training.patience": 2})
    seen = []
    for loss in losses:
        seen.append(work.averaged)
        outcome = stage.advance(findings, work, replies(stage, ["shared"], loss))
        work = outcome.work
    assert work is None
    assert np.array_equal(outcome.findings.fit.weights, seen[kept])


def test_the_round_after_the_last_only_validates():
    stage, findings, work = training_stage({})
    assert [stage.ask(findings, replace(work, done=done)).steps for done in (0, 1, 2)] == [2, 2, 0]
