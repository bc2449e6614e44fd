"""The usual models, on all sites' data pooled into one table."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, make_scorer
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from fedquilt.client.data.cohort import TEST, VALIDATION, Cohort
from fedquilt.shared_models import calibration
from fedquilt.shared_models.inputs import Shape, flags_of, numbers_of
from fedquilt.shared_models.metrics import tally
from fedquilt.shared_models.study import Study

INNER_FOLDS = 5
INVERSE_PENALTIES = np.logspace(-4, 2, 10)
HIDDEN_LAYERS = (128, 128, 64, 32)  # five layers, with the output
FEWEST_TO_STOP_EARLY = 20  # subjects of the rarest class
STOPPING_SHARE = 0.15

Baseline = Callable[[Study, Cohort, int], np.ndarray]


def logistic(study: Study, pooled: Cohort, seed: int) -> np.ndarray:
    """With a ridge chosen by inner cross-validation."""
    known, labels, unknown = _tables(study, pooled)
    classifier = LogisticRegression(max_iter=1000)
    if folds := _inner_folds(labels, seed):
        scorer = make_scorer(
            log_loss, greater_is_better=False, response_method="predict_proba", labels=np.unique(labels)
        )
        classifier = GridSearchCV(classifier, {"C": INVERSE_PENALTIES}, scoring=scorer, cv=folds)
    return _for_all_classes(study, labels, _standardised(classifier, known, labels).predict_proba(unknown))


def svm(study: Study, pooled: Cohort, seed: int) -> np.ndarray:
    """A linear SVM. Inner cross-validation chooses its penalty, and fits Platt's probabilities."""
    known, labels, unknown = _tables(study, pooled)
    classifier = LinearSVC(dual=False)
    if folds := _inner_folds(labels, seed):
        search = GridSearchCV(classifier, {"C": INVERSE_PENALTIES[:7:2]}, cv=folds, refit=False)
        classifier.set_params(**_standardised(search, known, labels)[-1].best_params_)
    everyone = [(np.arange(len(labels)),) * 2]
    platt = CalibratedClassifierCV(classifier, cv=folds or everyone, ensemble=False)
    return _for_all_classes(study, labels, _standardised(platt, known, labels).predict_proba(unknown))


def perceptron(study: Study, pooled: Cohort, seed: int) -> np.ndarray:
    """Five layers over all columns side by side, stopped early where each class has subjects to spare."""
    known, labels, unknown = _tables(study, pooled)
    stop = bool(np.unique(labels, return_counts=True)[1].min() >= FEWEST_TO_STOP_EARLY)
    classifier = MLPClassifier(
        HIDDEN_LAYERS,
        alpha=0.1,
        batch_size=min(32, len(labels)),
        early_stopping=stop,
        validation_fraction=STOPPING_SHARE,
        random_state=seed,
    )
    return _for_all_classes(study, labels, _standardised(classifier, known, labels).predict_proba(unknown))


def boosting(study: Study, pooled: Cohort, seed: int) -> np.ndarray:
    """scikit-learn's histogram boosting with its defaults, which take missing cells as they are."""
    known, labels, unknown = _tables(study, pooled)
    model = HistGradientBoostingClassifier(random_state=seed).fit(known, labels)
    return _for_all_classes(study, labels, model.predict_proba(unknown))


def threshold(baseline: Baseline, study: Study, pooled: Cohort, seed: int) -> float | None:
    """For a target sensitivity, as the study fits it: on validation subjects, by a model without them."""
    if study.calibration.sensitivity is None:
        return None
    known = pooled.take(pooled.roster.splits != TEST)
    labels, validated = known.roster.labels, known.roster.splits == VALIDATION
    risks = np.empty((0, 2))
    if validated.any():
        roster = replace(known.roster, splits=np.where(validated, TEST, known.roster.splits))
        risks = baseline(study, replace(known, roster=roster), seed)
    histograms = tally(risks, labels[validated]).histograms[1]
    return calibration.threshold(histograms, study.calibration.sensitivity, float(labels.mean()), noise=0)


def _inner_folds(labels: np.ndarray, seed: int) -> StratifiedKFold | None:
    rarest = np.unique(labels, return_counts=True)[1].min()
    return StratifiedKFold(min(INNER_FOLDS, rarest), shuffle=True, random_state=seed) if rarest > 1 else None


def _standardised(classifier: Any, known: np.ndarray, labels: np.ndarray) -> Any:
    """Fitted after median imputation with indicators, and standardisation."""
    model = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler(), classifier)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(known, labels)


def _tables(study: Study, pooled: Cohort) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The training and validation subjects' features and labels, and the test subjects' features."""
    blocks = []
    for name, table in pooled.values.items():
        modality = study.modalities[name]
        blocks += [numbers_of(modality, table), flags_of(modality, table)[:, Shape.of(modality).numbers :]]
    features, test = np.hstack(blocks), pooled.roster.splits == TEST
    features = features[:, ~np.isnan(features[~test]).all(0)]
    return features[~test], pooled.roster.labels[~test], features[test]


def _for_all_classes(study: Study, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    return probabilities @ np.eye(len(study.classes))[np.unique(labels)]
