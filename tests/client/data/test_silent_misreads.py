"""Exports that could be read wrongly, or in part, without a word."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

import fedquilt
from exports import cohort_of, mapped_study, write_dicom, write_files, write_plink
from fedquilt.client.data import survey
from fedquilt.client.data.reader import read_for_prediction
from fedquilt.shared_models.errors import UserError
from imaging import speckle

LABS = {"labs": {"columns": ["x", "y"]}}
SUBJECTS = {"subjects.csv": "subject_id,label\na,well\nb,ill\nc,ill\n"}
YEARLY = {"modalities": {"labs": {"file": "lab_*.csv", "latest": "seen"}}}


def visits(*rows):
    return "\n".join(["subject_id,seen,x,y", *rows])


def test_the_latest_visit_is_found_across_files(tmp_path):
    files = {
        "lab_1.csv": visits("a,2024-03-01,1,", "b,2022-01-01,?!,9", "c,2023-01-01,5,6"),
        "lab_2.csv": visits("c,2023-01-01,5,6", "b,2023-01-01,3,4", "a,2023-03-01,1,9"),
        "lab_3.csv": visits("a,2020-01-01,9,9"),
    }
    study = mapped_study(write_files(tmp_path, SUBJECTS | files), LABS, YEARLY)
    cohort = cohort_of(study)
    assert_array_equal(cohort.values["labs"], [[1, nan], [3, 4], [5, 6]])
    assert cohort.notes == ()
    write_files(tmp_path, {"lab_3.csv": visits("c,2023-01-01,5,7")})
    with pytest.raises(UserError, match="gives 'c' a different value"):
        cohort_of(study)


@pytest.mark.parametrize(
    ("earlier", "later", "form"), [("12.2023", "01.2024", "%m.%Y"), ("091523", "013124", "%m%d%y")]
)
def test_a_date_is_not_taken_for_a_visits_number(tmp_path, earlier, later, form):
    write_files(tmp_path, SUBJECTS | {"lab_1.csv": visits(f"a,{earlier},1,1", f"a,{later},2,2")})
    with pytest.raises(UserError, match="date_format"):
        cohort_of(mapped_study(tmp_path, LABS, YEARLY))
    assert cohort_of(mapped_study(tmp_path, LABS, YEARLY | {"date_format": form})).values["labs"][0, 0] == 2


def test_a_listed_file_that_is_not_there_is_noted(tmp_path):
    write_files(tmp_path, SUBJECTS | {"old.csv": visits("a,,1,2"), "new.csv": visits("b,,3,4")})
    mapping = {"modalities": {"labs": {"file": ["old.csv", "nwe.csv"]}}}
    (note,) = cohort_of(mapped_study(tmp_path, LABS, mapping)).notes
    assert "not there: 'nwe.csv'" in note


def test_a_listed_refusal_that_matches_no_subject_is_shown(tmp_path):
    write_files(tmp_path, SUBJECTS | {"labs.csv": visits("c,,1,2"), "no.json": json.dumps({"labs": [*"aB"]})})
    study = mapped_study(tmp_path, LABS, {"subjects": {"columns": {"withheld": {"lists": "no.json"}}}})
    (note,) = cohort_of(study).notes
    assert "no.json: not among the subjects, so left out: 1 id ('B')" in note
    write_files(tmp_path, {"no.json": '{"labs": []}'})
    assert not cohort_of(study).roster.withheld.any()


@pytest.mark.parametrize(
    ("mapping", "encoding", "message"),
    [
        ({"folder": "{site}"}, "utf-8", "Move the column there"),
        ({"subjects": {"file": "north/subjects.csv"}}, "latin-1", "not UTF-8"),
    ],
)
def test_consent_in_a_file_that_is_not_read_is_refused(tmp_path, mapping, encoding, message):
    consent = "subject_id,name,withheld\na,é,labs\n".encode(encoding)
    write_files(tmp_path, {"north/subjects.csv": SUBJECTS["subjects.csv"], "subjects.csv": consent})
    with pytest.raises(UserError, match=message):
        cohort_of(mapped_study(tmp_path, LABS, mapping))
    write_files(tmp_path, SUBJECTS)
    assert len(cohort_of(mapped_study(tmp_path, LABS, mapping))) == 3


def test_the_sites_of_several_files(tmp_path):
    header = "subject_id,label,site\n"
    write_files(
        tmp_path,
        {"x.csv": f"{header}a,well,North\nb,ill,North\n", "y.csv": f"{header}c,ill,north\nd,ill,y\n"},
    )
    roster = cohort_of(mapped_study(tmp_path, LABS, {"subjects": {"file": "*.csv"}})).roster
    assert roster.sites.tolist() == ["North", "North", "North", "y"]
    mapping = {"subjects": {"file": "x.csv"}, "sites": {"y": {"subjects": {"file": "y.csv"}}}}
    with pytest.raises(UserError, match=r"y\.csv, row 2: it is a file of y, and this subject is at another"):
        cohort_of(mapped_study(tmp_path, LABS, mapping))


@pytest.mark.parametrize("subjects", [None, "subject_id\na\n", "subject_id,site\na,north\nb,south\n"])
def test_a_model_with_a_sites_own_mapping_predicts_from_the_plain_layout(tmp_path, subjects):
    own = {"modalities": {"labs": {"columns": {"x": {"factor": 18}}}}}
    study = mapped_study(None, LABS, {"file": "{site}_all.csv", "sites": {"north": own}})
    files = {"labs.csv": visits("a,,1,2", "b,,3,4")} | ({"subjects.csv": subjects} if subjects else {})
    cohort = read_for_prediction(write_files(tmp_path, files), study)
    assert dict(zip(cohort.roster.ids, cohort.values["labs"][:, 0], strict=True)) == {"a": 1, "b": 3}


def test_a_variant_is_never_hashed_twice_for_a_subject(tmp_path):
    study = mapped_study(write_files(tmp_path, SUBJECTS), {"dna": {"kind": "genotypes", "file": "*.bed"}})
    write_plink(tmp_path / "one.bed", [[0], [2]], ["a", "b"], ["rs1"], ["A"], ["G"])
    write_plink(tmp_path / "two.bed", [[2]], ["c"], ["rs1"], ["1"], ["2"])
    (note,) = cohort_of(study).notes
    assert "two.bed does not name its alleles by their bases" in note
    write_plink(tmp_path / "two.bed", [[2], [2]], ["c", "b"], ["RS1"], ["A"], ["G"])
    with pytest.raises(UserError, match=r"one\.bed and .*two\.bed both have 'RS1' for 'b'"):
        cohort_of(study)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("files", [None, ("scan", "echo"), ("scan/{id}.npy", "echo/{id}.dcm")])
def test_init_opens_no_withheld_image(tmp_path, monkeypatch, files):
    subjects = "subject_id,patient_id,label,withheld\na,p,well,\nb,p,ill,Scan|echo\nc,q,ill,\n"
    write_files(tmp_path, {"subjects.csv": subjects, "scan/README.txt": ""})
    for subject in "abc":
        np.save(tmp_path / "scan" / subject, speckle(0))
        write_dicom(tmp_path / "echo" / f"{subject}.dcm", speckle(0, (3, 4, 5)))
    opened = []
    for name in "array_shape", "_has_frames":
        look = getattr(survey, name)
        monkeypatch.setattr(survey, name, lambda path, look=look: opened.append(path) or look(path))
    mapping = files and {"modalities": {Path(file).parts[0]: {"file": file} for file in files}}
    study = fedquilt.init(tmp_path, tmp_path / "study.yaml", mapping=mapping)
    assert {name: each.kind for name, each in study.modalities.items()} == {"scan": "image", "echo": "volume"}
    assert {path.stem for path in opened} == {"c"}


def test_images_are_only_read_from_a_folder_of_their_own(tmp_path):
    np.save(write_files(tmp_path, SUBJECTS) / "a", speckle(0))
    assert not cohort_of(mapped_study(tmp_path, {".": {"kind": "image"}}), encode=False).values
    study = mapped_study(tmp_path, {"scan": {"kind": "image"}}, {"modalities": {"scan": {"file": "*.npy"}}})
    with pytest.raises(UserError, match=r"put \{id\} in the path"):
        cohort_of(study, encode=False)
