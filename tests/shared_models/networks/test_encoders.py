"""Encoders that are trained: their layout, their first weights, and their private gradient."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fedquilt.client.privacy.clipping import add_clipped
from fedquilt.shared_models.networks.augmentation import augmented
from fedquilt.shared_models.networks.contract import Images
from fedquilt.shared_models.networks.end_to_end import TrainedEncoder
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.networks.resnet import build_resnet, normalised, trunk
from fedquilt.shared_models.networks.rows import Draws, Rows
from fedquilt.shared_models.study import vary
from imaging import image_study
from support import MODALITIES, random_batch

close = torch.testing.assert_close
SCRATCH = {"frozen": False, "pretrained": False}


def pixels(*shape, dtype=torch.float32):
    return torch.rand(shape, dtype=dtype, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("encoder", "kind", "weights", "features"),
    [
        ("resnet18", "image", 11_176_512, 512),
        ("resnet50", "volume", 46_155_072, 2048),
        ("resnet101", "image", 42_500_160, 2048),
    ],
)
def test_a_whole_resnet_has_its_published_size_and_no_batch_statistics(encoder, kind, weights, features):
    with torch.device("meta"):
        built = TrainedEncoder("photo", image_study(kind=kind, encoder=encoder, **SCRATCH))
    assert (built.weight.numel(), built.outputs) == (weights, features)
    assert not list(built._layout[0].buffers())


def test_fixed_statistics_give_what_the_pretrained_network_gives(monkeypatch):
    published = build_resnet("resnet18").eval()
    with torch.no_grad():
        for name, tensor in published.state_dict().items():
            if tensor.dim() == 1:
                tensor.copy_(pixels(len(tensor)).roll(len(name)) + 0.5)
    module = "fedquilt.shared_models.networks.end_to_end"
    monkeypatch.setattr(f"{module}.find_weights", lambda *_: (None, ""))
    monkeypatch.setattr(f"{module}.pretrained_resnet", lambda *_: published)
    encoder, images = TrainedEncoder("photo", image_study(frozen=False, stage=2)), pixels(2, 3, 32, 32)
    encoder.initialise(torch.Generator())
    close(encoder.maps(images), trunk(published, 2)(normalised(images)), rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("shape", [(3, 8, 8), (1, 4, 8, 8)])
def test_augmentation_changes_each_image_a_little_and_in_its_own_way(shape):
    ramp = torch.linspace(0, 1, 8).expand(2, *shape)
    first, again = (augmented(ramp, Draws(np.random.default_rng(0))) for _ in range(2))
    assert torch.equal(first, again) and not torch.equal(first[0], first[1])
    assert 0 < (first - ramp).abs().max() < 0.4 and 0 <= first.min() <= first.max() <= 1


@pytest.mark.parametrize(("name", "kind"), [("imdr", "image"), ("cerd", "volume")])
def test_the_private_sum_equals_a_loop_over_patients(name, kind):
    study = image_study(kind=kind, stage=1, training_noise=0.2, **SCRATCH)
    model = {"name": name, "direct": True, "stand_in": False}
    study = vary(study, {"modalities.labs": MODALITIES["labs"], "model": model})
    network = Network(study, dtype=torch.float64)
    network.initial_weights(0)
    patients, present = torch.tensor([0, 0, 1, 2, 3]), torch.ones(5, 2, dtype=torch.bool)
    present[3, 0] = False
    stored = pixels(5, *((3, 8, 8) if kind == "image" else (1, 2, 8, 8)), dtype=torch.float64)
    images = {0: Images(torch.tensor([0, 1, 2, -1, 4]), stored.__getitem__)}
    batch = replace(random_batch(study, 5), present=present, images=images)

    def losses(calls=None):
        return network(batch, Rows.of(present, Draws(np.random.default_rng(0)), calls), (1, 1)).loss(
            batch.labels
        )

    each, gradients = losses(), []
    for patient in range(4):
        network.gradient.zero_()
        each[patients == patient].mean().backward(retain_graph=True)
        gradients.append(network.gradient.clone())
    norms = torch.stack(gradients).norm(dim=1)
    clip = float(norms.median())
    clipped = torch.stack(gradients) * (clip / norms).clamp(max=1)[:, None]
    assert clipped[:, -network.encoders[0].weight.numel() :].any()

    def private_sum():
        calls = []
        network.gradient.zero_()
        return add_clipped(losses(calls), calls, patients.numpy(), clip, network.components.slices)

    close(private_sum(), norms)
    close(network.gradient, clipped.sum(0))
    stored[4] = torch.nan
    assert private_sum()[3].isnan()
    close(network.gradient, clipped[:3].sum(0))
