"""Calibration and thresholds, from a study to its predictions."""

import numpy as np
import pytest

import fedquilt
from fedquilt.shared_models.metrics import softmax
from support import tiny_study, tiny_tables, write_study

pytestmark = pytest.mark.filterwarnings("ignore:A private round")

TABLES = tiny_tables(3000)
# Too few steps to be sure of anything, so that its raw probabilities are all near one half.
TIMID = {"model.name": "mlp", "training": {"rounds": 4, "device": "cpu"}, "calibration.sensitivity": 0.95}
PRIVATE = {"privacy.epsilon": 16, "training.rounds": 4, "calibration.sensitivity": 0.95}


@pytest.fixture(scope="module", params=[TIMID, PRIVATE])
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrated")
    return fedquilt.simulate(write_study(folder / "data", request.param, TABLES), folder / "run", seed=0)


def test_calibration_lowers_the_test_loss(run):
    tested, fitted = run.subjects.query("split == 'test'"), run.model.fit.calibration
    chances = tested[["p_well", "p_ill"]].to_numpy()
    raw, truth = (
        softmax((np.log(chances) - fitted.shift) / fitted.scale),
        np.eye(2)[1 * (tested["label"] == "ill")],
    )
    assert np.square(chances - truth).mean() < np.square(raw - truth).mean()


def test_a_saved_model_predicts_at_its_threshold_and_its_evidence_sums(run):
    prediction = fedquilt.predict(run.folder / "model", run.model.study.data)
    table = prediction.table.merge(run.subjects[["subject_id", "label", "split"]])
    assert ((table["prediction"] == "ill") == (table["p_ill"] >= run.model.fit.threshold)).all()
    tested = table.query("split == 'test'")
    assert run.metrics["test"]["sensitivity"] > 0.91
    assert run.metrics["test"]["specificity"] > 0.25
    assert run.metrics["test"]["accuracy"] == pytest.approx((tested["prediction"] == tested["label"]).mean())
    summed = prediction.evidence.pivot_table("logit", "subject_id", "class", "sum").loc[table["subject_id"]]
    assert softmax(summed[["well", "ill"]].to_numpy())[:, 1] == pytest.approx(table["p_ill"])


def test_a_target_sensitivity_needs_two_classes():
    with pytest.raises(fedquilt.UserError, match="two classes"):
        tiny_study({"classes": ["a", "b", "c"], "calibration.sensitivity": 0.9})
