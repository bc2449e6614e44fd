import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import fedquilt
from fedquilt.client.data.cohort import TEST
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.inputs import Shape
from fedquilt.shared_models.study import Protocol, parse_study, resolved, vary
from fedquilt.simulations.experiments import baselines
from fedquilt.simulations.experiments.procedures import pool
from fedquilt.simulations.partition import load_sites
from imaging import image_study, speckle, write_images


def test_a_saved_study_spells_out_its_features_and_the_protocol_has_no_folder():
    study = image_study(kind="volume", folder="private")
    written = resolved(study)["modalities"]["photo"]
    assert {"encoder", "checksum", "size", "stage", "axes", "slices", "sampling", "pooling"} < written.keys()
    assert parse_study(resolved(study)).modalities == study.modalities
    del written["folder"]
    assert json.loads(study.protocol_json())["modalities"]["photo"] == written
    sent = Protocol.model_validate_json(study.protocol_json())
    assert Shape.of(sent.modalities["photo"]) == Shape(256, 0, image=True)


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"encoder": "someone/else"}, "resnet18"),
        ({"columns": ["age"]}, "'columns' is for a modality of kind table"),
        ({"slices": 4}, "'slices' is for a modality of kind volume"),
        ({"kind": "volume", "axes": [0, 0]}, "axes once"),
        ({"kind": "table", "size": None}, "'columns' is missing"),
        ({"simulation": {"noise": {"foto": 0.1}}}, "Did you mean 'photo'"),
        (
            {"kind": "table", "size": None, "columns": ["a"], "simulation": {"noise": {"photo": 1}}},
            "is a table",
        ),
    ],
)
def test_a_mistaken_key_is_named(keys, problem):
    with pytest.raises(UserError, match=problem):
        image_study(**keys)


def test_a_mixed_study_goes_from_init_to_predict(tmp_path, feature_cache):
    data = write_images(tmp_path / "data", 48)
    (data / "scan").mkdir()
    for index in range(16):
        np.save(data / "scan" / f"s{index}.npy", speckle(index, (4, 4, 4)))
    pd.DataFrame({"subject_id": [f"s{i}" for i in range(48)], "age": speckle(0, 48)}).to_csv(
        data / "labs.csv", index=False
    )
    study = fedquilt.init(data, tmp_path / "study.yaml")
    assert {name: m.kind for name, m in study.modalities.items()} == {
        "labs": "table",
        "photo": "image",
        "scan": "volume",
    }
    small = {"modalities.photo.size": 32, "modalities.scan": {"kind": "volume", "size": 32, "slices": 1}}
    settings = small | {"training.rounds": 2, "simulation.sites": 2}
    fedquilt.simulate(study, tmp_path / "run", settings=settings)
    shutil.copytree(data / "photo", tmp_path / "new" / "photo")
    with pytest.warns(UserWarning, match="There is no"):
        table = fedquilt.predict(tmp_path / "run", tmp_path / "new").table
    ill = table["subject_id"].str[1:].astype(int) % 2 == 1
    assert table["p_ill"][ill].min() > table["p_ill"][~ill].max()
    varied = vary(study, settings)
    pooled = pool(varied, load_sites(varied))
    assert (
        baselines.logistic(varied, pooled, 0).argmax(1) == pooled.roster.labels[pooled.roster.splits == TEST]
    ).all()


def test_noise_reaches_the_subjects_that_it_names(tmp_path, feature_cache):
    data = write_images(tmp_path / "data", 16)

    def cohort(training_noise=0, **simulation):
        study = image_study(data, {"sites": 2, **simulation}, training_noise=training_noise)
        return pool(study, load_sites(study))

    clean, always = cohort(training_noise=0.2), cohort(noise={"photo": 0.3})
    at_test, test = cohort(noise_at_test={"photo": 0.3}), clean.roster.splits == TEST
    assert 0 < test.sum() < len(test)
    assert (always.values["photo"] != clean.values["photo"]).any(1).all()
    assert np.array_equal(
        at_test.values["photo"], np.where(test[:, None], always.values["photo"], clean.values["photo"])
    )
    assert not always.noised
    assert np.isnan(clean.noised["photo"][test]).all()
    known = clean.take(~test)
    assert (np.abs(known.noised["photo"] - known.values["photo"]).sum(1) > 0).all()


@pytest.mark.parametrize("encode", [False, True])
def test_every_unusable_image_is_named_at_once(tmp_path, feature_cache, encode):
    photo = write_images(tmp_path, 20) / "photo"
    shutil.copytree(photo, tmp_path / "second")
    for index in range(13):
        (photo / f"s{index}.png").write_bytes((photo / f"s{index}.png").read_bytes()[: 10 * index])
    shutil.copy(photo / "s15.png", tmp_path / "second" / "s15.jpg")
    (tmp_path / "second" / "s16.png").rename(tmp_path / "second" / "s16.bmp")
    (tmp_path / "second" / "s17.png").write_text("damaged")
    modalities = {name: {"kind": "image", "size": 32} for name in ("photo", "second")}
    with pytest.raises(UserError, match="16 images cannot be used") as caught:
        load_sites(
            parse_study({"data": tmp_path, "classes": ["well", "ill"], "modalities": modalities}), encode
        )
    for text in (
        *(f"s{index}.png" for index in range(13)),
        "same subject as s15.jpg",
        "s16.bmp is not a",
        "s17.png",
    ):
        assert text in str(caught.value)


def test_init_and_check_need_no_encoder(tmp_path):
    write_images(tmp_path / "data", 24)
    script = (
        "import fedquilt, sys; found = fedquilt.check(fedquilt.init(*sys.argv[1:]));"
        "print(found.coverage['photo'].sum(), {'torch', 'monai', 'huggingface_hub'} & sys.modules.keys())"
    )
    command = [sys.executable, "-c", script, tmp_path / "data", tmp_path / "study.yaml"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "24 set()\n"
