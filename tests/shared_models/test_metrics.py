import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from fedquilt.shared_models.combinations import MOST_LISTED, codes_of, listed
from fedquilt.shared_models.figures import FIGURES
from fedquilt.shared_models.metrics import NOISED_BINS, decide, metrics, softmax, tally
from fedquilt.shared_models.payloads import Scores
from fedquilt.shared_models.performance import exact_performance, noised_performance, summed_performance

KINDS = ["plain", "flat", "tied", "extreme"]
CASES = [(classes, kind) for classes in (2, 8) for kind in KINDS]


def predictions(classes, kind, seed=0, subjects=400):
    rng = np.random.default_rng(seed)
    labels = np.append(np.arange(classes), rng.integers(classes, size=subjects))
    logits = rng.standard_normal((len(labels), classes)) + np.eye(classes)[labels]
    if kind == "tied":  # votes of twenty trees, so with ones and zeros
        return rng.multinomial(20, softmax(2 * logits)) / 20, labels
    return softmax({"plain": 1, "flat": 0.05, "extreme": 10}[kind] * logits), labels


def by_scikit_learn(chances, labels, threshold=None):
    count, predicted = chances.shape[1], decide(chances, threshold)
    judged, errors = range(count == 2, count), []
    for at in judged:
        observed, expected = calibration_curve(labels == at, chances[:, at], n_bins=10)
        sizes = np.bincount(np.linspace(0, 1, 11)[1:-1].searchsorted(chances[:, at]))
        errors.append(np.average(abs(observed - expected), weights=sizes[sizes > 0]))
    scores = chances[:, 1] if count == 2 else chances
    return {
        "auc": sk.roc_auc_score(labels, scores, multi_class="ovr"),
        "accuracy": sk.accuracy_score(labels, predicted),
        "macro_f1": sk.f1_score(labels, predicted, average="macro"),
        "brier": sk.brier_score_loss(labels, scores),
        "ece": np.mean(errors),
        "sensitivity": np.mean([sk.recall_score(labels == at, predicted == at) for at in judged]),
        "specificity": np.mean([sk.recall_score(labels != at, predicted != at) for at in judged]),
    }


def names(chances):
    return [f"class {at}" for at in range(chances.shape[1])]


@pytest.mark.parametrize(("classes", "kind", "threshold"), [*((*c, None) for c in CASES), (2, "plain", 0.2)])
def test_each_exact_metric_is_scikit_learns(classes, kind, threshold):
    chances, labels = predictions(classes, kind)
    found = exact_performance(names(chances), chances, labels, threshold)
    expected = by_scikit_learn(chances, labels, threshold)
    assert {name: getattr(found, name) for name in FIGURES} == pytest.approx(expected, abs=1e-12)
    assert np.array_equal(found.confusion, sk.confusion_matrix(labels, decide(chances, threshold)))
    last, own = found.classes[names(chances)[-1]], labels == classes - 1
    assert last.average_precision == pytest.approx(sk.average_precision_score(own, chances[:, -1]), abs=1e-12)
    false, true, _ = sk.roc_curve(own, chances[:, -1], drop_intermediate=False)
    assert set(zip(last.roc.x, last.roc.y, strict=True)) <= set(
        zip(false.round(4), true.round(4), strict=True)
    )
    assert len(last.roc.x) <= 100
    assert np.trapezoid(last.roc.y, last.roc.x) == pytest.approx(last.auc, abs=5e-3)
    precision, recall, _ = sk.precision_recall_curve(own, chances[:, -1])
    drawn = set(zip(last.precision_recall.x, last.precision_recall.y, strict=True))
    assert drawn <= set(zip(recall.round(4), precision.round(4), strict=True))
    observed, predicted = calibration_curve(own, chances[:, -1], n_bins=10)
    assert last.calibration.observed == pytest.approx(observed, abs=1e-4)
    assert last.calibration.predicted == pytest.approx(predicted, abs=1e-4)


@pytest.mark.parametrize(("classes", "kind"), CASES)
def test_metrics_from_sums_are_close_to_scikit_learns(classes, kind):
    # A bin that straddles the end of a tenth counts on one side, and votes lie on those ends.
    allowed = {"auc": 2e-3, "brier": 2e-4, "ece": 0.03 if kind == "tied" else 0.01}
    for seed in range(2):
        chances, labels = predictions(classes, kind, seed)
        scores, expected = tally(chances, labels), by_scikit_learn(chances, labels)
        for name, value in expected.items():
            assert metrics(scores)[name] == pytest.approx(value, abs=allowed.get(name, 1e-12)), name
        precisions = [
            each.average_precision for each in summed_performance(names(chances), scores).classes.values()
        ]
        exact = sk.average_precision_score(np.eye(classes)[labels], chances, average=None)
        assert precisions == pytest.approx(exact, abs=0.05 if kind == "flat" else 0.01)


def test_tallies_add_up_across_sites():
    chances, labels = predictions(3, "plain", subjects=47)
    whole, first, second = (tally(chances[s], labels[s]) for s in (slice(50), slice(20), slice(20, 50)))
    assert np.array_equal(first.histograms + second.histograms, whole.histograms)
    assert np.array_equal(first.confusion + second.confusion, whole.confusion)


def test_an_undefined_metric_is_none():
    one_class = metrics(tally(np.array([[1.0, 0.0]]), np.array([0])))
    assert (one_class["auc"], one_class["sensitivity"], one_class["specificity"]) == (None, None, 1)
    nobody = metrics(tally(np.empty((0, 2)), np.empty(0, int)))
    assert nobody == {"subjects": 0} | dict.fromkeys(FIGURES)


def test_a_share_of_independent_subjects_has_wilsons_interval():
    chances, labels = predictions(2, "plain")
    found = exact_performance("ab", chances, labels, patients=np.arange(len(labels)))
    expected = binomtest(found.confusion[1][1], sum(found.confusion[1])).proportion_ci(method="wilson")
    assert found.intervals["sensitivity"] == pytest.approx(expected)
    perfect = exact_performance("ab", np.eye(2)[labels], labels, patients=np.arange(len(labels)))
    assert all(low < high for low, high in perfect.intervals.values())


@pytest.mark.parametrize("classes", [2, 3])
def test_a_patients_repeated_rows_do_not_narrow_an_interval(classes):
    chances, labels = predictions(classes, "plain")
    once, rows = np.arange(len(labels)), np.arange(len(labels)).repeat(3)
    single, repeated = (
        exact_performance(names(chances), chances[r], labels[r], patients=r) for r in (once, rows)
    )
    assert single.intervals.keys() == set(FIGURES) - {"ece"}
    for name, interval in single.intervals.items():
        assert repeated.intervals[name] == pytest.approx(interval)


def paired_eyes(rng, patients, classes):
    labels = rng.integers(classes, size=patients).repeat(2)
    shared, own = (
        rng.standard_normal((patients, classes)).repeat(2, 0),
        rng.standard_normal((2 * patients, classes)),
    )
    return softmax(shared + 0.4 * own + 1.3 * np.eye(classes)[labels]), labels, np.arange(patients).repeat(2)


@pytest.mark.parametrize("classes", [2, 3])
def test_intervals_cover_the_truth_where_patients_have_two_subjects(classes):
    rng, called = np.random.default_rng(0), "abc"[:classes]
    truth = exact_performance(called, *paired_eyes(rng, 50_000, classes)[:2])
    covered = []
    for _ in range(200):
        chances, labels, patients = paired_eyes(rng, 80, classes)
        intervals = exact_performance(called, chances, labels, patients=patients).intervals
        covered.append([low <= getattr(truth, name) <= high for name, (low, high) in intervals.items()])
    assert np.mean(covered, 0) == pytest.approx(0.95, abs=0.04)


def test_noised_sums_give_figures_only_for_groups_that_stand_out():
    chances, labels = predictions(2, "plain", subjects=3000)
    rows = np.flatnonzero((labels == 0) | (np.arange(len(labels)) < 100))
    exact, rng = tally(chances[rows], labels[rows], NOISED_BINS), np.random.default_rng(0)
    noised = Scores(*(part + rng.normal(0, 2, part.shape) for part in (exact.confusion, exact.histograms)))
    assert noised_performance("ab", noised, 2000, 2).auc is None
    some, every = (noised_performance("ab", noised, fewest, 2) for fewest in (100, 10))
    assert (some.sensitivity, some.classes["b"].roc, some.ece) == (None, None, None)
    assert some.specificity == pytest.approx(metrics(exact)["specificity"], abs=0.01)
    roc = every.classes["b"].roc
    assert (np.diff([roc.x, roc.y]) >= 0).all()
    assert (roc.x[-1], roc.y[-1]) == (1, 1)


@pytest.mark.parametrize(("classes", "subjects", "noise"), [(2, 186, 5.0), (2, 1600, 12.0), (4, 600, 4.0)])
def test_a_noised_aucs_interval_covers_the_truth(classes, subjects, noise):
    rng, called = np.random.default_rng(0), "abcd"[:classes]
    chances, labels = predictions(classes, "plain", subjects=30_000)
    truth, covered = metrics(tally(chances, labels, NOISED_BINS))["auc"], []
    for rows in rng.integers(len(labels), size=(300, subjects)):
        exact = tally(chances[rows], labels[rows], NOISED_BINS)
        parts = (part + rng.normal(0, noise, part.shape) for part in (exact.confusion, exact.histograms))
        low, high = noised_performance(called, Scores(*parts), 10, noise).intervals["auc"]
        covered.append(low <= truth <= high)
    assert 0.92 <= np.mean(covered) < 0.995


@pytest.mark.parametrize("modalities", [1, 2, 10, 11, 32])
def test_the_listed_combinations_are_bounded(modalities):
    codes, alone = listed(modalities), np.eye(modalities, dtype=bool)
    assert len(codes) == 2**modalities if modalities <= 10 else len(codes) <= MOST_LISTED
    assert np.isin(codes_of(np.vstack([alone, ~alone, alone.any(0)])), codes).all()
