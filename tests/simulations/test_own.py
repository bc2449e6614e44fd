import functools
import json

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import fedquilt
from fedquilt import UserError, own
from fedquilt.client.site import network_builder
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.payloads import Terms
from fedquilt.shared_models.privacy.statement import in_words, make_statement
from fedquilt.shared_models.study import vary
from fedquilt.shared_models.study.own import Own
from support import as_bytes, states, tamper, tiny_study, write_study

pytestmark = pytest.mark.filterwarnings("ignore:A private round", "ignore:The direct path")
PRIVATE = {"privacy.epsilon": 8}


class Late(own.Network):
    def __init__(self, inputs, classes, middle=None):
        super().__init__()
        self.branches = nn.ModuleDict(
            {
                name: nn.Sequential(nn.Linear(size, 8), middle(8) if middle else nn.ReLU(inplace=True))
                for name, size in inputs.items()
            }
        )
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(8, classes))

    def forward(self, values, present):
        return {name: self.head(branch(values[name])) for name, branch in self.branches.items()}


def late(middle):
    return functools.partial(Late, middle=middle)


def ending(last):
    """One linear layer on labs, called by `last(layer, inputs)`."""

    class Flat(nn.Module):
        def __init__(self, inputs, classes):
            super().__init__()
            self.layer = nn.Linear(inputs["labs"], classes)

        def forward(self, values, present):
            return last(self.layer, values["labs"])

    return Flat


def median(updates):
    return np.median(updates.changes, axis=0)


def mean(updates):
    return np.average(updates.changes, axis=0, weights=updates.weights)


@pytest.fixture
def study(tmp_path):
    with joblib.parallel_config(backend="sequential"):
        yield write_study(tmp_path / "data", {"training.rounds": 6, "training.learning_rate": 0.02})


@pytest.mark.parametrize(
    "settings", [{}, {"privacy.epsilon": 500, "training.learning_rate": None}, {"model.direct": True}]
)
def test_an_own_network_trains_and_predicts_once_it_is_supplied_again(study, tmp_path, settings):
    run = fedquilt.simulate(study, tmp_path / "run", seed=0, network=Late, settings=settings)
    assert run.metrics["test"]["auc"] > 0.75
    direct = fedquilt.predict(run.model, study.data)
    again = fedquilt.predict(fedquilt.load_model(run.folder, network=Late), study.data)
    pd.testing.assert_frame_equal(again.evidence, direct.evidence)
    assert np.ptp(again.contributions[:, 0]) > 0
    with pytest.raises(UserError, match=r"load_model\(RUN, network=Late\)"):
        fedquilt.predict(run.folder, study.data)
    with pytest.raises(UserError, match="trained with Late, not"):
        fedquilt.load_model(run.folder, network=late(nn.LayerNorm))


def test_a_run_resumes_to_the_same_bytes_and_only_with_the_same_code(study, tmp_path, monkeypatch):
    options = {"network": late(nn.LayerNorm), "aggregation": median}
    whole = fedquilt.simulate(study, tmp_path / "whole", **options)

    def interrupt(site, request, arrays):
        if request.round == 12:
            raise KeyboardInterrupt
        return arrays

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        tamper(patch, interrupt)
        fedquilt.simulate(study, tmp_path / "run", **options)
    for given in study, None:
        with pytest.raises(UserError, match="neither stores nor sends code"):
            fedquilt.simulate(given, tmp_path / "run", resume=True)
    with pytest.raises(UserError, match=r"changed after it began: federation\.aggregation"):
        fedquilt.simulate(study, tmp_path / "run", resume=True, **options | {"aggregation": mean})
    torch.manual_seed(1)
    resumed = fedquilt.simulate(None, tmp_path / "run", resume=True, **options)
    assert as_bytes(resumed.model.fit) == as_bytes(whole.model.fit)


def test_a_modalitys_branch_is_a_component_that_starts_from_the_seed():
    network = Network(tiny_study({"model.name": Late}))
    assert set(network.components.slices) == {"shared", "tokenizer/labs", "tokenizer/scan", "tokenizer/noise"}
    before = torch.get_rng_state()
    first, other, again = map(network.initial_weights, (0, 1, 0))
    assert (first == again).all() and (first != other).all()
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("network", "settings", "words"),
    [
        (late(nn.BatchNorm1d), {}, "in place of BatchNorm"),
        (late(nn.LayerNorm), PRIVATE, r"it also has branches\.labs\.1\.bias"),
        (ending(lambda layer, x: layer(x - x.mean(0))), {}, "depends on the others"),
        (ending(lambda layer, x: layer(x - layer.training * x.mean(0))), PRIVATE, "others in its batch, so"),
        (ending(lambda layer, x: layer(x) + x @ layer.weight.T), PRIVATE, "cannot be told apart"),
        (ending(lambda layer, x: layer(x.flip(0)).flip(0)), PRIVATE, "cannot be told apart"),
        (ending(lambda layer, x: layer(x[None])[0]), PRIVATE, "on the first axis"),
        (ending(lambda layer, x: layer(x)[:, 0]), {}, r"logits of shape \[subjects, 2\]"),
        (ending(lambda layer, x: {"lab": layer(x)}), {}, "keys among labs"),
        (Late({"labs": 2}, 2), {}, "not an instance"),
        (lambda inputs, classes: nn.ReLU(), {}, "no parameter"),
    ],
)
def test_an_unfit_network_is_refused_before_anything_is_written(study, tmp_path, network, settings, words):
    with pytest.raises(UserError, match=words):
        fedquilt.simulate(study, tmp_path / "run", network=network, settings=settings)
    assert not (tmp_path / "run").exists()


def test_a_message_cannot_make_a_site_run_code():
    message = tiny_study({"model.name": Late}).protocol_json()
    with pytest.raises(UserError, match="A deployment runs only what is built in"):
        network_builder()(message)
    with pytest.raises(UserError, match="there is no"):
        tiny_study({"model.name": "torch.nn.Linear"})
    assert json.loads(message)["model"]["name"].startswith("own:Late@")


@pytest.mark.parametrize("settings", [{}, PRIVATE])
def test_the_weighted_mean_as_an_own_rule_is_the_built_in_rule(study, tmp_path, monkeypatch, settings):
    study = vary(study, settings | {"simulation.withhold": {"north": ["scan"]}, "training.rounds": 1})
    message = study.protocol_json()  # the same for both, since a seeded run's noise follows it
    monkeypatch.setattr(type(study), "protocol_json", lambda self: message)
    plain, ruled = (
        fedquilt.simulate(study, tmp_path / name, seed=0, aggregation=rule).model.fit.weights
        for name, rule in (("plain", "component"), ("ruled", mean))
    )
    np.testing.assert_allclose(ruled, plain, atol=1e-6)


def test_a_rule_sees_each_site_that_trained_a_component(study):
    seen = {}

    def still(updates):
        seen[updates.component] = updates.sites
        return np.zeros(updates.changes.shape[1])

    settings = {"model.name": Late, "federation.aggregation": Own.of(still)}
    first, *_, last = states(vary(study, settings | {"simulation.withhold": {"north": ["scan"]}}))
    assert (seen["shared"], seen["tokenizer/scan"]) == (("north", "south"), ("south",))
    assert (last.findings.fit.weights == first.findings.fit.weights).all()
    with pytest.raises(UserError, match="finite numbers for"):
        states(vary(study, settings | {"federation.aggregation": lambda updates: updates.changes}))


def test_a_rule_that_can_have_no_effect_is_named(study, tmp_path):
    with pytest.warns(match="median has no effect"):
        fedquilt.simulate(study, tmp_path / "run", aggregation=median, settings={"model.name": "linear"})


def test_a_statement_says_what_it_takes_on_trust_from_an_own_network():
    terms = {"north": Terms(np.ones(3, bool), 0, 0, False)}
    for name in Late, "cerd":
        words = in_words("tiny", make_statement(tiny_study(PRIVATE | {"model.name": name}), terms, False))
        assert ("a network of the study's own" in words) == (name is Late)


def test_an_experiment_varies_own_code_and_never_reuses_an_edited_rule(study, tmp_path):
    def scaled(factor):
        return lambda updates: factor * mean(updates)

    def compare(rule):
        varied = {"federation.aggregation": ["component", rule]}
        return fedquilt.compare(
            study, tmp_path / "out", methods=["federated"], folds=1, network=Late, vary=varied
        )

    first = compare(scaled(0.1))
    assert list(first.table["federation.aggregation"]) == ["component", "<lambda>"]
    pd.testing.assert_frame_equal(compare(scaled(0.1)).table, first.table)
    with pytest.raises(UserError, match="another experiment"):
        compare(scaled(0.2))


def test_the_hash_follows_what_the_code_uses_and_no_other_variable():
    def named(pace, weights):
        script = {"__name__": "script", "PACE": pace, "weights": weights}
        exec("def step(x): return PACE[0] * x\ndef rule(u): return step(u.weights) or rule", script)
        return Own.of(script["rule"])

    assert named([1], 5) == named([1], 6) != named([2], 5)
