"""Columns' parts in a logit, for networks with random weights."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fedquilt.client.attribution import column_logits, references
from fedquilt.client.inference import infer
from fedquilt.shared_models.fit import Calibration
from fedquilt.shared_models.saved_model import Model
from fedquilt.shared_models.study import vary
from support import NETWORKS, random_batch, random_network, tiny_study

CLASSES = {"classes": ["well", "mild", "ill"]}


def explained(fit, settings, present=(True, True, False)):
    """A calibrated model with random weights, its network, and one subject."""
    study = tiny_study(CLASSES | settings)
    network = random_network(study)
    calibration = Calibration(1.7, np.array([0.3, 0.0, -0.1]))
    fit = replace(fit, blend=np.array([0.6, 0.4]), prior=np.zeros(3), calibration=calibration)
    batch = random_batch(study)
    batch = batch.take(batch.present.all(1)).take(slice(1))
    values = tuple(table * has for table, has in zip(batch.values, present, strict=True))
    return Model(study, fit), network, replace(batch, values=values, present=torch.tensor([present]))


def logits_of(model, network, batch):
    return infer(network, model.study, model.fit, batch)[0][:, 2]


@pytest.mark.parametrize("name", NETWORKS)
def test_columns_sum_to_the_calibrated_logit_less_the_references(tiny_run, name):
    model, network, one = explained(tiny_run.model.fit, NETWORKS[name])
    parts = column_logits(model, network, one, 2)
    assert {name: len(part) for name, part in parts.items()} == {"labs": 2, "scan": 2}
    starts = [
        torch.tensor(references(model.study.modalities[name], model.fit.scalings[name], False))
        for name in parts
    ]
    copies = one.take(torch.zeros(len(starts[0]), dtype=torch.long))
    usual = logits_of(model, network, replace(copies, values=(*starts, copies.values[2]))).mean()
    assert sum(map(sum, parts.values())) == pytest.approx(logits_of(model, network, one)[0] - usual)


@pytest.mark.parametrize("name", ["auto", "paper", "imdr", "mlp", "linear"])
@pytest.mark.parametrize(("column", "inputs"), [(0, [0, 1]), (1, [2, 3])], ids=["number", "category"])
def test_the_one_column_that_differs_from_the_reference_takes_all(tiny_run, name, column, inputs):
    """A private study's reference is zero. The inputs of `scan` are volume, its flag, left and right."""
    model, network, one = explained(tiny_run.model.fit, NETWORKS[name])
    model = replace(model, study=vary(model.study, {"privacy.epsilon": 1}))
    zero = replace(one, values=tuple(torch.zeros_like(table) for table in one.values))
    scan = zero.values[1].index_fill(1, torch.tensor(inputs), 1.5)
    one = replace(zero, values=(zero.values[0], scan, zero.values[2]))
    parts, expected = column_logits(model, network, one, 2), np.zeros(2)
    expected[column] = (logits_of(model, network, one) - logits_of(model, network, zero))[0]
    assert expected[column] and parts["scan"] == pytest.approx(expected) and not parts["labs"].any()


def test_the_gradient_runs_through_the_stand_ins(tiny_run):
    """With the core's own logits blended out, and no direct weights, only a stand-in can respond."""
    model, network, one = explained(tiny_run.model.fit, {})
    model = replace(model, fit=replace(model.fit, blend=np.array([1.0, 0.0])))
    for parameter in network.direct.parameters():
        parameter.data.zero_()
    assert all(part.all() for part in column_logits(model, network, one, 2).values())
