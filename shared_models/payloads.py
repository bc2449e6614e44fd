"""What the coordinator may ask, and what a site answers.

Every answer is made of sums over subjects, in shapes that the protocol fixes, so answers add up across
sites. A dict holds only the modalities or components that the site has.
"""

from dataclasses import dataclass

import numpy as np

from fedquilt.shared_models.fit import Fit
from fedquilt.shared_models.inputs import Scaling
from fedquilt.shared_models.packing import Arrays

# The direct path holds out the validation subjects, then each of five folds, and last nobody.
DIRECT_FOLDS = 5


class Question:
    """The base of what the coordinator may ask."""


@dataclass(frozen=True)
class Request:
    question: Question
    protocol: str  # as JSON. It comes with every request, so a site needs no memory of earlier ones
    round: int
    seed: int  # of batches and dropout in a study without privacy. Nothing private depends on it
    run: str  # names the run in the site's ledger


@dataclass(frozen=True)
class AskTerms(Question):
    """Whether the site would take part. It reserves nothing, and the answer depends on no patient."""


@dataclass(frozen=True)
class Terms:
    modalities: np.ndarray  # bool [modalities]: those that the site declares
    other_epsilon: float  # reserved by the site's other runs
    other_delta: float
    unbounded: bool  # whether one of them had no privacy


@dataclass(frozen=True)
class AskCensus(Question):
    pass


@dataclass(frozen=True)
class Census:
    splits: np.ndarray  # [3]: training, validation and, without a smallest group, test subjects
    classes: np.ndarray  # [classes], in training
    together: np.ndarray  # [modalities, modalities]: training subjects that have both


@dataclass(frozen=True)
class AskHistograms(Question):
    edges: Arrays  # by modality, [numbers, edges]


@dataclass(frozen=True)
class Histograms:
    counts: Arrays  # by modality, [numbers, edges + 1]
    distances: Arrays  # by modality, [numbers]: from the middle edge


@dataclass(frozen=True)
class AskMoments(Question):
    scalings: dict[str, Scaling]


@dataclass(frozen=True)
class Moments:
    powers: Arrays  # by modality, [3, inputs]: the count, sum and sum of squares of the squashed inputs


@dataclass(frozen=True)
class AskDirectGradients(Question):
    scalings: dict[str, Scaling]
    weights: Arrays  # by block of the direct path, [folds + 2, penalties, classes, features]


@dataclass(frozen=True)
class DirectGradients:
    gradients: Arrays  # shaped as the weights
    squares: Arrays  # by block, [features]
    loss: np.ndarray  # [folds + 2, penalties]
    held_out_loss: np.ndarray  # [folds + 2, penalties]


@dataclass(frozen=True)
class AskUpdate(Question):
    scalings: dict[str, Scaling]
    weights: np.ndarray
    averaged: np.ndarray | None  # the weights to validate, where they differ
    squares: np.ndarray | None  # the mean squared gradients over all sites, for RMSprop
    steps: int
    steps_so_far: int
    warming_up: bool
    teacher: np.ndarray | None = None  # the weights of the stage before


@dataclass(frozen=True)
class Update:
    changes: Arrays  # by component, times the site's weight for it
    squares: Arrays  # likewise
    weights: dict[str, float]  # by component
    subjects: int
    loss: float  # times `subjects`
    validation_subjects: int
    validation_loss: float


@dataclass(frozen=True)
class AskBlendLosses(Question):
    fit: Fit
    shares: np.ndarray  # [candidates]: of the direct path


@dataclass(frozen=True)
class BlendLosses:
    losses: np.ndarray  # [candidates], on validation subjects


@dataclass(frozen=True)
class AskCalibrationSums(Question):
    fit: Fit


@dataclass(frozen=True)
class CalibrationSums:
    """Of the validation loss, by the logits' scale and then each class's shift. See `calibration`."""

    gradient: np.ndarray  # [1 + classes]
    curvature: np.ndarray  # [1 + classes, 1 + classes]


@dataclass(frozen=True)
class AskRisks(Question):
    fit: Fit


@dataclass(frozen=True)
class Risks:
    """Of validation subjects, in a study of two classes."""

    histograms: np.ndarray  # [true class, bins]: the second's log-odds. Only noised ones count the first


@dataclass(frozen=True)
class AskScores(Question):
    fit: Fit


@dataclass(frozen=True)
class Details:
    """What a site adds to its scores in a study without privacy. Whatever is suppressed is zero."""

    smoothed: bool  # whether it has a smallest group
    patients: int  # whose subjects the histograms count
    decisions: np.ndarray  # [classes, 2, 2]: the others and its own, by whether the class was predicted
    unseen: np.ndarray  # [classes]: the most patients that may be left out, while other classes are counted
    combinations: np.ndarray  # [listed + 1, 3]: subjects, those rightly predicted, and summed Brier scores
    evidence: np.ndarray  # [2 * modalities + 1, 2]: subjects and sizes; measured, reconstructed, shared
    covered: int  # the training subjects or, at a site that only tests, the test subjects
    coverage: np.ndarray  # [modalities, 3]: those of them in whom it is measured, absent and withheld


@dataclass(frozen=True)
class Scores:
    """Of test subjects. `metrics` turns them into figures."""

    confusion: np.ndarray  # [true class, predicted class]
    histograms: np.ndarray  # [classes, 2, bins]: each class's log-odds, among the others and among its own
    details: Details | None = None


@dataclass(frozen=True)
class AskEvidenceSums(Question):
    fit: Fit


@dataclass(frozen=True)
class EvidenceSums:
    """Of training subjects. The last row is the whole logits."""

    sums: np.ndarray  # [modalities + 1, classes]
    subjects: np.ndarray  # [modalities + 1]
    offsets: np.ndarray  # [modalities, classes]: the site's own `Fit.offsets`, calibrated, times its subjects


# A private study asks the questions below, and those on terms, calibration, risks and scores.
# Its sums count patients.


@dataclass(frozen=True)
class AskClassCounts(Question):
    pass


@dataclass(frozen=True)
class ClassCounts:
    classes: np.ndarray  # [classes], in training


@dataclass(frozen=True)
class AskColumnCounts(Question):
    edges: Arrays  # by modality, [numbers without a range, edges]


@dataclass(frozen=True)
class ColumnCounts:
    """Each patient adds weights whose squares sum to at most one."""

    numbers: Arrays  # by modality, [numbers without a range, edges + 2]: the last bin is for a missing cell
    categories: Arrays  # by modality: each category's codes, then one for a missing cell
    features: Arrays  # by image modality: the sum of its features at unit norm, then their count


@dataclass(frozen=True)
class AskGradient(Question):
    scalings: dict[str, Scaling]
    weights: np.ndarray
    blend: np.ndarray
    teacher: np.ndarray | None = None


@dataclass(frozen=True)
class Gradient:
    sums: Arrays  # by component, of each sampled patient's clipped gradient


# A deployment asks these before and after a run. Their answers hold no figure about patients.


@dataclass(frozen=True)
class AskReadiness(Question):
    pass


@dataclass(frozen=True)
class Readiness:
    modalities: np.ndarray  # bool [modalities]: those that the site declares
    runs_left: int
    days_left: int
    epsilon_left: float
    unbounded: bool  # whether it has joined a study without privacy


@dataclass(frozen=True)
class AskToKeep(Question):
    """Hands a site the final model, with what it needs to write the privacy statement."""

    fit: Fit
    terms: dict[str, Terms]  # by site


QUESTIONS: dict[str, type[Question]] = {kind.__name__: kind for kind in Question.__subclasses__()}
