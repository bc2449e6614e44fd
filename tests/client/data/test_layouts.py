from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fedquilt
from exports import cohort_of, write_adni, write_dicom, write_files, write_gamma, write_harvard, write_plink
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.study import Column, load_study, parse_setting, vary
from imaging import speckle

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
EXAMPLES, SHARED = Path(__file__).parents[3] / "examples", Path(__file__).parents[4] / "shared"
# Only the sizes change, so that the run is quick.
SMALL = {
    "training.rounds": 1,
    "training.local_steps": 1,
    "model.width": 8,
    "model.tokens": 2,
    "model.experts": 4,
}
SMALL_EYES = (
    SMALL
    | {"modalities.oct.slices": 2, "simulation.sites": 1}
    | {
        f"modalities.{name}.{key}": value
        for name in ("fundus", "oct")
        for key, value in (("encoder", "resnet18"), ("size", 32))
    }
)


def assert_like_example(study, name):
    example = load_study(EXAMPLES / f"{name}.yaml")
    assert (study.classes, study.model, study.mapping) == (example.classes, example.model, example.mapping)
    assert [m for m in study.modalities.values() if m.is_image] == [
        m for m in example.modalities.values() if m.is_image
    ]


def test_adni(tmp_path):
    study = fedquilt.init(write_adni(tmp_path / "adni"), tmp_path / "study.yaml", layout="adni")
    assert_like_example(study, "cerd-adni")
    columns = [list(modality.columns) for modality in study.modalities.values()]
    assert columns == [["ST29SV", "ST13TA"], [], ["AGE", "PTGENDER"], ["TAU"]]
    cohort = cohort_of(study)
    assert set(cohort.roster.sites) == {"002", "011"}
    assert np.bincount(cohort.roster.splits).tolist() == [27, 9, 9]
    assert cohort.present.sum(0).tolist() == [45, 40, 45, 40]
    assert_array_equal(cohort.values["image"][0], [3700, np.nan])
    assert cohort.values["clinical"][0, 1] == -1
    assert cohort_of(vary(study, {"mapping.subjects.columns.site": None})).roster.sites is None
    run = fedquilt.simulate(study, tmp_path / "run", settings=SMALL)
    assert len(fedquilt.predict(run.folder, study.data).ids) == 45


def test_gamma(tmp_path, feature_cache):
    study = fedquilt.init(write_gamma(tmp_path / "gamma"), tmp_path / "study.yaml", layout="gamma")
    assert_like_example(study, "imdr-gamma")
    run = fedquilt.simulate(study, tmp_path / "run", settings=SMALL_EYES)
    prediction = fedquilt.predict(run.folder, study.data)
    assert (prediction.ids[0], prediction.measured.all()) == ("0001", True)
    assert cohort_of(vary(study, SMALL_EYES), encode=False).roster.labels[:4].tolist() == [0, 1, 2, 0]


def test_the_eye_studies_can_train_their_encoders():
    study = load_study(EXAMPLES / "imdr-gamma.yaml", dict([parse_setting("modalities.oct.frozen=false")]))
    assert (study.end_to_end, study.modalities["oct"].stage) == (["oct"], 4)


def test_harvard30k(tmp_path, feature_cache):
    study = fedquilt.init(write_harvard(tmp_path / "eyes"), tmp_path / "study.yaml", layout="harvard30k")
    assert_like_example(study, "imdr-harvard30k")
    run = fedquilt.simulate(study, tmp_path / "run", settings=SMALL_EYES)
    assert run.metrics["test"]["subjects"] == 6
    assert fedquilt.predict(run.folder, study.data).measured.sum(0).tolist() == [24, 23]


def test_harvard30k_with_several_diseases_and_summaries_on_top(tmp_path):
    (write_harvard(tmp_path, 8, summary_in=".") / "AMD").mkdir()
    with pytest.raises(UserError, match="several diseases"):
        fedquilt.init(tmp_path, tmp_path / "study.yaml", layout="harvard30k")
    study = fedquilt.init(tmp_path / "Glaucoma", tmp_path / "study.yaml", layout="harvard30k")
    assert cohort_of(vary(study, SMALL_EYES), encode=False).present.sum() == 15


@pytest.mark.parametrize(
    ("layout", "message"), [("adni", "no label.csv"), ("gamma", "no glaucoma_"), ("harvard", "'harvard30k'")]
)
def test_a_wrong_folder_or_layout_is_named(tmp_path, layout, message):
    with pytest.raises(UserError, match=message):
        fedquilt.init(tmp_path, tmp_path / "study.yaml", layout=layout)


@pytest.mark.skipif(not (SHARED / "raw").is_dir(), reason="needs the public cohorts")
@pytest.mark.parametrize(("example", "cleaned"), [("uci-heart", "heart"), ("abide1", "abide1")])
def test_a_raw_export_reads_as_its_cleaned_cohort(example, cleaned):
    study = load_study(EXAMPLES / f"{example}.yaml", {"data": SHARED / "raw" / example})
    raw = cohort_of(study)
    clean = cohort_of(vary(study, {"mapping": None, "data": SHARED / "cohorts" / cleaned}))
    for part in "ids", "sites", "labels":
        assert_array_equal(getattr(raw.roster, part), getattr(clean.roster, part))
    for name in study.modalities:
        assert_allclose(
            raw.values[name], clean.values[name], rtol=1e-7
        )  # the cleaned files keep eight digits


def test_init_finds_every_format_of_the_plain_layout(tmp_path):
    write_files(tmp_path, {"subjects.csv": "subject_id,label\na,well\nb,ill\n"})
    table = pd.DataFrame({"subject_id": ["a", "b"], "x": [1, 2]})
    table.to_excel(tmp_path / "book.xlsx", index=False)
    table.to_parquet(tmp_path / "lake.parquet")
    write_plink(tmp_path / "dna.bed", [[0], [2]], ["a", "b"], ["rs1"], ["A"], ["G"])
    write_dicom(tmp_path / "xray" / "a.dcm", speckle(0))
    write_dicom(tmp_path / "echo" / "a.dcm", speckle(0, (3, 4, 5)))
    study = fedquilt.init(tmp_path, tmp_path / "study.yaml")
    kinds = {name: modality.kind for name, modality in study.modalities.items()}
    assert kinds == {"book": "table", "dna": "genotypes", "echo": "volume", "lake": "table", "xray": "image"}
    assert cohort_of(study, encode=False).present[0].all()


def test_init_drafts_through_a_mapping(tmp_path):
    rows = [f"{number},{number % 2},{number + 40},{'MW'[number % 2]},-4,secret" for number in range(30)]
    write_files(tmp_path, {"a_all.csv": "\n".join(["MRN,Dx,Age,Sex,Empty,Note", *rows])})
    mapping = {
        "file": "{site}_all.csv",
        "id": "MRN",
        "missing": -4,
        "subjects": {"columns": {"label": "Dx"}},
        "modalities": {"clinical": {"columns": {"age": "Age", "Sex": {"values": {"W": "F"}}, "Empty": None}}},
    }
    study = fedquilt.init(tmp_path, tmp_path / "study.yaml", mapping=mapping)
    assert study.modalities["clinical"].columns == {"age": Column(), "Sex": Column(categories=("F", "M"))}
    assert cohort_of(study).values["clinical"][1].tolist() == [41, 0]


def test_init_drafts_from_a_dictionary(tmp_path):
    study = fedquilt.init(out=tmp_path / "study.yaml", dictionary=EXAMPLES / "dictionary.csv")
    assert (study.data, study.classes) == (None, ("control", "case"))
    assert study.modalities["labs"].columns["cholesterol"] == Column(
        unit="mmol/L", range=(1.5, 15), missing=("0",)
    )
    assert [modality.kind for modality in study.modalities.values()] == [
        "table",
        "table",
        "image",
        "genotypes",
    ]
    write_files(tmp_path, {"d.csv": "modality,column,type,min,max\na,x,,1,\na,y,word,,\na,z,,2,1\n"})
    with pytest.raises(UserError, match=r"(?s)row 2: min and max.*row 3: 'word'.*row 4.*no classes"):
        fedquilt.init(out=tmp_path / "other.yaml", dictionary=tmp_path / "d.csv")
