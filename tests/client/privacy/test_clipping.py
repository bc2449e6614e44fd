"""The fast clipped sum against a plain loop over patients, and against Opacus."""

import numpy as np
import pytest
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer

from fedquilt.client.privacy.clipping import add_clipped
from fedquilt.shared_models.networks.layers import Linear
from fedquilt.shared_models.networks.rows import Rows
from hooked import Plain
from private_support import PRIVATE_NETWORKS, TiedDraws, private_study
from support import random_batch, random_network

BLEND = (1.0, 0.3)
SEVERAL_ROWS = torch.tensor([0, 1, 1, 2, 3, 1, 3, 4])
ONE_ROW = torch.arange(8)


@pytest.fixture(scope="module", params=PRIVATE_NETWORKS)
def case(request):
    study = private_study(PRIVATE_NETWORKS[request.param])
    network, batch = random_network(study), random_batch(study, len(ONE_ROW))
    teacher = random_network(study, 1).weights() if study.model.stages > 1 else None
    return study, network, network.taught(batch, teacher)


def losses(network, batch, subjects, calls=None):
    batch = batch.take(subjects)
    return network(batch, Rows.of(batch.present, TiedDraws(subjects), calls), BLEND).loss(batch.labels)


def fast(network, batch, patients, clip, components=None, subjects=ONE_ROW):
    calls = []
    network.gradient.zero_()
    own = losses(network, batch, subjects, calls)
    norms = add_clipped(own, calls, patients.numpy(), clip, components or network.components.slices)
    return network.gradient.clone(), norms


def one_by_one(network, batch, patients):
    """[patients, parameters], each from a batch that holds nobody else."""
    gradients = []
    for patient in patients.unique():
        network.gradient.zero_()
        losses(network, batch, (patients == patient).nonzero()[:, 0]).mean().backward()
        gradients.append(network.gradient.clone())
    return torch.stack(gradients)


@pytest.mark.parametrize(
    ("patients", "sparse"), [(SEVERAL_ROWS, True), (SEVERAL_ROWS, False), (ONE_ROW, True)]
)
def test_it_equals_a_loop_over_patients(case, patients, sparse, monkeypatch):
    _, network, batch = case
    for module in network.modules():
        if hasattr(module, "sparse"):
            monkeypatch.setattr(module, "sparse", sparse)
    gradients, names = one_by_one(network, batch, patients), list(network.components.slices)
    for sent in names, names[::2]:
        own = gradients * torch.from_numpy(network.components.mask(sent))
        norms = own.norm(dim=1)
        clip = float(norms.mean())
        expected = (clip / norms).clamp(max=1) @ own, norms
        torch.testing.assert_close(
            fast(network, batch, patients, clip, sent), expected, atol=1e-10, rtol=1e-9
        )


@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_it_equals_opacus(case):
    _, network, batch = case
    clip = float(fast(network, batch, ONE_ROW, 1.0)[1].mean())
    plain = Plain(network)
    hooked = GradSampleModule(plain, loss_reduction="sum")
    settings = {"noise_multiplier": 0, "max_grad_norm": clip, "expected_batch_size": 1}
    optimiser = DPOptimizer(torch.optim.SGD(hooked.parameters(), 0), **settings, loss_reduction="sum")
    hooked(batch, TiedDraws(ONE_ROW), BLEND).sum().backward()
    optimiser.pre_step()
    # Opacus adds 1e-6 to each norm.
    torch.testing.assert_close(fast(network, batch, ONE_ROW, clip)[0], plain.gradient(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_a_patient_whose_gradient_is_not_finite_adds_zero(case, poison):
    _, network, batch = case
    spoilt = batch.take(ONE_ROW)
    spoilt.present[-1, 0], spoilt.values[0][-1, 0] = True, poison
    total, norms = fast(network, spoilt, SEVERAL_ROWS, 1.0)
    assert norms.isfinite().tolist() == [True] * 4 + [False]
    torch.testing.assert_close(total, fast(network, batch, SEVERAL_ROWS[:-1], 1.0, subjects=ONE_ROW[:-1])[0])


@pytest.mark.parametrize(
    ("inputs", "gradients"),
    [([1e18], [1e-23]), ([1e-23], [1e18]), ([1e18, 1e18], [1e-23, 1e-23]), ([1e6, 1e6], [1.0, -0.9999])],
    ids=["small gradient", "small input", "two tokens", "cancelling tokens"],
)
def test_rounding_hides_no_gradient_from_the_clip(inputs, gradients):
    layer, calls, clip = Linear("shared", 8, 8, bias=False), [], 1e-6
    layer.weight.grad = torch.zeros_like(layer.weight)
    inputs, gradients = (torch.tensor(part)[None, :, None].expand(1, -1, 8) for part in (inputs, gradients))
    loss = (layer(inputs, Rows.of(inputs, calls=calls)) * gradients).sum((1, 2))
    add_clipped(loss, calls, np.array([0]), clip, ["shared"])
    assert layer.weight.grad.double().norm() <= clip * 1.001
