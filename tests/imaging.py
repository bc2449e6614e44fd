"""Small synthetic images, and an encoder with random weights, for tests."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from fedquilt.shared_models.study import parse_study
from fedquilt.shared_models.study.encoders import ENCODERS


@pytest.fixture(scope="session")
def random_weights(tmp_path_factory):
    import safetensors.torch
    import torch

    from fedquilt.shared_models.networks.resnet import build_resnet

    path = tmp_path_factory.mktemp("weights") / "resnet18.safetensors"
    with torch.random.fork_rng():
        torch.manual_seed(0)
        safetensors.torch.save_file(build_resnet("resnet18").state_dict(), path)
    return path, hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture
def feature_cache(random_weights, tmp_path_factory, monkeypatch):
    """An empty cache, with the random weights standing in for the published ones."""
    path, checksum = random_weights
    cache = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("FEDQUILT_WEIGHTS", str(path.parent))
    monkeypatch.setenv("FEDQUILT_CACHE", str(cache))
    monkeypatch.setitem(ENCODERS, "resnet18", replace(ENCODERS["resnet18"], checksum=checksum))
    return cache


def speckle(seed, shape=(12, 16), low=0, high=256):
    return np.random.default_rng(seed).integers(low, high, shape).astype(np.uint8)


def write_images(folder, count, name="photo"):
    """Subjects s0, s1 and so on, with an image each. The odd ones are ill, and brighter."""
    (folder / name).mkdir(parents=True)
    for index in range(count):
        pixels = speckle(index, low=100 * (index % 2), high=150 + 100 * (index % 2))
        Image.fromarray(pixels).save(folder / name / f"s{index}.png")
    rows = [f"s{index},{('well', 'ill')[index % 2]}\n" for index in range(count)]
    (folder / "subjects.csv").write_text("subject_id,label\n" + "".join(rows))
    return folder


def image_study(data=None, simulation=None, **keys):
    modalities = {"photo": {"kind": "image", "size": 32, **keys}}
    return parse_study(
        {"data": data, "classes": ["well", "ill"], "modalities": modalities, "simulation": simulation}
    )
