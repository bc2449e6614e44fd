import numpy as np
import pandas as pd
import pytest

from fedquilt.shared_models.csv_files import read_written, write_parts, write_table


def test_formulas_stay_text_and_the_rest_is_unchanged(tmp_path):
    cells = ["=1+1", "@a", "-x", " +b", "007", "-1.5", "a-b", "a\r=b", None]
    frame = pd.DataFrame({"=id": cells, "logit": -0.5})
    write_table(frame, tmp_path / "out.csv")
    written = ["'=1+1", "'@a", "'-x", "' +b", "007", "-1.5", "a-b", '"a\n=b"', ""]
    expected = "'=id,logit\n" + "".join(f"{cell},-0.5\n" for cell in written)
    assert (tmp_path / "out.csv").read_bytes().decode() == expected
    assert frame["=id"][0] == "=1+1"


def test_every_type_is_written_as_pandas_writes_it(tmp_path):
    frame = pd.DataFrame(
        {
            "double": [0.1, 1e-30, np.nan],
            "single": np.array([0.1, 1e20, np.nan], np.float32),
            "whole": [1, -2, 2**60],
            "nullable": pd.array([1, None, 3], "Int64"),
            "flag": [True, False, True],
            "text": ["a,b", 'a "b"', None],
            "mixed": [0.5, "é", (1, 2)],
        }
    )
    for part in frame, frame[:0], frame[["text"]]:
        write_table(part, tmp_path / "out.csv")
        assert (tmp_path / "out.csv").read_bytes().decode() == part.to_csv(index=False, lineterminator="\n")


def test_parts_that_are_cut_short_leave_the_earlier_file_and_nothing_else(tmp_path):
    def interrupted():
        yield pd.DataFrame({"a": [3]})
        raise KeyboardInterrupt

    write_parts([pd.DataFrame({"a": [1]}), pd.DataFrame({"a": [2]})], tmp_path / "out.csv")
    with pytest.raises(KeyboardInterrupt):
        write_parts(interrupted(), tmp_path / "out.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["a\n1\n2\n"]


def test_names_are_read_back_as_they_were_given(tmp_path):
    names = ["=1+1", "+ve", "-1", "'quoted'", "007", "NA"]
    write_table(pd.DataFrame({"name": names}), tmp_path / "out.csv")
    assert read_written(tmp_path / "out.csv")["name"].tolist() == names
