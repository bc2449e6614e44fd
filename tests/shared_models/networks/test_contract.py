"""What every network must keep to."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fedquilt.shared_models.networks.contract import can_train
from fedquilt.shared_models.networks.rows import Draws, Rows
from support import NETWORKS, random_batch, random_network, tiny_study

close = torch.testing.assert_close


@pytest.fixture(scope="module", params=NETWORKS)
def case(request):
    study = tiny_study(NETWORKS[request.param])
    return study, random_network(study), random_batch(study)


def run(network, batch, training=False):
    draws = Draws(np.random.default_rng(0)) if training else None
    output = network(batch, Rows.of(batch.present, draws), (0.4, 0.6))
    return output.logits, output.evidence, output.loss(batch.labels)


def test_a_subject_alone_gets_what_it_gets_in_a_batch(case):
    _, network, batch = case
    together = run(network, batch)
    for n in range(4):
        close(run(network, batch.take(slice(n, n + 1))), tuple(part[n : n + 1] for part in together))


def test_in_training_no_loss_depends_on_another_subject(case):
    study, network, batch = case
    other = random_batch(study, seed=1)
    for mine, theirs in zip(
        (*batch.values, batch.present, batch.labels),
        (*other.values, other.present, other.labels),
        strict=True,
    ):
        theirs[:4] = mine[:4]
    close(*([part[:4] for part in run(network, each, training=True)] for each in (batch, other)))


@pytest.mark.parametrize("training", [False, True])
def test_a_missing_modality_has_no_effect_on_the_core(case, training):
    _, network, batch = case
    path = network.core or network.direct
    present = torch.tensor([True, False, True]).expand_as(batch.present)
    # The direct path relies on scaling to have zeroed what is missing.
    filler = batch.values[1] + 5 if network.core else torch.zeros_like(batch.values[1])
    outputs = []
    for table in None, filler:
        changed = replace(batch, values=(batch.values[0], table, batch.values[2]), present=present)
        output = path(changed, Rows.of(present, Draws(np.random.default_rng(0)) if training else None))
        outputs.append((output.logits, output.evidence, output.loss(batch.labels)))
    close(*outputs)


def test_sparse_routing_equals_dense_in_outputs_and_gradients(case, monkeypatch):
    _, network, batch = case
    results = []
    for sparse in False, True:
        for module in network.modules():
            if hasattr(module, "sparse"):
                monkeypatch.setattr(module, "sparse", sparse)
        network.gradient.zero_()
        logits, evidence, losses = run(network, batch)
        losses.sum().backward()
        results.append((logits, evidence, network.gradient.clone()))
    close(*results)


def test_labels_do_not_reach_the_logits(case):
    _, network, batch = case
    close(run(network, batch, True)[0], run(network, replace(batch, labels=1 - batch.labels), True)[0])


def test_components_share_out_the_weights_and_join_again(case):
    _, network, _ = case
    components, weights = network.components, network.weights().astype(np.float32)
    assert (sum(components.mask([name]).astype(int) for name in components.slices) == 1).all()
    assert np.array_equal(components.join(components.split(weights, components.slices)), weights)
    some = list(components.slices)[::2]
    assert np.array_equal(components.join(components.split(weights, some)), weights * components.mask(some))


def test_gradients_reach_only_the_components_that_a_site_can_train(case):
    _study, network, batch = case
    present = torch.tensor([True, False, False]).expand_as(batch.present)
    network.gradient.zero_()
    run(network, replace(batch, values=(batch.values[0], None, None), present=present))[2].sum().backward()
    for name, gradient in network.components.split(
        network.gradient.numpy(), network.components.slices
    ).items():
        if name.startswith(("tokenizer/", "direct/")):
            assert gradient.any() == can_train(name, ["labs"]), name


def test_a_generator_needs_its_modality_and_another():
    assert can_train("generator/labs", ["labs", "scan"])
    assert not can_train("generator/labs", ["labs"])
    assert not can_train("generator/labs", ["noise", "scan"])
