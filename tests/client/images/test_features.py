import os
import shutil
import stat
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
from PIL import Image

from fedquilt.client.data.reader import read_cohort, read_for_prediction, read_roster
from fedquilt.client.images import encoder
from fedquilt.client.images.cache import FeatureCache
from fedquilt.shared_models import extras
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.networks.resnet import build_resnet, pretrained_resnet, up_to
from fedquilt.shared_models.networks.weights import find_weights
from fedquilt.shared_models.study.encoders import ENCODERS
from imaging import image_study, speckle, write_images


@pytest.fixture
def data(tmp_path, feature_cache):
    return write_images(tmp_path / "data", 4)


@pytest.fixture(scope="module")
def network(random_weights):
    return pretrained_resnet("resnet18", random_weights[0])


@pytest.fixture
def encoded(network, monkeypatch):
    """Grows by one for each subject that is encoded. The network is loaded once."""
    calls = []
    monkeypatch.setattr(encoder, "pretrained_resnet", lambda *_: network)
    hook = network.register_forward_hook(lambda *_: calls.append(None))
    yield calls
    hook.remove()


def read(source, **keys):
    study = image_study(**keys)
    return read_cohort(source, study, read_roster(source, study))


def test_features_do_not_depend_on_neighbours_threads_or_the_cache(data, feature_cache, encoded):
    first = read(data).values["photo"]
    assert first.shape == (4, 256)
    assert read(data).values["photo"].tobytes() == first.tobytes()
    assert len(encoded) == 4
    shutil.rmtree(feature_cache)
    (data / "photo" / "s0.png").unlink()
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    again = read(data)
    assert torch.get_num_threads() == 3
    torch.set_num_threads(threads)
    assert again.present[:, 0].tolist() == [False, True, True, True]
    assert again.values["photo"][1:].tobytes() == first[1:].tobytes()


def test_the_cache_renews_what_changed_or_is_damaged(data, feature_cache, encoded):
    first = read(data).values["photo"]
    for entry in list(feature_cache.glob("*/*/*"))[:2]:
        entry.write_bytes(entry.read_bytes()[:-4] + b"\1\2\3\4")
    assert np.array_equal(read(data).values["photo"], first)
    assert len(encoded) == 6
    Image.fromarray(speckle(9)).save(data / "photo" / "s2.png")
    assert (read(data).values["photo"] != first).any(1).tolist() == [False, False, True, False]
    assert (read(data, size=40).values["photo"] != first).any(1).all()
    assert len(encoded) == 11


def test_other_weights_are_refused_even_with_a_warm_cache(data, encoded):
    read(data)
    with pytest.raises(UserError, match="not the weights that the study names"):
        read(data, checksum="0" * 64)


def test_the_cache_is_private_shared_safely_and_outside_the_data(data, monkeypatch):
    def use(_):
        cache = FeatureCache(data)
        cache.put("key", np.arange(512))
        return cache.get("key").tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(use, range(40))) == [list(range(512))] * 40
    assert stat.S_IMODE(FeatureCache(data).folder.stat().st_mode) == 0o700
    monkeypatch.setenv("FEDQUILT_CACHE", str(data / "cache"))
    with pytest.raises(UserError, match="inside the data folder"):
        read(data)
    assert not (data / "cache").exists()


def test_a_withheld_image_is_never_opened(data, encoded, monkeypatch):
    (data / "subjects.csv").write_text(
        "subject_id,label,withheld\ns0,well,photo\ns1,ill,\ns2,well,\ns3,ill,\n"
    )
    (data / "photo" / "s0.png").write_text("damaged")
    (data / "photo" / "s0.jpg").write_text("repeated")
    opened, plain = [], Path.open
    monkeypatch.setattr(Path, "open", lambda path, *a, **k: opened.append(path.stem) or plain(path, *a, **k))
    for cohort in read(data), read_for_prediction(data, image_study()):
        assert cohort.present[:, 0].tolist() == [False, True, True, True]
        assert not cohort.notes
    assert "s1" in opened
    assert "s0" not in opened


def test_litter_is_ignored_and_strangers_are_shown(data, encoded):
    photo = (data / "photo").rename(data / "Photo")
    (photo / "s1.png").rename(photo / "s1.PNG")
    for name in "Thumbs.db", ".DS_Store", "._s0.png", "s0.json", "x9.png", "notes.txt":
        (photo / name).write_text("not an image")
    cohort = read(data)
    assert cohort.present.all()
    assert len(cohort.notes) == 2
    assert "1 id ('x9')" in cohort.notes[0]
    assert cohort.notes[1].endswith("left out: notes.txt.")


def test_a_volume_pools_its_slices(data, encoded):
    (data / "scan").mkdir()
    np.save(
        data / "scan" / "s0.npy",
        np.stack([np.asarray(Image.open(data / "photo" / f"s{i}.png")) for i in range(4)]),
    )
    slices = read(data).values["photo"]
    for pooling in "mean", "max":
        cohort = read(data, kind="volume", folder="scan", axes=[0], slices=4, pooling=pooling)
        np.testing.assert_allclose(cohort.values["photo"][0], getattr(slices, pooling)(0), atol=1e-3)


def test_ten_times_the_images_take_little_more_memory(tmp_path, feature_cache, encoded):
    peaks = []
    for count in 4, 40:
        folder = write_images(tmp_path / str(count), count)
        for index in range(count):
            Image.fromarray(speckle(count + index, (800, 800))).save(
                folder / "photo" / f"s{index}.png", "TIFF"
            )
        tracemalloc.start()
        read(folder)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_missing_weights_or_libraries_say_what_to_do(data, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDQUILT_WEIGHTS", str(tmp_path))
    with pytest.raises(UserError, match=r"there is no .*resnet18\.safetensors"):
        read(data)
    (tmp_path / "resnet101.safetensors").write_text("damaged")
    with pytest.raises(UserError, match="does not hold weights for resnet101"):
        read(data, encoder="resnet101")
    monkeypatch.setitem(extras.EXTRAS, "imaging", ("Images need", ("not_installed",)))
    with pytest.raises(UserError, match=r"fedquilt\[imaging\]"):
        read(data)


def test_the_hub_is_asked_without_telemetry_and_only_for_what_is_not_on_disk(random_weights, monkeypatch):
    asked = []

    def download(*names, token):
        asked.append((*names, token, huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY))
        raise ConnectionError

    monkeypatch.delenv("FEDQUILT_WEIGHTS", raising=False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    with pytest.raises(UserError, match=r"could not be downloaded.*FEDQUILT_WEIGHTS"):
        find_weights("resnet18", None)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: os.fspath(random_weights[0]))
    assert find_weights("resnet18", None) == random_weights
    assert asked == [("timm/resnet18.a1_in1k", "model.safetensors", False, True)]


def test_the_published_weights_fit_and_tell_pictures_apart(monkeypatch):
    monkeypatch.delenv("FEDQUILT_WEIGHTS", raising=False)
    try:
        path, checksum = find_weights("resnet18", None)
    except UserError:
        pytest.skip("the model hub cannot be reached")
    assert checksum == ENCODERS["resnet18"].checksum
    frozen = encoder.FrozenEncoder(image_study().modalities["photo"], path)
    stripes = np.tile(np.arange(64, dtype=np.float32) // 8 % 2, (1, 1, 64, 1))
    pictures = stripes, 0.9 * stripes, speckle(0, stripes.shape) / np.float32(255)
    _, dimmer, other = np.corrcoef([frozen.features(picture) for picture in pictures])[0]
    assert dimmer > 0.9 > other


def test_each_stage_gives_the_width_that_the_study_declares():
    network = build_resnet("resnet50").eval()
    for stage in 4, 3, 2, 1:
        declared = image_study(encoder="resnet50", stage=stage).modalities["photo"].width
        assert up_to(network, stage)(torch.zeros(1, 3, 32, 32)).shape == (1, declared)
