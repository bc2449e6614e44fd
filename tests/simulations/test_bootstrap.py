import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sklearn

from fedquilt.shared_models.metrics import softmax
from fedquilt.simulations.experiments import bootstrap, predictions
from fedquilt.simulations.experiments.bootstrap import estimates
from fedquilt.simulations.experiments.pairing import Entry
from fedquilt.simulations.experiments.predictions import Predicted


def subjects(labels, patients=None, folds=None):
    ids = np.array([f"s{number}" for number in range(len(labels))], object)
    folds = np.zeros(len(labels), int) if folds is None else folds
    return predictions.Tested(ids, ids if patients is None else ids[patients], ids, labels, folds)


def guesses(labels, classes, strength, rng):
    return Predicted.of(softmax(strength * np.eye(classes)[labels] + rng.normal(size=(len(labels), classes))))


@pytest.mark.parametrize("classes", [2, 4])
def test_a_draw_is_scikit_learns_metric_of_the_drawn_patients(classes):
    rng = np.random.default_rng(classes)
    labels, owners = rng.integers(classes, size=200), np.arange(200) // 2
    tested, predicted = subjects(labels, owners), guesses(labels, classes, 1, rng)
    found = estimates(tested, [predicted], by_fold=False)
    weights = np.hstack(list(bootstrap._weights(tested.patients[::2])))[owners]
    chances = predicted.probabilities[:, 1] if classes == 2 else predicted.probabilities
    for draw in 0, 1, bootstrap.DRAWS:
        drawn = {"sample_weight": weights[:, draw]}
        expected = {
            "auc": sklearn.roc_auc_score(labels, chances, multi_class="ovr", **drawn),
            "accuracy": sklearn.accuracy_score(labels, predicted.classes, **drawn),
            "macro_f1": sklearn.f1_score(labels, predicted.classes, average="macro", **drawn),
            "brier": sklearn.brier_score_loss(labels, chances, **drawn),
        }
        own = {name: np.append(each.value, each.draws)[draw] for name, each in found.items()}
        assert own == pytest.approx(expected, abs=2e-3)  # the AUC is from bins


def test_paired_intervals_cover_the_true_difference():
    """Two scores share most of their noise. A shift of d under unit noise gives an AUC of Phi(d / sqrt 2)."""
    rng, truth = np.random.default_rng(0), np.subtract(*stats.norm.cdf(np.array([1.2, 0.9]) / np.sqrt(2)))
    covered, widths = [], []
    for _ in range(60):
        labels, common = rng.integers(2, size=150), 0.96 * rng.normal(size=150)
        tested = subjects(labels, folds=np.arange(150) % 3)
        better, worse = (
            estimates(tested, [Predicted.of(softmax(np.outer(score, [0, 1])))], by_fold=True)["auc"]
            for score in (shift * labels + common + 0.28 * rng.normal(size=150) for shift in (1.2, 0.9))
        )
        low, high = (better - worse).interval
        covered.append(low < truth < high)
        widths.append((high - low) / np.ptp(better.interval))
    assert 0.88 <= np.mean(covered) < 1
    assert np.mean(widths) < 0.6


def test_copies_of_a_patient_or_a_seed_are_no_new_evidence():
    rng = np.random.default_rng(0)
    labels, thrice = rng.integers(2, size=80), np.tile(np.arange(80), 3)
    predicted = guesses(labels, 2, 1, rng)
    once = estimates(subjects(labels), [predicted], by_fold=True)["auc"].interval
    copied = estimates(subjects(labels[thrice], thrice), [predicted.take(thrice)] * 4, by_fold=True)
    assert copied["auc"].interval == pytest.approx(once)


def test_seeds_that_disagree_widen_the_interval():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=2000)
    alike, unlike = (
        np.ptp(estimates(subjects(labels), [guesses(labels, 2, s, rng) for s in each], True)["auc"].interval)
        for each in ((1, 1, 1), (0.5, 1, 1.5))
    )
    assert unlike > 3 * alike


def test_a_handful_of_cases_get_a_figure_and_no_interval():
    labels = (np.arange(50) < 3).astype(int)
    auc = estimates(subjects(labels), [guesses(labels, 2, 9, np.random.default_rng(0))], True)["auc"]
    assert auc.value == 1
    assert np.isnan(auc.interval).all()


def test_a_subject_counts_only_if_every_seed_predicts_for_it():
    labels = np.arange(40) % 2
    whole = guesses(labels, 2, 1, np.random.default_rng(0))
    partial = Predicted.of(np.where(np.arange(40)[:, None] < 30, whole.probabilities, np.nan))
    found, expected = (Entry({}, "local", subjects(labels), [first, partial]) for first in (whole, partial))
    assert found.overall["brier"].value == expected.overall["brier"].value > 0
