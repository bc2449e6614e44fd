import numpy as np
import pandas as pd
import pytest

from exports import mapped_study, write_files
from fedquilt.client.data.faults import DataError
from fedquilt.client.data.site_check import check_site
from fedquilt.simulations.inspection import inspect
from fedquilt.simulations.partition import load_sites

INDEX = np.arange(90)
ILL, SITE = INDEX % 2, np.array(["a", "b", "c"])[INDEX % 3]
WEIGHT = np.random.default_rng(0).normal(75, 10, 90).round(1)


def notes_on(folder, values, column=None):
    pd.DataFrame({"subject_id": INDEX, "label": np.array(["well", "ill"])[ILL], "site": SITE}).to_csv(
        folder / "subjects.csv"
    )
    pd.DataFrame({"subject_id": INDEX, "x": values, "other": WEIGHT}).to_csv(folder / "labs.csv")
    study = mapped_study(folder, {"labs": {"columns": {"x": column, "other": {}}}})
    return "\n".join(inspect(load_sites(study), study).notes), study


@pytest.mark.parametrize(
    ("values", "column", "note"),
    [
        (np.where(INDEX < 4, 0, WEIGHT), None, "missing value: 0 in 'x' (4)"),
        (np.where(INDEX < 2, -4, INDEX % 5), None, "missing value: -4 in 'x' (2)"),
        (np.where(INDEX < 2, -9999, WEIGHT - 75), None, "missing value: -9999 in 'x' (2)"),
        (np.where(INDEX < 1, 999, WEIGHT), None, "missing value: 999 in 'x' (1)"),
        (np.where(SITE == "b", 2.2, 1) * WEIGHT, None, "other units: 'x' at b (median"),
        (np.where(SITE == "c", 0.01, 1) * WEIGHT, {"range": [30, 200], "unit": "kg"}, "has 30 to 200 kg"),
        (WEIGHT - 100 * ILL, None, "label away: 'x' (AUC 1.00"),
        (np.where(ILL, WEIGHT, np.nan), None, "label away: 'x' (by whether it is filled in"),
        (np.where(ILL, "q", np.where(INDEX < 40, "p", "r")), {"categories": [*"pqr"]}, "label away: 'x'"),
    ],
)
def test_a_suspect_column_is_pointed_out(tmp_path, values, column, note):
    notes, _ = notes_on(tmp_path, values, column)
    assert note in notes
    assert "'other'" not in notes


@pytest.mark.parametrize(
    "values", [INDEX % 7 - 3, INDEX % 3 - 1, INDEX // 45 * 2 - 1, INDEX % 11, INDEX + 10, WEIGHT + 10 * ILL]
)
def test_an_ordinary_column_is_not(tmp_path, values):
    assert "'x'" not in notes_on(tmp_path, values)[0]


def test_one_site_is_checked_against_the_studys_ranges(tmp_path):
    _, study = notes_on(tmp_path, WEIGHT / 18, {"range": [40, 400], "unit": "mg/dL"})
    assert any(
        "'x' at north" in note and "mg/dL" in note for note in check_site(tmp_path, study, site="north")
    )
    assert check_site(tmp_path, study, modalities=()) == ()


def test_all_faults_come_in_one_pass(tmp_path):
    files = {
        "subjects.csv": "subject_id,label,split\na,well,\nb,il,\nc,ill,later\n",
        "labs.csv": "subject_id,x,sex\na,high,m\nb,1,f\nb,2,f\n",
        "scan.csv": "subject_id,y\nA,1\n",
        "photo/a.png": "",
    }
    labs = {"columns": {"x": {}, "sex": {"categories": ["male"]}, "z": {}}}
    modalities = {"labs": labs, "scan": {"columns": ["y"]}, "photo": {"kind": "image"}}
    study = mapped_study(write_files(tmp_path, files), modalities, simulation={"sites": 1})
    expected = [
        "'il'",
        "'later'",
        "no column 'z'",
        "also in row",
        "'high'",
        "nor is 'f'",
        "no id is",
        "a.png",
    ]
    for check in lambda: load_sites(study), lambda: check_site(tmp_path, study):
        with pytest.raises(DataError, match="has 8 faults") as raised:
            check()
        assert all(part in fault for part, fault in zip(expected, raised.value.faults, strict=True))
