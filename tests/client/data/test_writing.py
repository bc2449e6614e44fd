import pandas as pd

from fedquilt.client.data.writing import write_table


def test_formulas_stay_text_and_the_rest_is_unchanged(tmp_path):
    cells = ["=1+1", "@a", "-x", " +b", "007", "-1.5", "a-b", "a\r=b", None]
    frame = pd.DataFrame({"=id": cells, "logit": -0.5})
    write_table(frame, tmp_path / "out.csv")
    written = ["'=1+1", "'@a", "'-x", "' +b", "007", "-1.5", "a-b", '"a\n=b"', ""]
    expected = "'=id,logit\n" + "".join(f"{cell},-0.5\n" for cell in written)
    assert (tmp_path / "out.csv").read_bytes().decode() == expected
    assert frame["=id"][0] == "=1+1"
