import json

import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal

from exports import cohort_of, mapped_study, write_files
from fedquilt.client.data.mapping import load_mapping
from fedquilt.client.data.reader import read_cohort, read_for_prediction, read_roster
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.study import Protocol, dump_study, load_study
from fedquilt.simulations.partition import load_sites

LABS = {"labs": {"columns": {"temp": {}, "sex": {"categories": ["female", "male"]}}}}
TWO = {"labs": {"columns": ["x"]}, "scan": {"columns": ["y"]}}
SUBJECTS = "subject_id,label\n001,well\n002,ill\n"
OWN = {
    "id": "MRN",
    "id_pattern": r"H-(\d+)",
    "id_digits": 3,
    "missing": ["x"],
    "subjects": {"file": "dx.csv", "columns": {"label": {"column": "Dx", "values": {0: "well", 1: "ill"}}}},
    "modalities": {
        "labs": {
            "file": "lab_*.txt",
            "columns": {
                "temp": {"column": "TempF", "factor": 5 / 9, "offset": -160 / 9, "missing": [999]},
                "sex": {"values": {"W": "female", "M": "male", "U": None}},
            },
        }
    },
}
OWN_FILES = {
    "dx.csv": "MRN,Dx\nH-1,0\nH-2,1.0\nH-3,x\n",
    "lab_2024.txt": "MRN;temp;TempF;Sex\nH-1;0;98,6;w\nH-2;0;999;M\nH-3;0;x;U\n",
}
OWN_VALUES = [[37, 0], [nan, 1], [nan, nan]]


def test_a_site_maps_its_files_names_spellings_codes_and_units(tmp_path):
    protocol = Protocol.model_validate_json(mapped_study(None, LABS).protocol_json())
    folder, mapping = write_files(tmp_path, OWN_FILES), load_mapping(OWN)
    cohort = read_cohort(folder, protocol, read_roster(folder, protocol, mapping=mapping), mapping=mapping)
    assert cohort.roster.ids.tolist() == ["001", "002", "003"]
    assert cohort.roster.labels.tolist() == [0, 1, -1]
    assert_allclose(cohort.values["labs"], OWN_VALUES)


def test_a_mapping_is_saved_with_the_study_and_never_sent(tmp_path):
    study = mapped_study(tmp_path, LABS, OWN | {"sites": {"north": {"folder": "n"}}})
    assert study.protocol_json() == mapped_study(None, LABS).protocol_json()
    assert (
        load_study(write_files(tmp_path, {"s.yaml": dump_study(study)}) / "s.yaml").mapping == study.mapping
    )


def test_prediction_reads_the_export_the_plain_layout_and_another_mapping(tmp_path):
    study = mapped_study(None, LABS, OWN)
    export = write_files(tmp_path / "export", OWN_FILES | {"dx.csv": "MRN\nH-1\n"})
    assert_allclose(read_for_prediction(export, study).values["labs"], OWN_VALUES)
    plain = write_files(tmp_path / "plain", {"labs.csv": "subject_id,temp,sex\n7,37,male\n"})
    for source in plain, {"labs": pd.read_csv(plain / "labs.csv")}:
        cohort = read_for_prediction(source, study)
        assert (cohort.roster.ids.tolist(), cohort.values["labs"].tolist()) == (["7"], [[37, 1]])
    other = load_mapping(
        {"modalities": {"labs": {"columns": {"temp": {"offset": 1}, "sex": {"absent": True}}}}}
    )
    cohort = read_for_prediction(plain, study, mapping=other)
    assert_array_equal(cohort.values["labs"], [[38, nan]])
    assert "units are converted" in cohort.notes[0]
    misspelt = load_mapping({"modalities": {"labs": {"columns": {"temp": "TempF"}}}})
    with pytest.raises(UserError, match="no column 'TempF', which the mapping gives for 'temp'"):
        read_for_prediction(plain, study, mapping=misspelt)


def test_a_wide_table_applies_consent_from_every_visit(tmp_path):
    text = "id,seen,label,withheld,x,y\na,1,well,scan,1,?!\na,2,ill,,2,?!\nb,1,well,,3,4\n"
    study = mapped_study(
        write_files(tmp_path, {"all.csv": text}), TWO, {"file": "all.csv", "id": "id", "latest": "seen"}
    )
    cohort = cohort_of(study)
    assert cohort.roster.labels.tolist() == [1, 0]
    assert_array_equal([cohort.values["labs"], cohort.values["scan"]], [[[2], [3]], [[nan], [4]]])
    write_files(tmp_path, {"all.csv": "id,seen,y\nc,1,5\n"})
    assert read_for_prediction(tmp_path, study).present.tolist() == [[False, True]]


def test_consent_is_mapped_and_never_passed_over(tmp_path):
    files = {
        "dx.csv": "subject_id,label,withholds\na,well,Y\nb,ill,N\n",
        "labs.csv": "subject_id,x\na,1\nb,2\n",
    }
    consent = {"withheld": {"column": "withholds", "values": {"y": "labs", "n": None}}}
    study = mapped_study(
        write_files(tmp_path, files), TWO, {"subjects": {"file": "dx.csv", "columns": consent}}
    )
    for read in cohort_of, lambda study: read_for_prediction(tmp_path, study):
        assert_array_equal(read(study).values["labs"], [[nan], [2]])
        write_files(tmp_path, {"subjects.csv": "subject_id,withheld\nb,labs\n"})
        with pytest.raises(UserError, match="Move the column there"):
            read(study)
        (tmp_path / "subjects.csv").unlink()


def test_a_folder_per_site_with_its_own_ids_mapping_and_policy(tmp_path):
    files = {f"{site}/subjects.csv": "subject_id,label,split\n1,well,train\n2,ill,train\n" for site in "abc"}
    files |= {
        "a/labs.csv": "subject_id,x\n1,1\n",
        "b/blood.csv": "subject_id,X2\n1,2\n",
        "c/labs.csv": b"\xff",
    }
    own = {"modalities": {"labs": {"file": "blood.csv", "columns": {"x": {"column": "X2", "factor": 10}}}}}
    mapping = {"folder": "{site}", "sites": {"b": own}}
    policy = {"withhold": {"c": ["labs"]}}
    with pytest.raises(UserError, match="local_ids"):
        load_sites(mapped_study(write_files(tmp_path, files), TWO, mapping, simulation=policy))
    study = mapped_study(tmp_path, TWO, mapping | {"local_ids": True}, simulation=policy)
    sites = load_sites(study).cohorts
    assert sites["b"].roster.ids.tolist() == ["b-1", "b-2"]
    assert [sites[site].values["labs"][0, 0] for site in "ab"] == [1, 20]
    assert not sites["c"].values


def test_one_site_of_a_shared_file_has_other_units(tmp_path):
    files = {
        "subjects.csv": "subject_id,label,site\na,well,North\nb,ill,south\n",
        "labs.csv": "subject_id,x\na,1\nb,1\n",
    }
    own = {"modalities": {"labs": {"columns": {"x": {"factor": 18}}}}}
    study = mapped_study(write_files(tmp_path, files), TWO, {"sites": {"north": own}})
    for cohort in cohort_of(study), read_for_prediction(tmp_path, study):
        assert dict(zip(cohort.roster.ids, cohort.values["labs"][:, 0], strict=True)) == {"a": 18, "b": 1}
    with pytest.raises(UserError, match="no subject at 'east'"):
        cohort_of(mapped_study(tmp_path, TWO, {"sites": {"east": own}}))
    (tmp_path / "subjects.csv").unlink()
    with pytest.raises(UserError, match="no site is known"):
        read_for_prediction(tmp_path, study)


def test_a_sites_file_may_not_hold_another_sites_subject(tmp_path):
    files = {
        "subjects.csv": "subject_id,label,site\n1,well,a\n2,ill,b\n",
        "labs_a.csv": "subject_id,x\n2,1\n",
    }
    with pytest.raises(UserError, match="subjects of other sites: 1 id"):
        cohort_of(
            mapped_study(
                write_files(tmp_path, files), TWO, {"modalities": {"labs": {"file": "labs_{site}.csv"}}}
            )
        )


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        ("x\n001,1\n002,3", "y\n002,4\n001,2", [[1, 2], [3, 4]]),
        ("x,y\n001,1,2", "y,x\n002,4,3", [[1, 2], [3, 4]]),
        ("x,y\n001,1,2", "x,why\n002,3,4", "part2.csv has no column 'y'"),
        ("x\n001,1", "x\n002,3", "has no column 'y'"),
        ("x,y\n001,1,2", "x,y\n001,1,5", "part2.csv, row 2, column 'y'.*different value"),
    ],
)
def test_a_modality_in_several_files(tmp_path, first, second, result):
    files = {
        "subjects.csv": SUBJECTS,
        "part1.csv": f"subject_id,{first}",
        "part2.csv": f"subject_id,{second}",
    }
    study = mapped_study(write_files(tmp_path, files), {"labs": {"columns": ["x", "y"], "file": "part*.csv"}})
    if isinstance(result, str):
        with pytest.raises(UserError, match=result):
            cohort_of(study)
    else:
        assert cohort_of(study).values["labs"].tolist() == result


@pytest.mark.parametrize(
    ("dates", "keys", "result"),
    [
        (("2024-01-31", "2023-12-01 10:00", ""), {}, 0),
        (("9", "10", "NA"), {}, 1),
        (("01/02/2024", "02/01/2024", "13/01/2024"), {}, 0),
        (("01/02/2024", "02/01/2024", "01/13/2024"), {}, 1),
        (("3 Feb 2024", "4 Jan 2024", "5 Mar 2023"), {}, 0),
        (("01/02/24", "02/01/24", ""), {"date_format": "%m/%d/%y"}, 1),
        (("5", "5", "1"), {"ties": "last"}, 1),
        (("01/02/2024", "02/01/2024", ""), {}, "row 2, column 'seen': '01/02/2024' is ambiguous"),
        (("2024-01-31", "soon", ""), {}, "row 3, column 'seen': 'soon' is not a date"),
        (("5", "5", "1"), {}, "has a visit as late"),
        (("1", "2", "3"), {"latest": None}, "'001' is also in row 2.*latest"),
    ],
)
def test_the_latest_visit(tmp_path, dates, keys, result):
    rows = "".join(f"001,{date},{index}\n" for index, date in enumerate(dates))
    subjects = "subject_id,label,withheld\n001,well,\n002,ill,labs\n"
    write_files(
        tmp_path, {"subjects.csv": subjects, "labs.csv": f"subject_id,seen,x\n{rows}002,?!,1\n002,?!,1\n"}
    )
    study = mapped_study(tmp_path, TWO, {"modalities": {"labs": {"latest": "seen"} | keys}})
    if isinstance(result, str):
        with pytest.raises(UserError, match=result):
            cohort_of(study)
    else:
        assert cohort_of(study).values["labs"][0, 0] == result


def test_one_hot_labels_and_lists_of_splits(tmp_path):
    lists = json.dumps({"train": [1], "test": ["2"]})
    write_files(tmp_path, {"subjects.csv": "subject_id,well,ill\n1,1,0\n2,,1.0\n3,0,0\n", "s.json": lists})
    columns = {"label": {"one_hot": ["well", "ill"]}, "split": {"lists": "s.json"}}
    study = mapped_study(tmp_path, TWO, {"subjects": {"columns": columns}})
    roster = cohort_of(study).roster
    assert (roster.labels.tolist(), roster.splits.tolist()) == ([0, 1, -1], [0, 2, -1])
    write_files(tmp_path, {"subjects.csv": "subject_id,well,ill\n1,1,1\n2,0,7\n"})
    with pytest.raises(UserError, match=r"'well \+ ill' is not one of the study's classes, nor is 'ill=7'"):
        cohort_of(study)


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"file": "../a.csv"}, "leaves the data folder"),
        ({"folder": "/data"}, "leaves the data folder"),
        ({"subjects": {"columns": {"split": {"lists": "C:\\a.json"}}}}, "leaves the data folder"),
        ({"modalities": {"lab": {}}}, "Did you mean 'labs'"),
        (
            {"sites": {"a": {"modalities": {"labs": {"columns": {"tmp": "T"}}}}}},
            "sites.a.*Did you mean 'temp'",
        ),
        ({"modalities": {"labs": {"columns": {"sex": {"factor": 2}}}}}, "only a number"),
        ({"id_pattern": r"\d+"}, "one pair of round brackets"),
        ({"numbered": True}, "one wide 'file'"),
    ],
)
def test_a_wrong_mapping_is_refused(mapping, message):
    with pytest.raises(UserError, match=message):
        mapped_study(None, LABS, mapping)


@pytest.mark.parametrize("name", ["../outside", "*", "./labs"])
def test_a_modalitys_name_reaches_no_other_file(tmp_path, name):
    table = "subject_id,x\n001,1\n"
    write_files(tmp_path, {"data/subjects.csv": SUBJECTS, "data/labs.csv": table, "outside.csv": table})
    assert not cohort_of(mapped_study(tmp_path / "data", {name: {"columns": ["x"]}})).values
    with pytest.raises(UserError, match="leaves the data folder"):
        mapped_study(None, {"labs": {"columns": ["x"], "file": "../outside.csv"}})
