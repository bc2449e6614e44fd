from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fedquilt.client.data.draft import draft_study
from fedquilt.client.data.guessing import guess_classes
from fedquilt.client.data.reader import read_cohort, read_roster
from fedquilt.client.data.tables import TEXT
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.study import Column, load_study

COHORTS = Path(__file__).parents[4] / "shared" / "cohorts"
IDS = [f"s{number}" for number in range(40)]


def table(**columns):
    return pd.DataFrame({"subject_id": IDS, **columns}).to_csv(index=False)


def drafted(source, out):
    text, notes = draft_study(source, out)
    out.write_text(text, encoding="utf-8")
    return load_study(out), "\n".join(notes)


@pytest.fixture
def draft(folder, tmp_path):
    folder(subjects=table(label=["disease", "no_disease"] * 20))
    return lambda **tables: drafted(folder(**tables), tmp_path / "study.yaml")


def test_a_draft_declares_columns_and_reads_unedited(draft, tmp_path):
    labs = {
        "chol: total": ["?", "-9999", "<3", *range(37)],
        "smoker": ["None"] * 15 + ["yes"] * 10 + ["YES"] * 6 + ["pipe"] * 9,
        "stage": ["0"] * 10 + ["1.0"] * 4 + ["1"] * 6 + ["2+"] * 20,
        "lipid": range(40),
        "sample_id": range(40),
        "seen": ["2024-01-02"] * 40,
        "comment": [f"text {subject}" for subject in IDS],
        "blank": ["NA"] * 40,
        "label": ["x"] * 40,
    }
    (tmp_path / "fundus").mkdir()
    study, notes = draft(labs=table(**labs))
    assert study.classes == ("no_disease", "disease")
    assert study.data == tmp_path.resolve()
    assert study.modalities["labs"].columns == {
        "chol: total": Column(missing=("?", "-9999")),
        "smoker": Column(categories=("None", "yes"), other=True),
        "stage": Column(categories=("0", "1", "2+")),
        "lipid": Column(),
    }
    assert all(name in notes for name in ("sample_id", "seen", "comment", "blank", "label", "fundus"))
    assert read_cohort(tmp_path, study, read_roster(tmp_path, study)).present.all()


@pytest.mark.parametrize("numbers", [range(38), [0, 1] * 19])
def test_stray_text_leaves_a_column_numeric(draft, numbers):
    study, notes = draft(labs=table(chol=[*numbers, "hemolysed", "l2"]))
    assert study.modalities["labs"].columns == {"chol": Column()}
    assert "'hemolysed' in row 40" in notes


def test_categories_count_patients_who_consent(draft):
    subjects = table(label=["a", "b"] * 20, patient_id=["p"] * 10 + [""] * 30, withheld=[""] * 39 + ["labs"])
    study, _ = draft(subjects=subjects, labs=table(kind=["one"] * 10 + ["common"] * 20 + ["nine"] * 10))
    assert study.modalities["labs"].columns == {"kind": Column(categories=("common",), other=True)}


def test_a_modality_that_all_withhold_is_declared_unread(draft):
    study, _ = draft(subjects=table(label=["a", "b"] * 20, withheld="labs"), labs=table(kind="secret"))
    assert study.modalities["labs"].columns == {"kind": Column()}


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["AD", "control", "ad", "AD", ""], ["control", "AD"]),
        (["1.0", "0", "1", "1"], ["0", "1"]),
        (["10", "2", "1"], ["1", "2", "10"]),
        (["normal", "high", "low"], ["high", "low", "normal"]),
        (["dme", "none", "NA"], ["none", "dme"]),
    ],
)
def test_class_order(labels, classes):
    assert guess_classes(np.array(labels, TEXT)) == classes


def test_a_folder_that_cannot_make_a_study_is_refused(draft):
    with pytest.raises(UserError, match="no table of measurements"):
        draft()
    with pytest.raises(UserError, match="2 to 100 classes"):
        draft(subjects=table(label="a"), labs=table(chol=1))


@pytest.mark.skipif(not COHORTS.is_dir(), reason="needs the public cohorts")
@pytest.mark.parametrize(
    ("name", "subjects", "modalities"),
    [
        ("heart", 920, 5),
        ("abide1", 1112, 6),
        ("physionet2012", 8000, 8),
        ("thyroid", 9172, 5),
        ("rosmap", 351, 3),
        ("brca", 220, 3),
    ],
)
def test_public_cohorts_read_unedited(tmp_path, name, subjects, modalities):
    study, notes = drafted(COHORTS / name, tmp_path / "study.yaml")
    cohort = read_cohort(study.data, study, read_roster(study.data, study))
    assert (cohort.present.shape, notes, cohort.notes) == ((subjects, modalities), "", ())
