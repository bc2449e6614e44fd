import gzip
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from fedquilt.client.data import tables
from fedquilt.client.data.formats import Heading, read_table
from fedquilt.shared_models.errors import UserError

FRAME = pd.DataFrame(
    {"subject_id": ["007", "1E5", "c"], "chol": [1.234, 6, None], "fbs": ["yes", "no", "no"]}
)
WRITERS = {
    "labs.csv.gz": lambda path: FRAME.to_csv(path, index=False),
    "labs.tsv.gz": lambda path: FRAME.to_csv(path, index=False, sep="\t"),
    "labs.xlsx": lambda path: FRAME.to_excel(path, index=False, startrow=2, startcol=1),
    "labs.parquet": lambda path: FRAME.assign(nested=[[1], [], [2]]).to_parquet(path),
    "Labs.PARQUET": lambda path: FRAME.astype({"fbs": "category"}).set_index("subject_id").to_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_format_reads_as_the_clean_file(read, tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert_array_equal(read().values["labs"], [[1.234, 1], [6, 0], [np.nan, 0]])


@pytest.mark.parametrize("name", WRITERS)
def test_a_damaged_file_is_named(read, tmp_path, name):
    WRITERS[name](tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:40])
    with pytest.raises(UserError, match=f"{name} is damaged"):
        read()


def test_a_workbook_keeps_shown_zeros_and_needs_one_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    for title in "one", "two":
        sheet = book.create_sheet(title)
        sheet.append(["subject_id", "chol"])
        sheet.append([7])
        sheet["A2"].number_format = "000"
        book.save(tmp_path / f"{title}.xlsx")
    table = read_table(tmp_path / "one.xlsx")
    assert (table.ids.tolist(), table.rows.tolist(), table.ragged.any()) == (["007"], [2], False)
    with pytest.raises(UserError, match="sheets one, two"):
        read_table(tmp_path / "two.xlsx")
    assert "sheet 'two'" in read_table(tmp_path / "two.xlsx", Heading(sheet="TWO")).origin


def test_a_formula_without_a_saved_value_is_not_taken_for_empty(read, tmp_path):
    FRAME.assign(chol="=1+2").to_excel(tmp_path / "labs.xlsx", index=False)
    with pytest.raises(UserError, match=r"row 2, column 'chol': '=1\+2' is not a number"):
        read()


def test_small_files_that_unpack_past_the_limit_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MOST_BYTES", 100_000)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"0" * 60_000) * 2)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", "0" * 200_000)
    pd.DataFrame({"subject_id": ["x" * 1000] * 2000}).to_parquet(tmp_path / "a.parquet")
    for path in tmp_path.iterdir():
        assert path.stat().st_size < 20_000
        with pytest.raises(UserError, match="larger than a table may be"):
            read_table(path)


@pytest.mark.parametrize(
    "text", ["a;1,5;2\n", '(id),(x),P(y)\na,"1,5",2\n', 'y,x,id\n2,"1,5",a\n', "\na\t1,5\t2\n"]
)
def test_given_names_stand_in_for_a_header(tmp_path, text):
    (tmp_path / "a.data").write_text(text)
    table = read_table(tmp_path / "a.data", Heading(names=("id", "x", "y")))
    assert [table.text(table.require(name)).tolist() for name in ("id", "x", "y")] == [["a"], ["1,5"], ["2"]]
