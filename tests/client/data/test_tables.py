import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fedquilt.client.data import formats, tables
from fedquilt.shared_models.errors import UserError

CLEAN = "subject_id,chol,fbs\n007,5.25,yes\n1E5,6,no\nc,,no\n"
FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "semicolons with points": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": 'Export of "labs; 2024,,\n\n' + CLEAN,
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", " , "),
    "case": "Subject ID,CHOL,Fbs\n007,5.25,YES\n1E5,6,No\nc,NA,no",
    "reordered": 'fbs,note,subject_id,chol\nno,"a,\nb",c,NaN\nno,,1E5,6.0\nyes,,007,"5,25"\n',
    "missing code": CLEAN.replace("c,,", "c,0.0,"),
    "missing marker": CLEAN.replace("c,,", "c,?,"),
    "full-width digits": CLEAN.replace("5.25", "\uff15\uff0e\uff12\uff15"),
    "censored": CLEAN.replace("5.25", "<5.25").replace(",6,", ",>= 6,"),
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_a_form_reads_as_the_clean_file(read, text):
    assert_array_equal(read(labs=text).values["labs"], [[5.25, 1], [6, 0], [np.nan, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header .* empty"),
        ("id,chol,fbs\n", "no header with a 'subject_id'"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.encode("utf-16-le"), "not UTF-8"),
        ((CLEAN + "é,1,no").encode("cp1252"), "not UTF-8"),
        (CLEAN.replace("fbs", "fbz"), "no column 'fbs'.*'fbz'"),
        ("subject_id,chol,fbs,Chol\nc,1,no,2", "columns 2, 4 have the same name"),
        (CLEAN + "\n007,1,no", "row 6, column 'subject_id': '007' is also in row 2"),
        (CLEAN + ",1,no", "row 5, column 'subject_id': the id is empty"),
        (CLEAN.replace("5.25", "5,25"), "row 2: the row does not have one cell"),
        (CLEAN.replace("6,no", "6"), "row 3: the row does not have one cell"),
        (CLEAN.replace(",6,", ',"6,'), "row 3: a quoted cell"),
        (CLEAN.replace(",6,", ",high,"), "row 3, column 'chol': 'high' is not a number"),
        (CLEAN.replace(",6,", ",inf,"), "row 3, column 'chol': 'inf' is not a number"),
        (CLEAN.replace(",6,", ",1e999,"), "row 3, column 'chol': '1e999' is not a number"),
        (CLEAN.replace(",6,", ",1_0,"), "row 3, column 'chol': '1_0' is not a number"),
        (CLEAN.replace(",6,", ',"1,234",'), "row 3, column 'chol': '1,234' is ambiguous"),
        (CLEAN.replace(",6,", ",6\u200b,"), r"'6\\u200b' is not a number"),
        ("subject_id;chol;fbs\nc;1.234;no", "'1.234' is ambiguous"),
        (CLEAN.replace("yes", "yess"), "row 2, column 'fbs': 'yess' .* Did you mean 'yes'"),
    ],
)
def test_a_fault_is_named(read, text, message):
    with pytest.raises(UserError, match=f"labs.csv.*{message}"):
        read(labs=text)


@pytest.mark.parametrize("limit", ["MOST_BYTES", "MOST_COLUMNS", "MOST_CELLS"])
def test_limits_are_refused(folder, monkeypatch, limit):
    monkeypatch.setattr(tables, limit, 2)
    with pytest.raises(UserError, match="larger than a table may be"):
        formats.read_table(folder(labs=CLEAN) / "labs.csv")


def test_rows_keep_their_numbers_across_blocks(folder, monkeypatch):
    monkeypatch.setattr(formats, "_CELLS_PER_BLOCK", 3)
    table = formats.read_table(folder(labs="title\n" + CLEAN + "\nd,1,no\n") / "labs.csv")
    assert table.ids.tolist() == ["007", "1E5", "c", "d"]
    assert table.rows.tolist() == [3, 4, 5, 7]
