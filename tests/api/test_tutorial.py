import re
from pathlib import Path

import joblib
import pytest

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"


@pytest.mark.filterwarnings("ignore:There is no DataFrame")
def test_the_tutorials_own_code_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "tutorial"}
    with joblib.parallel_config(backend="sequential"):
        for block in re.findall(r"^```python\n(.*?)^```", PAGE.read_text(encoding="utf-8"), re.M | re.S):
            exec(compile(block, PAGE.name, "exec"), names)
    assert min(names[run].metrics["test"]["auc"] for run in ("run", "own")) > 0.7
    assert names["prediction"].table["prediction"].tolist() == ["control", "case"]
    assert (names["comparison"].variants.query("metric == 'auc'")["difference"] < 0).all()
    assert len(names["rules"].table) == len(names["sweep"].overall) == 2
    assert all(Path(file).is_file() for file in ("run/report.html", "b.html", "sweep/sweep.png"))
