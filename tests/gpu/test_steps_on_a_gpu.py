"""A step on a GPU: it agrees with the CPU's, never makes the host wait, and can be replayed."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch

from fedquilt.client import compute, training
from fedquilt.client.privacy.clipping import add_clipped
from fedquilt.shared_models.networks.contract import Images
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.networks.rows import Draws, Rows
from fedquilt.shared_models.study import vary
from imaging import image_study
from private_support import PRIVATE_NETWORKS, private_study
from support import MODALITIES, NETWORKS, random_batch, random_network, tiny_study

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
close = torch.testing.assert_close
CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
WITH_CORE = [name for name in NETWORKS if name != "linear"]
PATIENTS = np.array([0, 1, 1, 2, 3, 1, 3, 4])


class HostDraws(Draws):
    """The same numbers on any device."""

    def on(self, device):
        return self


@contextmanager
def never_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def prepared(study, device, dtype=torch.float32):
    """A network, a batch, and a teacher if it takes one."""
    network, weights = Network(study, device, dtype), random_network(study).weights()
    network.load(weights)
    batch = random_batch(study, len(PATIENTS), dtype=dtype).to(device)
    return network, batch, 0.9 * weights if study.model.stages > 1 else None


def trained(study, device, steps, kind=Draws):
    network, batch, teacher = prepared(study, device)
    picks = np.random.default_rng(0).integers(len(batch), size=(steps, 6))
    optimiser, draws = training.Optimiser(network, study.training), kind(np.random.default_rng(0))
    return network, training.train(optimiser, study, batch, picks, network.core_components, draws, teacher)


def clipped(network, batch, draws, clip=1.0):
    calls = []
    network.gradient.zero_()
    losses = network(batch, Rows.of(batch.present, draws, calls), (1.0, 0.3)).loss(batch.labels)
    return add_clipped(losses, calls, PATIENTS, clip, network.components.slices), network.gradient


def take_both_steps_without_waiting(study, network, batch, teacher=None):
    draws = Draws(np.random.default_rng(0))
    step = training.Step(training.Optimiser(network, study.training), study, ["shared"], draws)
    with never_waiting():
        batch = network.taught(batch.take(torch.arange(len(batch))).loaded(), teacher)
        norms, _ = clipped(network, batch, step.draws)
        report = step(batch) if network.core else norms
    assert norms.isfinite().all() and norms.all() and report.isfinite().all()


def with_images(kind, device):
    study = image_study(kind=kind, stage=1, training_noise=0.2, frozen=False, pretrained=False)
    study = vary(study, {"modalities.labs": MODALITIES["labs"], "model.name": "imdr"})
    network, batch = Network(study, device), random_batch(study, len(PATIENTS), dtype=torch.float32)
    network.load(Network(study).initial_weights(0))
    shape = (3, 32, 32) if kind == "image" else (1, 4, 32, 32)
    pixels = torch.rand(len(batch), *shape, generator=torch.Generator().manual_seed(0))
    images = {0: Images(torch.where(batch.present[:, 0], torch.arange(len(batch)), -1), pixels.__getitem__)}
    return study, network, replace(batch, images=images).to(device)


def test_the_check_for_waiting_notices_it():
    with never_waiting(), pytest.raises(RuntimeError, match="synchroniz"):
        torch.ones(1, device=GPU).item()


@pytest.mark.parametrize("name", WITH_CORE)
def test_a_step_matches_the_cpus(name, monkeypatch):
    monkeypatch.setattr(compute, "cpu_has_bfloat16", lambda: False)
    study = tiny_study(NETWORKS[name])
    (cpu, expected), (gpu, found) = (trained(study, device, 1, HostDraws) for device in (CPU, GPU))
    assert found.loss == pytest.approx(expected.loss, abs=1e-4)
    assert found.subjects == pytest.approx(expected.subjects)
    close(gpu.gradient.cpu(), cpu.gradient, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-4)])
@pytest.mark.parametrize("name", PRIVATE_NETWORKS)
def test_a_private_step_matches_the_cpus_even_with_a_patient_that_is_not_finite(name, dtype, tolerance):
    study, results = private_study(PRIVATE_NETWORKS[name]), []
    for device in CPU, GPU:
        network, batch, teacher = prepared(study, device, dtype)
        batch.present[-1, 0], batch.values[0][-1, 0] = True, torch.nan
        results.append(clipped(network, network.taught(batch, teacher), HostDraws(np.random.default_rng(0))))
    assert results[1][1].isfinite().all()
    close(*results, check_device=False, equal_nan=True, atol=tolerance, rtol=10 * tolerance)


@pytest.mark.parametrize("name", PRIVATE_NETWORKS)
def test_the_host_never_waits_inside_a_step(name):
    study = private_study(PRIVATE_NETWORKS[name] | {"federation.proximal": 0.1})
    take_both_steps_without_waiting(study, *prepared(study, GPU))


@pytest.mark.parametrize("kind", ["image", "volume"])
def test_nor_does_it_with_a_trained_encoder(kind):
    take_both_steps_without_waiting(*with_images(kind, GPU))


@pytest.mark.parametrize("name", WITH_CORE)
def test_replayed_steps_equal_those_that_python_launches(name, monkeypatch):
    study, steps, replays = tiny_study(NETWORKS[name]), training.REPLAY_FROM + 2, []
    replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    network, report = trained(study, GPU, steps)
    monkeypatch.setattr(training, "REPLAY_FROM", steps + 1)
    launched, expected = trained(study, GPU, steps)
    assert len(replays) == steps - 1
    assert torch.equal(network.flat, launched.flat)
    assert (report.loss, report.subjects) == (expected.loss, expected.subjects)


@pytest.mark.parametrize("kind", ["image", "volume"])
def test_an_encoder_in_bfloat16_follows_the_cpus_gradient_and_is_still_clipped(kind):
    cpu, gpu = (with_images(kind, device)[1:] for device in (CPU, GPU))
    expected, found = (clipped(*each, HostDraws(np.random.default_rng(0)))[1].cpu() for each in (cpu, gpu))
    own = slice(-cpu[0].encoders[0].weight.numel(), None)
    assert torch.cosine_similarity(expected[own], found[own], dim=0) > 0.95

    (network, batch), calls, clip = gpu, [], 1e-3
    network.gradient.zero_()
    losses = network(batch, Rows.of(batch.present, None, calls), (1, 1)).loss(batch.labels)
    add_clipped(losses, calls, np.zeros_like(PATIENTS), clip, network.components.slices)
    assert float(network.gradient.double().norm()) == pytest.approx(clip, rel=1e-4)
