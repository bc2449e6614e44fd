"""Whole runs on a GPU: they repeat, they resume, and their models give on a CPU what they give there."""

import numpy as np
import pytest
import torch

import fedquilt
from fedquilt.client.data.reader import read_for_prediction
from fedquilt.client.images.maps import Mapper
from fedquilt.shared_models.study import vary
from imaging import image_study, speckle, write_images
from support import NETWORKS, as_bytes, states, write_study

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
ON_GPU = {"training.device": "gpu", "training.rounds": 3, "training.local_steps": 10}
PRIVATE = {"privacy": {"epsilon": 8}}
NAMES = ["auto", "paper", "imdr", "imdr paper", "linear"]
SMALL = {"stage": 1, "size": 32}
ENCODERS = {
    "frozen": {"modalities.photo": {"kind": "image", **SMALL}},
    "2D": {"modalities.photo": {"kind": "image", "frozen": False, "training_noise": 0.2, **SMALL}},
    "3D": {"modalities.scan": {"kind": "volume", "frozen": False, "slices": 4, **SMALL}},
}


def on_both(function, monkeypatch):
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    on_gpu = function()
    assert torch.cuda.memory_stats()["allocation.all.allocated"] > before
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: False)
        return on_gpu, function()


def imaged(tmp_path, settings):
    data = write_images(tmp_path / "data", 20)
    (data / "scan").mkdir()
    for index in range(0, 20, 2):
        np.save(data / "scan" / f"s{index}.npy", speckle(index, (4, 8, 8)))
    short = {"training.local_steps": 2, "training.batch_size": 4}
    return vary(image_study(data, {"sites": 2}, stage=1), ON_GPU | short | settings)


def check_repeats_and_resumes(study):
    whole = states(study)
    within = [state for state in whole if state.history[-1].stage == "training"][1]
    for start in None, within:
        assert as_bytes(states(study, start=start)[-1].findings.fit) == as_bytes(whole[-1].findings.fit)


@pytest.mark.parametrize("name", NAMES[:-1])
def test_a_run_repeats_and_resumes_to_the_same_bytes(name, tmp_path):
    check_repeats_and_resumes(write_study(tmp_path, NETWORKS[name] | ON_GPU))


@pytest.mark.parametrize("name", ["2D", "3D"])
def test_so_does_one_that_trains_an_encoder(name, tmp_path, feature_cache):
    check_repeats_and_resumes(imaged(tmp_path, ENCODERS[name]))


@pytest.mark.parametrize("privacy", [{}, PRIVATE], ids=["exact", "private"])
@pytest.mark.parametrize("name", NAMES)
def test_a_seeded_run_repeats_and_its_model_predicts_alike_on_the_cpu(name, privacy, tmp_path, monkeypatch):
    study = write_study(tmp_path / "data", NETWORKS[name] | ON_GPU | privacy)
    model, again = (fedquilt.simulate(study, tmp_path / run, seed=0).model for run in ("first", "second"))
    assert as_bytes(model.fit) == as_bytes(again.fit)
    gpu, cpu = on_both(lambda: fedquilt.predict(model, study.data), monkeypatch)
    assert gpu.logits == pytest.approx(cpu.logits, abs=1e-4)
    assert gpu.contributions == pytest.approx(cpu.contributions, abs=1e-4)


@pytest.mark.filterwarnings("ignore:A private round")
@pytest.mark.parametrize("settings", [{}, {"model.name": "imdr"} | PRIVATE], ids=["cerd", "private imdr"])
@pytest.mark.parametrize("name", ENCODERS)
def test_images_predict_and_map_alike_on_the_cpu(name, settings, tmp_path, feature_cache, monkeypatch):
    study = imaged(tmp_path, ENCODERS[name] | settings)
    model = fedquilt.simulate(study, tmp_path / "run", seed=0).model
    gpu, cpu = on_both(lambda: fedquilt.predict(model, study.data).logits, monkeypatch)
    assert gpu == pytest.approx(cpu, abs=1e-4)
    cohort = read_for_prediction(study.data, model.study)
    gpu, cpu = on_both(lambda: Mapper(model).maps(cohort, 0, 1), monkeypatch)
    assert gpu.keys() == cpu.keys() == study.modalities.keys()
    for modality, found in gpu.items():
        assert found.heat == pytest.approx(cpu[modality].heat, abs=1e-2)
