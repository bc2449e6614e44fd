"""A lenient reading gives exactly what the files would give without the patients whose rows are bad."""

import numpy as np
import pandas as pd
import pytest

from fedquilt.client.hospital.holdings import read_holdings
from fedquilt.client.hospital.settings import SiteSettings
from fedquilt.shared_models.errors import UserError
from imaging import image_study, write_images
from support import tiny_study, tiny_tables

STUDY = tiny_study({"privacy.epsilon": 1})
ROW, PATIENT = 7, ["s006", "s007"]


def paired_tables():
    """Each patient has two subjects, and the one of `PATIENT` withholds `noise` in `ROW`."""
    tables = {name: table.astype(object) for name, table in tiny_tables(40).items()}
    subjects = tables["subjects"].assign(
        patient_id=[f"p{at // 2}" for at in range(40)], split="", withheld=""
    )
    subjects.loc[ROW, "withheld"] = "noise"
    subjects.loc[ROW - 1, "split"] = "train"
    return tables | {"subjects": subjects}


def read(folder, tables, lenient=True, study=STUDY, **settings):
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return read_holdings(SiteSettings(name="north", data=folder, **settings), study, folder, lenient)


def assert_left_out(folder, tables, ids, **settings):
    with pytest.raises(UserError):
        read(folder / "strict", tables, False, **settings)
    sound = {name: table[~table["subject_id"].isin([*ids, ""])] for name, table in tables.items()}
    found, expected = read(folder / "bad", tables, **settings), read(folder / "sound", sound, **settings)
    assert found.fingerprint == expected.fingerprint
    assert found.left_out
    assert not expected.left_out


@pytest.mark.parametrize(
    ("name", "column", "cell"),
    [
        ("labs", "sugar", "high"),
        ("labs", "sugar", "1e99"),
        ("scan", "side", "both"),
        ("subjects", "label", "unsure"),
        ("subjects", "split", "spare"),
        ("subjects", "split", "test"),
        ("subjects", "withheld", "nosie"),
        ("subjects", "subject_id", ""),
        ("subjects", "subject_id", "s006"),
    ],
)
def test_a_bad_cell_takes_its_whole_patient_and_nobody_else(tmp_path, name, column, cell):
    tables = paired_tables()
    tables[name].loc[ROW, column] = cell
    assert_left_out(tmp_path, tables, PATIENT)


@pytest.mark.parametrize("name", ["subjects", "labs"])
def test_a_repeated_id_takes_its_patient(tmp_path, name):
    tables = paired_tables()
    tables[name] = pd.concat([tables[name], tables[name].loc[[ROW]]])
    assert_left_out(tmp_path, tables, PATIENT)


def test_an_id_that_two_patients_share_takes_both(tmp_path):
    tables = paired_tables()
    tables["subjects"].loc[ROW, "subject_id"] = "s020"
    assert_left_out(tmp_path, tables, [*PATIENT, "s020", "s021"])


def test_a_measurement_without_an_id_takes_nobody(tmp_path):
    tables = paired_tables()
    tables["labs"].loc[ROW, "subject_id"] = ""
    assert_left_out(tmp_path, tables, [])


def test_visits_that_tie_take_their_patient(tmp_path):
    tables = paired_tables()
    tables["subjects"] = pd.concat([tables["subjects"], tables["subjects"].loc[[ROW]]]).assign(visit=1)
    assert_left_out(tmp_path, tables, PATIENT, mappings={"tiny": {"subjects": {"latest": "visit"}}})


@pytest.mark.parametrize("name", ["subjects", "labs"])
def test_files_that_disagree_on_a_subject_take_its_patient(tmp_path, name):
    tables = paired_tables()
    tables["more"] = tables[name].loc[[ROW, 39]].assign(sugar=[0, tables["labs"].loc[39, "sugar"]])
    tables[name] = tables[name].drop(39)
    files = {"file": [f"{name}.csv", "more.csv"]}
    mapping = {"subjects": files} if name == "subjects" else {"modalities": {name: files}}
    assert_left_out(tmp_path, tables, PATIENT, mappings={"tiny": mapping})


def test_faults_of_many_kinds_and_the_only_holder_of_a_modality(tmp_path):
    tables = paired_tables()
    tables["subjects"].loc[[0, 2], "withheld"] = ["lbas", "scna"]
    tables["subjects"].loc[4, "label"] = "unsure"
    tables["scan"] = tables["scan"].loc[[ROW]].assign(side="both")
    found = read(tmp_path, tables)
    assert found.cohort.roster.ids.tolist() == [f"s{number:03}" for number in range(8, 40)]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda labs: labs.drop(columns="salt"), "no column 'salt'"),
        (lambda labs: labs.assign(sugar="high"), "'high' is not a number"),
        # One patient's decimal comma must not silently take out the others.
        (lambda labs: labs.assign(sugar=["1,5"] + ["1.234"] * 20 + ["1"] * 19, salt=1), "ambiguous"),
    ],
)
def test_a_fault_of_the_whole_file_is_still_an_error(tmp_path, change, words):
    tables = paired_tables()
    with pytest.raises(UserError, match=words):
        read(tmp_path, tables | {"labs": change(tables["labs"])})


def test_an_unreadable_image_takes_its_patient(tmp_path, feature_cache):
    write_images(tmp_path, 5)
    next((tmp_path / "photo").glob("s1.*")).write_bytes(b"not an image")
    next((tmp_path / "photo").glob("s3.*")).rename(tmp_path / "photo" / "s3.bmp")
    cohort = read(tmp_path, {}, study=image_study(stage=1)).cohort
    assert cohort.roster.ids.tolist() == ["s0", "s2", "s4"]
    assert np.isfinite(cohort.values["photo"]).all()
