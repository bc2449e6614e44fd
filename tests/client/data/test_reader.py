import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from fedquilt.client.data import modalities, sources
from fedquilt.client.data.reader import read_cohort, read_for_prediction, read_roster
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.study import vary
from support import tiny_study, tiny_tables

LABS = "subject_id,chol,fbs\n"
WITHHOLDING = "subject_id,label,withheld\na,well,\nb,ill,labs\n"


def test_no_row_an_empty_row_and_no_file_are_absence(read):
    cohort = read(labs=LABS + "007,5,\n1E5,0,NA\n")
    assert cohort.present.tolist() == [[True, False], [False, False], [False, False]]
    assert list(cohort.values) == ["labs"]
    assert "scan.csv, so no subject has scan" in cohort.notes[0]


def test_notes_count_what_is_odd(read):
    cohort = read(subjects="subject_id,label\na,\nb,ill\n", labs=LABS + "a,50,no\nB,5,no\nx,?!,no\n")
    assert_array_equal(cohort.values["labs"], [[50, 0], [nan, nan]])
    assert "1 id ('a')" in cohort.notes[0]
    assert "2 ids ('B', 'x')" in cohort.notes[1]
    assert "1 in 'chol'" in cohort.notes[2]


def test_a_file_without_values_is_noted(read):
    assert "labs.csv has no values" in read(labs=LABS).notes[0]


def test_a_file_with_no_known_id_is_refused(read):
    with pytest.raises(UserError, match=r"no id is among the subjects.*'7'.*'007'"):
        read(labs=LABS + "7,5,no\n")


def test_other_takes_undeclared_categories(read, study):
    study = vary(study, {"modalities.labs.columns.fbs.other": True})
    assert_array_equal(read(study, labs=LABS + "007,,maybe\nc,,NA\n").values["labs"][:, 1], [2, nan, nan])


@pytest.mark.parametrize("row", ["", "b,999,yes", "b,x,y", "b,1,2,3,4", "b,1,no\nb,2,no", 'b,"2,5",no'])
def test_a_withheld_row_changes_nothing(read, row):
    cohort = read(subjects=WITHHOLDING, labs=f"{LABS}a,1.234,no\n{row}\n", scan="subject_id,volume\na,1")
    assert_array_equal(cohort.values["labs"], [[1.234, 0], [nan, nan]])
    assert cohort.notes == ()


def test_a_file_with_no_allowed_subject_is_not_opened(read):
    cohort = read(subjects=WITHHOLDING, labs=b"\xff", allowed=np.array([[False, False], [True, False]]))
    assert (cohort.values, cohort.notes) == ({}, ())


def test_consent_in_a_modality_file_is_not_ignored(read):
    with pytest.raises(UserError, match="applies only in subjects"):
        read(scan="subject_id,volume,withheld\nc,1,scan")


def test_files_are_found_in_any_case_and_other_forms_are_named(read, tmp_path):
    (tmp_path / "Scan.TSV").write_text("subject_id\tvolume\nc\t3\n")
    assert_array_equal(read().values["scan"], [[nan], [nan], [3]])
    (tmp_path / "labs.xls").touch()
    with pytest.raises(UserError, match=r"labs\.xls is not in a form"):
        read()


def test_dataframes_read_as_files_do(study):
    labs = {"chol": pd.array([0, 5, None], "Int64"), "FBS": pd.Categorical(["yes", None, "no"])}
    frames = {
        "subjects": pd.DataFrame({"subject_id": [3, 1, 2], "label": ["ill", "well", None]}),
        "labs": pd.DataFrame(labs, pd.Index([1, 2, 3], name="subject_id")),
        "scan": pd.DataFrame({"subject_id": [2.0, nan], "volume": [0.1, nan]}),
    }
    cohort = read_cohort(frames, study, read_roster(frames, study))
    assert cohort.roster.labels.tolist() == [0, -1, 1]
    assert_array_equal(cohort.values["labs"], [[nan, 1], [5, nan], [nan, 0]])
    assert_array_equal(cohort.values["scan"], [[nan], [0.1], [nan]])


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ({"scan": pd.DataFrame({"subject_id": ["a"], "volume": [np.inf]})}, "row 0, column 'volume': 'inf'"),
        ({"scan": pd.DataFrame({"subject_id": ["a"], "volume": ["big"]})}, "'big' is not a number"),
        ({"scan": pd.DataFrame({"volume": [1]})}, "no column 'subject_id'"),
        ({"scans": pd.DataFrame()}, "Did you mean 'scan'"),
        ({"scan": [1]}, "Pass a pandas DataFrame"),
        ({}, "DataFrame 'labs', DataFrame 'scan'"),
    ],
)
def test_dataframes_are_validated(study, frames, message):
    with pytest.raises(UserError, match=message):
        read_for_prediction(frames, study)


def test_prediction_keeps_order_and_consent_and_ignores_labels(folder, study):
    source = folder(
        subjects="subject_id,patient_id,label,split,withheld\nz,p,?,?,labs\na,p,?,?,\n",
        labs=LABS + "n,2,no\na,garbage,no\n",
        scan="subject_id,volume\nm,1\nn,2\nz,3\n",
    )
    cohort = read_for_prediction(source, study)
    assert cohort.roster.ids.tolist() == ["z", "a", "n", "m"]
    assert cohort.present.tolist() == [[False, True], [False, False], [True, True], [False, True]]
    assert "2 ids ('n', 'm')" in cohort.notes[0]


def test_prediction_needs_a_modality_and_no_subjects(folder, study):
    (folder() / "subjects.csv").unlink()
    with pytest.raises(UserError, match=r"labs\.csv, .*scan\.csv"):
        read_for_prediction(folder(), study)
    assert read_for_prediction(folder(scan="subject_id,volume\nq,1"), study).roster.ids.tolist() == ["q"]


def test_reading_imports_nothing_heavy():
    code = (
        "import sys, fedquilt.client.data.draft;"
        "assert not {'torch', 'flwr', 'sklearn', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_prediction_reads_each_modality_before_it_opens_the_next(monkeypatch):
    study, tables, events = tiny_study(), tiny_tables(6), []
    tables = {"labs": tables["labs"][:2], "scan": tables["scan"], "noise": tables["noise"]}

    def noting(event, function):
        return lambda *arguments: events.append(event) or function(*arguments)

    monkeypatch.setattr(sources, "frame_table", noting("open", sources.frame_table))
    monkeypatch.setattr(modalities, "read_measurements", noting("read", modalities.read_measurements))
    cohort = read_for_prediction(tables, study)
    assert events == ["open", "read"] * 3
    assert cohort.roster.ids.tolist() == tables["noise"]["subject_id"].tolist()
    assert cohort.values["labs"][:2, 0].tolist() == tables["labs"]["sugar"].tolist()
    assert cohort.present[:, 0].tolist() == [True] * 2 + [False] * 4
