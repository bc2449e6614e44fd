"""Calibration from sums: a scale for the logits and a shift per class (Platt, 1999), and a threshold."""

import numpy as np

from fedquilt.shared_models.metrics import REACH, softmax
from fedquilt.shared_models.payloads import CalibrationSums

# Logits are measured in this unit and held to a norm of one, so that no subject can sway the scale.
LOGIT_UNIT = 3.0
SENSITIVITY = 2.0  # the most that one subject adds to the sums, as an L2 norm
CURVATURE_GAIN = 2.0  # curvature is sent enlarged, to stand out of the noise, where the norm has room
NOISED_RISK_BINS = 32
PRIOR_PRECISION = 1.0
LONGEST_STEP = 1.0
MISFIT = 0.3  # how far a calibrated bin's count of cases may be from its expectation, as a share of it


def sums(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> CalibrationSums:
    """For [subjects, classes] logits that are centred over classes."""
    chances = softmax(logits)
    units = logits / np.linalg.norm(logits, axis=1, keepdims=True).clip(min=LOGIT_UNIT)
    errors = chances - np.eye(logits.shape[1])[labels]
    gradients = np.column_stack([(errors * units).sum(1), errors])
    # A subject's curvature is [[own, across], [across, diag(p) - p p']].
    across = chances * (units - (chances * units).sum(1, keepdims=True))
    own, squares = (across * units).sum(1), np.square(chances).sum(1)
    size = own**2 + 2 * np.square(across).sum(1) + squares - 2 * (chances**3).sum(1) + squares**2
    norms = np.sqrt(np.square(gradients).sum(1) + CURVATURE_GAIN**2 * size.clip(min=0))
    weights = weights * SENSITIVITY / norms.clip(min=SENSITIVITY)
    shifts = np.diag(weights @ chances) - (chances.T * weights) @ chances
    curvature = np.block([[weights @ own, weights @ across], [(weights @ across)[:, None], shifts]])
    return CalibrationSums(weights @ gradients, CURVATURE_GAIN * curvature)


def newton_step(total: CalibrationSums, so_far: np.ndarray, noise: float) -> np.ndarray:
    """The change to [log of the scale, shifts]. `noise` is the deviation of each released number."""
    units = np.append(LOGIT_UNIT, np.ones(len(so_far) - 1))
    precision = _curvature(total) + np.diag(PRIOR_PRECISION / units**2 + noise / CURVATURE_GAIN)
    step = -np.linalg.solve(precision, _centred(total.gradient) + PRIOR_PRECISION * so_far / units) / units
    return step / max(np.abs(step).max() / LONGEST_STEP, 1)


def trust(total: CalibrationSums, noise: float) -> float:
    """How much of a correction to keep: the share of the first gradient that chance would not explain.

    A few validation subjects would otherwise spoil a model that was calibrated already (James and Stein).
    """
    gradient = _centred(total.gradient)
    variance = _curvature(total) + (noise**2 + 1e-3) * np.eye(len(gradient))
    surprise, free = gradient @ np.linalg.solve(variance, gradient), len(gradient) - 1
    return float(1 - free / max(surprise, free))


def threshold(histograms: np.ndarray, sensitivity: float, prevalence: float, noise: float) -> float:
    """The highest risk from which a new case is found with a chance of `sensitivity`, as in conformal
    prediction. Where there are too few cases to tell, it is one that any calibrated model meets.
    """
    edges = np.sinh(np.linspace(-REACH, REACH, histograms.shape[1] + 1))
    cases = _denoised(histograms, _risk((edges[1:] + edges[:-1]) / 2), noise) if noise else histograms[1]
    missed, below = (1 - sensitivity) * (cases.sum() + 1), np.append(0, cases.cumsum())
    if missed < 1 - 1e-9 or not cases.any():
        odds = (1 - sensitivity) * prevalence / (1 - prevalence)
        return odds / (1 + odds)
    if noise:
        return float(_risk(np.interp(missed, below, edges)))
    return float(_risk(edges[np.searchsorted(below, np.floor(missed + 1e-9)) - 1]))


def _denoised(histograms: np.ndarray, risks: np.ndarray, noise: float) -> np.ndarray:
    """Each bin's cases. A low risk has too few to stand out of the noise, so all its subjects speak too."""
    subjects = histograms.sum(0)
    subjects = np.where(subjects > 2 * np.sqrt(2) * noise, subjects, 0)
    expected = risks * subjects
    doubt = expected + (MISFIT * expected) ** 2
    return (expected + doubt / (doubt + noise**2) * (histograms[1] - expected)).clip(min=0)


def _risk(log_odds: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-log_odds))


def _centred(gradient: np.ndarray) -> np.ndarray:
    """Shifting all classes alike changes nothing, so any gradient that way is noise."""
    return np.append(gradient[0], gradient[1:] - gradient[1:].mean())


def _curvature(total: CalibrationSums) -> np.ndarray:
    """The nearest curvature that could be true."""
    centring = np.array([_centred(row) for row in np.eye(len(total.gradient))])
    values, vectors = np.linalg.eigh(centring @ (total.curvature + total.curvature.T) @ centring / 2)
    return (vectors * values.clip(min=0)) @ vectors.T / CURVATURE_GAIN
