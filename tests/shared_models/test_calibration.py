"""Calibration and thresholds from sums."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from fedquilt.server.coordinator import Coordinator
from fedquilt.server.fleet import Replies
from fedquilt.server.stages.calibration import Calibrate
from fedquilt.shared_models import calibration
from fedquilt.shared_models.metrics import BINS, softmax, tally
from fedquilt.shared_models.payloads import CalibrationSums
from support import tiny_study


def truth(subjects, classes, seed):
    """True logits, and labels drawn from them."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 1.2, (subjects, classes))
    return logits - logits.mean(1, keepdims=True), (logits + rng.gumbel(size=logits.shape)).argmax(1)


def calibrated(logits, labels):
    study = tiny_study({"classes": list("abcdefgh"[: logits.shape[1]]), "model.name": "linear"})
    coordinator = Coordinator(study, 0)
    stage = next(each for each in coordinator.stages if isinstance(each, Calibrate))
    findings = coordinator.first_state().findings
    work = stage.begin(findings)
    while work:
        asked = stage.ask(findings, work).fit.calibration
        shown = asked.scale * logits + asked.shift
        total = calibration.sums(shown - shown.mean(1, keepdims=True), labels, np.ones(len(labels)))
        outcome = stage.advance(findings, work, Replies(total, {}, {}))
        findings, work = outcome.findings, outcome.work
    return findings.fit.calibration


@pytest.mark.parametrize(("classes", "scale"), [(2, 0.3), (2, 3.0), (8, 0.5), (8, 2.0)])
def test_a_planted_scale_and_shift_are_undone(classes, scale):
    logits, labels = truth(20_000, classes, 0)
    spoilt = scale * (logits + np.linspace(-0.5, 0.5, classes))
    fitted = calibrated(spoilt, labels)
    assert np.abs(softmax(fitted.scale * spoilt + fitted.shift) - softmax(logits)).mean() < 0.01


def test_two_classes_give_platt_scaling():
    logits, labels = truth(5000, 2, 1)
    spoilt = 0.5 * logits + [0.3, -0.3]
    fitted, platt = calibrated(spoilt, labels), LogisticRegression(C=1e6).fit(np.diff(spoilt), labels)
    found = fitted.scale, np.diff(fitted.shift)[0]
    assert found == pytest.approx((platt.coef_.item(), platt.intercept_.item()), rel=0.02)


def test_a_few_subjects_do_little_harm_to_a_model_that_is_calibrated_already():
    fits = [calibrated(*truth(60, 2, seed)) for seed in range(30)]
    assert np.mean([abs(np.log(fit.scale)) for fit in fits]) < 0.08


def noised_corrections(subjects, scale, noise):
    """A hundred private studies' [log of the scale, shifts], for logits that are off by `scale`."""
    found = []
    for seed in range(100):
        logits, labels = truth(subjects, 2, seed)
        exact, rng = calibration.sums(scale * logits, labels, np.ones(subjects)), np.random.default_rng(seed)
        total = CalibrationSums(*(rng.normal(part, noise) for part in vars(exact).values()))
        found.append(calibration.trust(total, noise) * calibration.noised_step(total, noise))
    return np.array(found)


@pytest.mark.parametrize("scale", [0.1, 1])
def test_noise_that_swamps_the_sums_leaves_the_model_nearly_as_it_is(scale):
    assert noised_corrections(60, scale, 15).std(0).max() < 0.1


def test_many_subjects_stand_out_of_the_same_noise():
    assert np.exp(noised_corrections(4000, 0.7, 15)[:, 0]).mean() == pytest.approx(1 / 0.7, rel=0.1)


def test_no_validation_subjects_change_nothing():
    fitted = calibrated(*truth(0, 3, 0))
    assert (fitted.scale, fitted.shift.tolist()) == (1, [0, 0, 0])


@given(st.integers(2, 8), st.floats(0, 50), st.integers(0, 2**32))
def test_one_subject_adds_no_more_than_the_sensitivity(classes, scale, seed):
    logits, _ = truth(1, classes, seed)
    for label in range(classes):
        own = calibration.sums(scale * logits, np.array([label]), np.ones(1))
        assert np.hypot(*map(np.linalg.norm, vars(own).values())) <= calibration.SENSITIVITY + 1e-9


def sensitivities(subjects, noise):
    """On new cases, of a hundred studies' thresholds for 0.9."""
    new, outcomes = truth(20_000, 2, 1000)
    cases, found = softmax(new)[outcomes == 1, 1], []
    for seed in range(100):
        logits, labels = truth(subjects, 2, seed)
        exact = tally(softmax(logits), labels, calibration.NOISED_RISK_BINS if noise else BINS).histograms[1]
        released = exact + np.random.default_rng(seed).normal(0, noise, exact.shape)
        found.append((cases >= calibration.threshold(released, 0.9, 0.5, noise)).mean())
    return found


@pytest.mark.parametrize(("subjects", "noise"), [(60, 0), (1000, 0), (1000, 8)])
def test_a_threshold_meets_its_sensitivity_on_new_cases(subjects, noise):
    assert 0.89 <= np.mean(sensitivities(subjects, noise)) <= 0.93


@pytest.mark.parametrize(("subjects", "noise"), [(0, 10), (60, 4), (60, 10)])
def test_noise_that_swamps_the_cases_lowers_the_threshold(subjects, noise):
    found = sensitivities(subjects, noise)
    assert np.mean(found) > 0.9
    assert np.percentile(found, 5) > 0.85


def test_too_few_cases_give_a_threshold_that_any_calibrated_model_meets():
    logits, labels = truth(8, 2, 0)
    threshold = calibration.threshold(tally(softmax(logits), labels).histograms[1], 0.95, 0.5, 0)
    assert threshold == pytest.approx(0.05 / 1.05)
