"""An experiment that release 0.1.0 began goes on as it began."""

import joblib
import pandas as pd
import pytest

import fedquilt
from fedquilt import UserError

OPTIONS = {"methods": ["linear", "logistic"], "folds": 2}


def test_it_keeps_its_runs_and_its_tables_and_adds_only_uncalibrated_ones(stored):
    out = stored / "comparison"
    before = {name: pd.read_csv(out / f"{name}.csv") for name in ("comparison", "sites", "runs")}
    for _ in range(2):
        with pytest.warns(match="stay uncalibrated"):
            fedquilt.compare(stored / "study.yaml", out, **OPTIONS)
    assert len(list((out / "trials").iterdir())) == 4
    for name, table in before.items():
        pd.testing.assert_frame_equal(pd.read_csv(out / f"{name}.csv").iloc[:, : table.shape[1]], table)

    with joblib.parallel_config(backend="sequential"), pytest.warns(match="stay uncalibrated"):
        fedquilt.compare(stored / "study.yaml", out, **OPTIONS, seeds=2, resume=True)
    assert len(list((out / "trials").iterdir())) == 8
    with pytest.raises(UserError, match="another experiment"):
        fedquilt.compare(
            stored / "study.yaml", out, **OPTIONS, seeds=2, settings={"calibration.method": "affine"}
        )
