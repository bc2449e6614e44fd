"""Whole runs with encoders that are trained, at a tiny size."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import fedquilt
from fedquilt.client.data.cohort import TEST
from fedquilt.client.images import streaming
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.metrics import softmax
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.networks.weights import FOLDER_VARIABLE
from fedquilt.shared_models.study import vary
from fedquilt.simulations.experiments.procedures import pool
from fedquilt.simulations.partition import load_sites
from imaging import image_study, speckle, write_images
from support import as_bytes, states

TINY = {"training": {"rounds": 2, "local_steps": 2, "batch_size": 4, "device": "cpu"}}
TRAINED = {"frozen": False, "stage": 1, "size": 32}
SUBJECTS = 20


@pytest.fixture
def study(tmp_path, feature_cache):
    return vary(image_study(write_images(tmp_path / "data", SUBJECTS), {"sites": 2}, **TRAINED), TINY)


def mixed(study):
    """With a table, a frozen image, and a volume that some subjects have."""
    (study.data / "scan").mkdir()
    for index in range(0, SUBJECTS, 3):
        np.save(study.data / "scan" / f"s{index}.npy", speckle(index, (4, 4, 4)))
    ages = {"subject_id": [f"s{index}" for index in range(SUBJECTS)], "age": speckle(0, SUBJECTS)}
    pd.DataFrame(ages).to_csv(study.data / "labs.csv", index=False)
    return {
        "modalities.scan": {"kind": "volume", "slices": 2, **TRAINED},
        "modalities.labs": {"columns": ["age"]},
        "modalities.still": {"kind": "image", "folder": "photo", "stage": 1, "size": 32},
        "modalities.photo.training_noise": 0.2,
    }


@pytest.mark.parametrize(
    "settings",
    [
        {"model": {"name": "cerd", "direct": True}},
        {"model": {"name": "imdr", "distillation": "teacher"}, "privacy": {"epsilon": 8}},
    ],
    ids=["cerd", "private imdr"],
)
@pytest.mark.filterwarnings("ignore:A private round")
def test_a_mixed_study_trains_its_encoders_and_its_model_predicts(study, settings, tmp_path):
    study = vary(study, mixed(study) | settings)
    run = fedquilt.simulate(study, tmp_path / "run", seed=0)
    network = Network(study)
    network.initial_weights(0)
    before = [encoder.weight.clone() for encoder in network.encoders.values()]
    network.load(run.model.fit.weights)
    for encoder, start in zip(network.encoders.values(), before, strict=True):
        assert 0 < (encoder.weight - start).norm() < start.norm() / 2

    prediction = fedquilt.predict(tmp_path / "run", study.data)
    tested = run.subjects.dropna().set_index("subject_id")["p_ill"]
    assert np.allclose(prediction.table.set_index("subject_id")["p_ill"][tested.index], tested, atol=1e-5)
    sums = prediction.evidence.groupby(["subject_id", "class"], sort=False)["logit"].sum()
    assert np.allclose(softmax(sums.to_numpy().reshape(-1, 2))[:, 1], prediction.table["p_ill"])


def test_a_run_resumes_to_the_same_bytes_and_its_sites_need_no_weights(study, tmp_path, monkeypatch):
    study = vary(study, {"model.name": "mlp"})
    whole = states(study)
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    assert whole[-4].history[-1].stage == "training"
    for start in whole[0], whole[-4]:
        assert as_bytes(states(study, start=start)[-1].findings.fit) == as_bytes(whole[-1].findings.fit)


def test_pixels_are_read_a_batch_at_a_time_and_never_for_a_withheld_image(study, monkeypatch):
    read, asked = streaming.PixelReader.__call__, []

    def watched(reader, handles):
        asked.append([reader.paths[handle].stem for handle in handles])
        return read(reader, handles)

    monkeypatch.setattr(streaming.PixelReader, "__call__", watched)
    monkeypatch.setattr("fedquilt.client.compute.PIXELS_AT_ONCE", 4 * 32**2)
    roster = pd.read_csv(study.data / "subjects.csv")
    roster.assign(withheld=["photo"] + [""] * (SUBJECTS - 1)).to_csv(study.data / "subjects.csv", index=False)
    states(study)
    assert max(map(len, asked)) == 4
    assert set().union(*asked) == set(roster["subject_id"][1:])


def test_noise_reaches_the_pixels_of_the_subjects_that_it_names(study):
    def pixels(**simulation):
        varied = vary(study, {"simulation": {"sites": 2, **simulation}})
        cohort = pool(varied, load_sites(varied))
        reader = streaming.PixelReader(
            study.modalities["photo"], cohort.paths["photo"], cohort.values["photo"][:, 1], quiet=False
        )
        return reader(list(range(SUBJECTS))), torch.tensor(cohort.roster.splits == TEST)

    (clean, test), (always, _) = pixels(), pixels(noise={"photo": 0.05})
    assert float((always - clean).std()) == pytest.approx(0.05, rel=0.05)
    at_test, _ = pixels(noise_at_test={"photo": 0.05})
    assert test.any() and torch.equal(at_test, torch.where(test[:, None, None, None], always, clean))


def test_a_changed_image_changes_the_fingerprint_and_a_damaged_one_is_named(study):
    before, photo = load_sites(study), study.data / "photo"
    shutil.copy(photo / "s0.png", photo / "s2.png")
    assert load_sites(study).fingerprint != before.fingerprint
    for name in "s3.png", "s4.png":
        (photo / name).write_text("damaged")
    with pytest.raises(UserError, match=r"(?s)2 images cannot be used.*s3\.png.*s4\.png"):
        load_sites(study)

    lost = study.modalities["photo"], np.array([photo / "s3.png"]), np.zeros(1)
    with pytest.raises(UserError, match=r"s3\.png was sound"):
        streaming.PixelReader(*lost, quiet=False)([0])
    assert streaming.PixelReader(*lost, quiet=True)([0]).isnan().all()


@pytest.mark.parametrize("method", ["linear", "logistic", "boosting"])
def test_a_method_that_needs_frozen_features_is_refused(study, tmp_path, method):
    with pytest.raises(UserError, match=f"'{method}' needs frozen features"):
        fedquilt.compare(study, tmp_path / "out", methods=[method])


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"model.name": "linear"}, "'linear' cannot train the encoder of 'photo'"),
        ({"modalities.photo": {"kind": "image", "augment": False}}, "are for 'frozen: false'"),
        ({"modalities.photo": {"kind": "volume", "frozen": False, "axes": [0, 1]}}, "list one axis"),
        ({"modalities.photo": {"columns": ["age"], "frozen": False}}, "of kind image or volume"),
    ],
)
def test_a_mistaken_key_is_named(settings, problem):
    with pytest.raises(UserError, match=problem):
        vary(image_study(**TRAINED), settings)
