import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fedquilt
from fedquilt import UserError
from fedquilt.cli import app
from fedquilt.shared_models.study import dump_study, load_study
from fedquilt.simulations.partition import load_sites
from support import tiny_study

SHAPED = {
    "classes": ["-ve", "+ve"],
    "model.name": "linear",
    "training.rounds": 8,
    "modalities.labs.columns.sugar.range": [80, 650],
    "modalities.labs.columns.salt.range": [0.001, 0.002],
    "modalities.scan.columns.side.categories": ["-1", "++", "=1+1", "None"],
    "sites": {"north": {"modalities": ["labs"]}, "south": {}, "west": {"role": "test"}},
}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_folder_has_the_studys_shape_and_a_signal(tmp_path):
    written = fedquilt.synth(tiny_study(SHAPED), tmp_path / "data")
    assert not fedquilt.check(written).notes
    sites = load_sites(load_study(written)).cohorts
    assert list(sites) == ["north", "south", "west"]
    assert not set(pd.read_csv(tmp_path / "data/scan.csv")["subject_id"]) & set(sites["north"].roster.ids)
    sugar, salt = sites["south"].values["labs"].T
    assert 80 <= np.nanmin(sugar) < 250 < 500 < np.nanmax(sugar) <= 650
    assert len(np.unique(salt)) > 50
    assert set(sites["south"].values["scan"][:, 1]) >= {0, 1, 2, 3}
    assert "=1" not in (tmp_path / "data/scan.csv").read_text(encoding="utf-8")
    run = fedquilt.simulate(written, tmp_path / "run")
    assert run.metrics["test"]["auc"] > 0.8
    assert run.model.study.name == "synthetic-tiny"
    assert run.subjects["subject_id"].str.startswith("synthetic-").all()


def test_images_and_volumes_are_written_in_the_plain_layout(tmp_path):
    pytest.importorskip("monai")
    settings = {
        "modalities.photo": {"kind": "image", "folder": "eyes/left"},
        "modalities.oct": {"kind": "volume"},
        "modalities.scan.file": "labs.csv",
        "mapping.id": "record",
        "sites.site_2.modalities": ["labs"],
    }
    found = fedquilt.check(fedquilt.synth(tiny_study(settings), tmp_path, subjects=40))
    assert (found.coverage.loc["site_1"] > 0).all()
    assert found.coverage.loc["site_2", "photo"] == 0


def test_genotypes_can_be_trained_on_in_private(tmp_path):
    pytest.importorskip("bed_reader")
    modalities = {
        "all": {"kind": "genotypes", "features": 16},
        "few": {"kind": "genotypes", "columns": ["rs1"]},
    }
    study = tiny_study({"modalities": modalities, "model.name": "linear", "privacy.epsilon": 3})
    run = fedquilt.simulate(fedquilt.synth(study, tmp_path / "data", subjects=80), tmp_path / "run")
    assert not run.metrics["untrained_modalities"]
    assert not run.history["left_out"].any()


def test_the_command_repeats_by_seed_and_overwrites_nothing(tmp_path):
    (tmp_path / "study.yaml").write_text(dump_study(tiny_study()), encoding="utf-8")
    for name, seed in ("a", 0), ("b", 0), ("c", 1):
        command = ["synth", f"{tmp_path}/study.yaml", "--out", f"{tmp_path}/{name}", "--seed", str(seed)]
        assert CliRunner().invoke(app, command).exit_code == 0
    with pytest.raises(UserError, match="not an empty folder"):
        fedquilt.synth(tiny_study(), tmp_path / "a", seed=1)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")
    assert "SYNTHETIC.md" in contents(tmp_path / "a")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"modalities": {"../labs": {"columns": ["a"]}}}}, "cannot name a file"),
        ({"subjects": 10**9}, "--subjects"),
        ({"subjects": 3}, "--subjects"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        fedquilt.synth(tiny_study(), tmp_path / "data", **options)
    assert not list(tmp_path.iterdir())
