import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score

from fedquilt.shared_models.metrics import metrics, softmax, tally


@given(st.integers(0, 2**32), st.integers(2, 5), st.sampled_from([0.3, 1, 5]), st.booleans())
def test_metrics_from_sums_match_scikit_learn(seed, classes, scale, tied):
    rng = np.random.default_rng(seed)
    labels = np.append(np.arange(classes), rng.integers(classes, size=200))
    logits = rng.standard_normal((len(labels), classes)) + np.eye(classes)[labels]
    chances = softmax(scale * (logits.round() if tied else logits)).round(12)
    found = metrics(tally(chances, labels))
    auc = np.mean([roc_auc_score(labels == label, chances[:, label]) for label in range(classes)])
    # Probabilities that share a bin count as tied, and rounded logits give many that nearly are.
    assert found["auc"] == pytest.approx(auc, abs=5e-3 if tied else 5e-4)
    assert found["accuracy"] == pytest.approx(accuracy_score(labels, chances.argmax(1)))
    assert found["macro_f1"] == pytest.approx(f1_score(labels, chances.argmax(1), average="macro"))


def test_tallies_add_up_across_sites():
    rng = np.random.default_rng(0)
    chances, labels = softmax(rng.standard_normal((50, 3))), rng.integers(3, size=50)
    whole, first, second = (tally(chances[s], labels[s]) for s in (slice(50), slice(20), slice(20, 50)))
    assert np.array_equal(first.histograms + second.histograms, whole.histograms)
    assert np.array_equal(first.confusion + second.confusion, whole.confusion)


def test_an_undefined_metric_is_none():
    assert metrics(tally(np.array([[1.0, 0.0]]), np.array([0])))["auc"] is None
    nobody = metrics(tally(np.empty((0, 2)), np.empty(0, int)))
    assert nobody == {"subjects": 0, "auc": None, "accuracy": None, "macro_f1": None}
