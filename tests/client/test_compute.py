"""Which device a site gets, with GPUs that are only declared."""

import pytest
import torch

from fedquilt.client import site
from fedquilt.client.compute import choose_device
from fedquilt.shared_models.networks.network import Network
from imaging import image_study
from support import SMALL_PAPER, states, tiny_study, write_study


def declare(monkeypatch, gpus):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)


@pytest.mark.parametrize(
    ("study", "expected"),
    [
        (tiny_study({"training.device": "auto"}), "cpu"),
        (tiny_study({"training.device": "gpu"}), "cuda:0"),
        (tiny_study(SMALL_PAPER | {"training.device": "auto"}), "cuda:0"),
        (tiny_study(SMALL_PAPER | {"training.device": "cpu"}), "cpu"),
        (image_study(), "cpu"),
        (image_study(frozen=False), "cuda:0"),
    ],
)
def test_auto_takes_a_gpu_for_a_large_network_and_all_do_without_one(study, expected, monkeypatch):
    declare(monkeypatch, 2)
    assert str(choose_device(study)) == expected
    declare(monkeypatch, 0)
    assert str(choose_device(study)) == "cpu"


def test_sites_take_the_gpus_in_turn_and_share_a_network_on_each(tmp_path, monkeypatch):
    declare(monkeypatch, 2)
    study, built = write_study(tmp_path, {"training.device": "gpu", "model.name": "mlp"}), []
    assert [choose_device(study, place).index for place in range(5)] == [0, 1, 0, 1, 0]

    def on_the_cpu(protocol, device):
        built.append(str(device))
        return Network(protocol)

    monkeypatch.setattr(site, "Network", on_the_cpu)
    states(study)
    assert built == ["cuda:0", "cuda:1"]
