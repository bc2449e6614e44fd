"""The usual models, on all sites' data pooled into one table."""

import warnings

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, make_scorer
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fedquilt.client.data.cohort import TEST, Cohort
from fedquilt.shared_models.inputs import Shape, flags_of, numbers_of
from fedquilt.shared_models.study import Study

INNER_FOLDS = 5
INVERSE_PENALTIES = np.logspace(-4, 2, 10)


def logistic(study: Study, pooled: Cohort, seed: int) -> np.ndarray:
    """Median imputation with indicators, standardisation, and a ridge chosen by inner cross-validation."""
    known, labels, unknown = _tables(study, pooled)
    classifier = LogisticRegression(max_iter=1000)
    classes, counts = np.unique(labels, return_counts=True)
    if counts.min() >= 2:
        folds = StratifiedKFold(min(INNER_FOLDS, counts.min()), shuffle=True, random_state=seed)
        scorer = make_scorer(
            log_loss, greater_is_better=False, response_method="predict_proba", labels=classes
        )
        classifier = GridSearchCV(classifier, {"C": INVERSE_PENALTIES}, scoring=scorer, cv=folds)
    model = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler(), classifier)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(known, labels)
    return _for_all_classes(study, labels, model.predict_proba(unknown))


def boosting(study: Study, pooled: Cohort, seed: int) -> np.ndarray:
    """scikit-learn's histogram boosting with its defaults, which take missing cells as they are."""
    known, labels, unknown = _tables(study, pooled)
    model = HistGradientBoostingClassifier(random_state=seed).fit(known, labels)
    return _for_all_classes(study, labels, model.predict_proba(unknown))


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
