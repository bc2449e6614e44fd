"""Calibration, against Opacus's own accountant and an independent one."""

import pytest
from opacus.accountants import PRVAccountant

from fedquilt.shared_models import payloads
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.privacy.accounting import Mechanism, epsilon_of
from fedquilt.shared_models.privacy.plan import plan_for
from private_support import independent_epsilon, private_study


@pytest.mark.parametrize(
    ("epsilon", "rounds", "rate"),
    [(0.05, 10, 0.5), (1, 40, 0.5), (8, 1000, 0.01), (0.1, 100_000, 0.01), (50, 40, 1)],
)
def test_a_plan_spends_nearly_all_of_its_budget_and_no_more(epsilon, rounds, rate):
    study = private_study({"privacy": {"epsilon": epsilon, "sample_rate": rate}, "training.rounds": rounds})
    plan = plan_for(study, "north")
    assert 0.99 * epsilon <= plan.epsilon <= epsilon
    for patients in "training", "test":
        own = [each.mechanism for each in plan.releases.values() if each.patients == patients]
        assert (
            0.8 * epsilon <= independent_epsilon(own, plan.delta, epsilon / rounds**0.5 / 50) <= plan.epsilon
        )


def test_a_huge_budget_falls_back_to_rdp_and_says_so():
    plan = plan_for(private_study({"privacy.epsilon": 1000}), "north")
    assert (plan.accountant, plan.epsilon) == ("RDP", pytest.approx(997.5, abs=2.5))


@pytest.mark.filterwarnings("ignore:Optimal order")
def test_the_quicker_grid_gives_what_opacus_gives():
    accountant = PRVAccountant()
    accountant.history = [(8.0, 1.0, 2), (2.0, 0.1, 40)]
    found = epsilon_of([Mechanism(*each) for each in accountant.history], 1e-5, near=2)
    assert found == (pytest.approx(accountant.get_epsilon(1e-5), abs=1e-3), "PRV")


def test_declared_ranges_cost_nothing_and_a_student_is_charged_for():
    ranged = {"modalities": {"labs": {"columns": {"sugar": {"range": [0, 9]}}}}}
    releases = plan_for(
        private_study(ranged | {"model": {"name": "imdr", "preset": "paper"}}), "north"
    ).releases
    assert payloads.AskColumnCounts not in releases
    assert releases[payloads.AskGradient].mechanism.count == 2 * 2


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"privacy.epsilon": 0.001}, "Raise epsilon"),
        ({"privacy.epsilon": float("inf")}, "privacy.epsilon"),
        ({"model.stand_in": True}, "not private"),
        ({"model": {"name": "imdr", "logit_loss": "relations"}}, "couples patients"),
        ({"sites.north.patients": 200_000}, "privacy.delta"),
    ],
)
def test_what_cannot_be_private_is_refused(settings, words):
    with pytest.raises(UserError, match=words):
        plan_for(private_study(settings), "north")
