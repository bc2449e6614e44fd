import pytest

from fedquilt.client.data.cohort import TEST, UNASSIGNED, UNLABELLED
from fedquilt.client.data.reader import read_roster
from fedquilt.shared_models.errors import UserError


def test_optional_columns(folder, study):
    subjects = (
        "subject_id,Patient ID,label,site,split,withheld\n"
        "d,NA,,St  Mary,,none\n"
        "b,p,Ill,st mary,,\n"
        "a,p,well,St  Mary,Test,Scan | labs\n"
        "c,NA,ill,NA,,scan\n"
    )
    roster = read_roster(folder(subjects=subjects), study)
    assert roster.ids.tolist() == ["a", "b", "c", "d"]
    assert roster.patients.tolist() == ["p", "p", "c", "d"]
    assert roster.labels.tolist() == [0, 1, 1, UNLABELLED]
    assert roster.sites.tolist() == ["St Mary", "St Mary", "NA", "St Mary"]
    assert roster.splits.tolist() == [TEST, TEST, UNASSIGNED, UNASSIGNED]
    assert roster.withheld.tolist() == [[True, True], [True, True], [False, True], [False, False]]


@pytest.mark.parametrize(
    ("subjects", "message"),
    [
        ("subject_id,label\n", "lists no subject"),
        ("subject_id,diagnosis\na,ill", "no column 'label'"),
        ("subject_id,label\na,il", "row 2, column 'label'.*Did you mean 'ill'"),
        ("subject_id,label,split\na,ill,valid", "row 2, column 'split'.*'validation'"),
        ("subject_id,label,withheld\na,ill,\nb,ill,lab", "row 3, column 'withheld'.*Did you mean 'labs'"),
        ("subject_id,label,patient_id,split\na,ill,p,train\nb,ill,p,test", "row 2.*patient 'p'.*row 3"),
        ("subject_id,label,withhold\na,ill,labs", "'withhold' looks like a record of consent"),
        ("subject_id,label,witheld\na,ill,labs", "'witheld' looks like"),
        ("subject_id,label,no_consent\na,ill,labs", "'no_consent' looks like"),
    ],
)
def test_a_fault_is_named(folder, study, subjects, message):
    with pytest.raises(UserError, match=f"subjects.csv.*{message}"):
        read_roster(folder(subjects=subjects), study)


def test_other_columns_are_ignored(folder, study):
    roster = read_roster(folder(subjects="subject_id,label,weight,width,consent_date\na,ill,1,2,3"), study)
    assert roster.sites is None
    assert not roster.withheld.any()
