import numpy as np
import pytest
import torch

from fedquilt.client import compute
from fedquilt.client.data.cohort import TRAIN
from fedquilt.client.training import Optimiser, pick_batches, train
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.networks.rows import Draws
from fedquilt.shared_models.packing import unpack
from fedquilt.shared_models.payloads import AskUpdate, Update
from fedquilt.simulations.partition import load_sites
from support import NETWORKS, random_batch, states, tamper, tiny_study, write_study

WITH_CORE = [name for name in NETWORKS if name != "linear"]


def stepped(study, steps):
    """The network after some steps on one batch, its first weights, and what training reports."""
    network, start = Network(study), Network(study).initial_weights(0)
    network.load(start)
    batch = random_batch(study, dtype=torch.float32)
    picks = np.tile(np.arange(len(batch)), (steps, 1))
    optimiser, draws = Optimiser(network, study.training), Draws(np.random.default_rng(0))
    return network, start, train(optimiser, study, batch, picks, network.core_components, draws)


@pytest.mark.parametrize("name", WITH_CORE)
def test_every_network_and_switch_lowers_its_loss(name):
    study = tiny_study(NETWORKS[name] | {"training.learning_rate": 3e-3, "model.dropout": 0})
    assert stepped(study, 20)[2].loss < 0.9 * stepped(study, 1)[2].loss


def test_the_proximal_term_adds_its_pull_to_the_gradient():
    first, start, _ = stepped(tiny_study(), 1)
    plain, pulled = (stepped(tiny_study({"federation.proximal": mu}), 2)[0].gradient for mu in (0, 10))
    assert (pulled - plain).numpy() == pytest.approx(10 * (first.weights() - start), abs=1e-6)


@pytest.mark.parametrize("aggregation", ["component", "fedavg"])
def test_a_site_weighs_each_component_and_sends_none_that_it_cannot_train(tmp_path, monkeypatch, aggregation):
    settings = {"federation.aggregation": aggregation, "simulation.withhold": {"south": ["scan"]}}
    study, updates = write_study(tmp_path, settings), {}

    def listen(site, request, arrays):
        if isinstance(request.question, AskUpdate):
            updates.setdefault(site, unpack(Update, arrays))
        return arrays

    tamper(monkeypatch, listen)
    states(study)
    north = load_sites(study).cohorts["north"]
    present, weights = north.present[north.roster.splits == TRAIN], updates["north"].weights
    assert weights["shared"] == weights["tokenizer/labs"] == len(present) > present[:, 1].sum()
    routed = sum(weight for name, weight in weights.items() if name.startswith("expert/"))
    if aggregation == "component":
        assert weights["tokenizer/scan"] == present[:, 1].sum()
        assert routed == pytest.approx(study.model.top_k * len(present))
    else:
        assert set(weights.values()) == {len(present)}
    assert set(weights) - set(updates["south"].changes) == {"tokenizer/scan", "generator/scan"}


def test_batches_use_every_subject_before_any_twice_and_warm_up_on_complete_ones():
    present = random_batch(tiny_study()).present
    picks = pick_batches(present, 4, 3, True, np.random.default_rng(0)).ravel()
    assert sorted(picks) == list(range(12))
    assert (present.sum(1)[picks].diff() <= 0).all()


@pytest.mark.parametrize("name", ["paper", "imdr paper"])
def test_a_step_in_bfloat16_follows_the_gradient_in_float32(name, monkeypatch):
    def gradient(native):
        monkeypatch.setattr(compute, "cpu_has_bfloat16", lambda: native)
        return stepped(tiny_study(NETWORKS[name]), 1)[0].gradient

    exact, mixed = gradient(False), gradient(True)
    assert mixed.dtype == torch.float32
    assert 0 < (mixed - exact).norm() < 0.03 * exact.norm()
