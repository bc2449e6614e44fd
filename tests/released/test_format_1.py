"""What release 0.1.0 stored opens whole."""

from collections import Counter

import pandas as pd
import pytest

import fedquilt
from fedquilt.client.privacy.ledger import Ledger
from private_support import charges

pytestmark = pytest.mark.filterwarnings("ignore:A private round")


def test_a_model_predicts_what_it_did(stored):
    table = fedquilt.predict(stored / "finished" / "model", stored / "data").table
    pd.testing.assert_frame_equal(
        table, pd.read_csv(stored / "predictions.csv"), check_dtype=False, atol=1e-5
    )


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("folder", ["finished", "unfinished-plain"])
def test_a_run_resumes_to_the_model_that_it_would_have_given(stored, folder, named):
    expected = pd.read_csv(stored / "finished" / "subjects.csv")["p_ill"].dropna().tolist()
    run = fedquilt.simulate(stored / "study.yaml" if named else None, stored / folder, resume=True)
    assert run.model.fit.calibration is None
    assert run.subjects["p_ill"].dropna().tolist() == pytest.approx(expected, abs=0.02)


def test_a_private_run_resumes_on_its_reservation_and_asks_nothing_of_validation_patients(stored):
    out = stored / "unfinished-private"
    fedquilt.simulate(stored / "study.yaml", out, settings={"privacy.epsilon": 3}, resume=True)
    ledger = out / "ledgers" / "north.sqlite"
    assert Ledger(ledger).spent().epsilon == 3
    assert Counter(charge[1] for charge in charges(ledger)) == {"training": 7, "test": 1}


def test_a_study_file_now_calibrates(stored):
    assert fedquilt.simulate(stored / "study.yaml", stored / "new").model.fit.calibration is not None


def test_a_run_and_a_comparison_get_a_report_that_says_what_they_lack(stored):
    run, comparison = (
        fedquilt.report(stored / folder).read_text(encoding="utf-8") for folder in ("finished", "comparison")
    )
    assert all(words in run for words in ("AUC of 0.", "not calibrated", "did not save"))
    assert all(words in comparison for words in ("AUC of 0.", "FedQuilt 0.1 made this folder"))
