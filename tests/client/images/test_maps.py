"""Grad-CAM, on synthetic images where the ill have a bright patch."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fedquilt
from fedquilt.client.data.reader import read_for_prediction
from fedquilt.client.images.maps import Map, Mapper
from fedquilt.client.images.overlays import LEAST_SIDE, overlay
from fedquilt.client.prediction import Predictor
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.saved_model import Model
from fedquilt.shared_models.study import vary
from imaging import image_study, speckle
from support import states

SIDE, PATCH, SUBJECTS, ILL = 32, 12, 24, 1
TRAINING = {"rounds": 6, "local_steps": 4, "batch_size": 4, "patience": 0, "device": "cpu"}
TRAINED = {"frozen": False, "pretrained": False, "augment": False}


def patch(index, kind):
    """Subject s1's is in the first corner, s3's in the next, and so on. A volume's is in its first half."""
    top, left = (2 + 16 * each for each in divmod(index // 2 % 4, 2))
    plane = slice(top, top + PATCH), slice(left, left + PATCH)
    return plane if kind == "image" else (slice(0, 4), *plane)


def planted(folder, kind, settings, **keys):
    (folder / "photo").mkdir(parents=True)
    for index in range(SUBJECTS):
        pixels = speckle(index, (SIDE, SIDE) if kind == "image" else (8, SIDE, SIDE), 60, 90)
        if index % 2:
            pixels[patch(index, kind)] = 255
        if kind == "image":
            Image.fromarray(pixels).save(folder / "photo" / f"s{index}.png")
        else:
            np.save(folder / "photo" / f"s{index}.npy", pixels)
    rows = [f"s{index},{('well', 'ill')[index % 2]}\n" for index in range(SUBJECTS)]
    (folder / "subjects.csv").write_text("subject_id,label\n" + "".join(rows))
    study = image_study(folder, {"sites": 1}, kind=kind, stage=1, **keys)
    study = vary(study, {"training": TRAINING | {"learning_rate": 0.005}} | settings)
    return Model(study, states(study)[-1].findings.fit)


@pytest.mark.parametrize(
    ("kind", "network", "keys"),
    [
        ("image", "cerd", {}),
        ("volume", "linear", {"axes": [0], "slices": 2, "pooling": "max"}),
        ("image", "imdr", TRAINED),
        ("volume", "mlp", TRAINED | {"slices": 2}),
    ],
)
def test_a_map_points_at_the_patch_and_explains_the_predicted_logit(
    tmp_path, feature_cache, kind, network, keys
):
    model = planted(tmp_path, kind, {"model.name": network}, **keys)
    cohort, mapper = read_for_prediction(tmp_path, model.study), Mapper(model)
    logits = Predictor(model).predict(cohort).logits
    for index in 1, 3, 5, 7:
        place = list(cohort.roster.ids).index(f"s{index}")
        found = mapper.maps(cohort, place, ILL)["photo"]
        assert found.logit == pytest.approx(logits[place, ILL], abs=1e-3)
        assert found.heat.max() == 1 and found.heat.min() >= 0
        inside = np.zeros((SIDE, SIDE), bool)
        inside[patch(index, "image")] = True
        assert found.heat[0][inside].mean() > 2 * found.heat[0][~inside].mean()


def test_predict_writes_a_safe_file_per_image_and_none_for_a_withheld_one(tmp_path, feature_cache):
    model = planted(tmp_path / "data", "image", {"model.name": "linear"})
    new, ids = tmp_path / "new", ["a", "=A b", "..A b", "kept"]
    (new / "photo").mkdir(parents=True)
    for subject in "a", "=A b", "kept":
        Image.fromarray(speckle(0)).save(new / "photo" / f"{subject}.png")
    pd.DataFrame({"subject_id": ids, "withheld": ["", "", "", "photo"]}).to_csv(
        new / "subjects.csv", index=False
    )
    with pytest.warns(UserWarning):
        fedquilt.predict(model, new, maps=tmp_path / "maps")
    index = pd.read_csv(tmp_path / "maps" / "maps.csv")
    assert sorted(index["subject_id"]) == ["'=A b", "a"]
    assert {path.name for path in (tmp_path / "maps").iterdir()} == {*index["file"], "maps.csv"}
    assert index["file"].str.fullmatch(r"map\.[a-z0-9-]+\.photo\.png").all()
    with pytest.raises(UserError, match="Give a new or empty folder"):
        fedquilt.predict(model, new, maps=new / "photo")

    for threshold, label in (0.0, "ill"), (1.0, "well"):
        decided = replace(model, fit=replace(model.fit, threshold=threshold))
        with pytest.warns(UserWarning):
            fedquilt.predict(decided, new, maps=tmp_path / label)
        assert set(pd.read_csv(tmp_path / label / "maps.csv")["class"]) == {label}

    cohort = read_for_prediction(tmp_path / "data", model.study)
    refused = replace(cohort, roster=replace(cohort.roster, withheld=cohort.present))
    assert Mapper(model).maps(refused, 0, ILL) == {}


def test_a_model_of_tables_has_no_maps(tiny_run, tmp_path):
    with pytest.raises(UserError, match="no image or volume"):
        fedquilt.predict(tiny_run.model, tiny_run.model.study.data, maps=tmp_path)


def test_an_overlay_shows_the_hottest_views_and_leaves_cold_pixels_alone():
    heat = np.zeros((20, SIDE, SIDE), np.float32)
    heat[19] = 1
    sheet = np.asarray(Image.open(io.BytesIO(overlay(Map(np.full((20, 1, SIDE, SIDE), 0.2), heat, 0.0)))))
    assert sheet.shape == (4 * LEAST_SIDE, 4 * LEAST_SIDE, 3)
    assert (sheet[: 3 * LEAST_SIDE] == 51).all() and sheet[-1, -1, 0] > 150 > sheet[-1, -1, 2]
