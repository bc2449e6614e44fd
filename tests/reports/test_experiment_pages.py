import math
import re

import pandas as pd
import pytest

import fedquilt
from fedquilt.reports.forest import MOST_ROWS, Estimate, Forest
from fedquilt.shared_models.csv_files import write_table
from fedquilt.shared_models.storage import write_json


def folder_of(path, record=None, **tables):
    write_json(path / "experiment.json", {"format": 1, "trials": []} | (record or {}))
    for name, columns in tables.items():
        write_table(pd.DataFrame(columns), path / f"{name}.csv")
    return path


def answer(folder):
    page = fedquilt.report(folder).read_text(encoding="utf-8")
    return " ".join(re.sub("<.*?>", "", re.search('"answer">(.*?)</div>', page, re.S)[1]).split())


METHODS = {"method": ["federated", "local", "pooled", "svm"], "auc": [0.8, 0.7, 0.9, 0.79]}
SITES = {
    "method": [method for method in METHODS["method"] for _ in range(3)],
    "site": ["NA", "=south", "007"] * 4,
    "subjects": 50,
    "auc": [0.8, 0.6, 0.7, 0.6, 0.7, 0.65] * 2,
}


def test_a_comparisons_answer_follows_its_intervals(tmp_path):
    paired = {"metric": "auc", "low": [0.1, -0.2, -0.01], "high": [0.3, -0.05, 0.1]}
    gains = {"method": "federated", "site": SITES["site"][:3], "subjects": 50, "joined": 0.8, "alone": 0.6}
    differences = {"method": ["pooled", "local", "svm"], "value": 0.7, "difference": 0}
    tables = {"gains": gains | paired | {"gain": [0.2, -0.1, 0.05]}, "differences": differences | paired}
    (tmp_path / "variants.svg").write_text("of an earlier comparison")
    assert answer(folder_of(tmp_path, comparison=METHODS, sites=SITES, **tables)) == (
        "Joining clearly helps NA. Joining clearly harms =south. "
        "The joint model's AUC is above a site's own at 2 of 3 sites, and the mean change is +0.050. "
        "The method federated has an AUC of 0.800. "
        "It is clearly above local. It is clearly below pooled. It cannot be told apart from svm."
    )
    assert {path.stem for path in tmp_path.glob("*.svg")} == {"gains", "comparison", "differences"}


def test_without_intervals_a_comparison_claims_nothing_clear(tmp_path):
    words = answer(folder_of(tmp_path, comparison=METHODS, sites=SITES))
    assert words.startswith("There are no intervals")
    assert "at 2 of 3 sites, and the mean change is +0.050" in words
    assert "clearly" not in words


def test_a_comparison_with_local_models_gives_the_auc_within_sites(tmp_path):
    methods = METHODS | {"within_site_auc": [0.75, 0.6, 0.8, 0.7]}
    assert "averages 0.750, against 0.600" in answer(folder_of(tmp_path, comparison=methods, sites=SITES))


def test_a_sweeps_answer_gives_the_cost_of_privacy(tmp_path):
    summary = {"method": "federated", "epsilon": [1, 3, 8, math.inf], "site": "all sites", "runs": 1}
    summary |= {"auc": [0.7, 0.8, 0.85, 0.9], "low": math.nan, "high": math.nan}
    assert answer(folder_of(tmp_path, summary=summary)) == (
        "Without privacy, the AUC is 0.900. At ε = 8, it is 0.850 (−0.050). At ε = 1, it is 0.700 (−0.200)."
    )


@pytest.mark.parametrize(
    ("record", "tables", "words"),
    [
        ({}, {}, "not finished"),
        ({"kind": "compare", "methods": {"linear": ""}}, {"comparison": METHODS}, "not finished"),
        ({"format": 99}, {"comparison": METHODS}, "Upgrade"),
        ({}, {"comparison": METHODS | {"auc": "high"}}, "damaged"),
        ({}, {"comparison": {"method": [], "auc": []}}, "damaged"),
    ],
)
def test_an_experiment_that_cannot_be_reported_is_refused(tmp_path, record, tables, words):
    with pytest.raises(fedquilt.UserError, match=words):
        fedquilt.report(folder_of(tmp_path, record, **tables))


def test_a_long_forest_is_printed_in_parts_that_hold_each_row_once():
    rows = [Estimate(f"row{at}", 0.1, (0, 0.2)) for at in range(MOST_ROWS + 1)]
    pages = list(Forest("", ["Site", "Gain"], rows).pages())
    assert len(pages) > 1
    assert re.findall(r">(row\d+)<", "".join(pages)) == [row.label for row in rows[:MOST_ROWS]]
    assert f"first {MOST_ROWS} of {MOST_ROWS + 1}" in pages[-1]
