"""Calibration from sums: a scale for the logits and a shift per class (Platt, 1999), and a threshold."""

import numpy as np
from numpy.typing import ArrayLike

from fedquilt.shared_models.metrics import REACH, softmax
from fedquilt.shared_models.payloads import CalibrationSums

# Logits are measured in this unit and held to a norm of one, so that no subject can sway the scale.
LOGIT_UNIT = 3.0
SENSITIVITY = 2.0  # the most that one subject adds to the sums, as an L2 norm
CURVATURE_GAIN = 2.0  # curvature is sent enlarged, to stand out of the noise, where the norm has room
NOISED_RISK_BINS = 32
PRIOR_PRECISION = 1.0
LONGEST_STEP = 1.0
USUAL_STEP = 0.5, 0.3  # under noise, the prior's deviations: of the log of the scale, and of a shift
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


def newton_step(total: CalibrationSums, so_far: np.ndarray) -> np.ndarray:
    """The change to [log of the scale, shifts]."""
    units = _per_unknown(total, LOGIT_UNIT, 1.0)
    precision = _curvature(total) + np.diag(PRIOR_PRECISION / units**2)
    pull = _centred(total.gradient) + PRIOR_PRECISION * so_far / units
    return _shortened(-np.linalg.solve(precision, pull) / units)


def noised_step(total: CalibrationSums, noise: float) -> np.ndarray:
    """The posterior mean of the first step, where each released number has noise of this deviation.

    A gradient is worth little where its curvature is small beside the noise. Newton would then go far on it.
    """
    units, curvature = _per_unknown(total, LOGIT_UNIT, 1.0), _curvature(total)
    heard = np.linalg.solve(curvature + noise**2 * np.eye(len(units)), curvature)
    precision = heard @ curvature + np.diag((units * _per_unknown(total, *USUAL_STEP)) ** -2)
    return _shortened(-np.linalg.solve(precision, heard @ _centred(total.gradient)) / units)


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
    if noise:
        cases, below = _denoised(histograms, _risk((edges[1:] + edges[:-1]) / 2), noise)
    else:
        cases, below = histograms[1].sum(), np.append(0, histograms[1].cumsum())
    missed = (1 - sensitivity) * (cases + 1)
    if missed < 1 - 1e-9 or not cases:
        odds = (1 - sensitivity) * prevalence / (1 - prevalence)
        return odds / (1 + odds)
    if noise:
        return float(_risk(np.interp(missed, below, edges)))
    return float(_risk(edges[np.searchsorted(below, np.floor(missed + 1e-9)) - 1]))


def _denoised(histograms: np.ndarray, risks: np.ndarray, noise: float) -> tuple[float, np.ndarray]:
    """The cases in all and below each edge, each erring towards a lower threshold.

    A low risk has too few cases to stand out of the noise, so all its subjects speak too. The total leaves
    out the bins that may be noise alone. The count below an edge keeps them, and adds its own deviation.
    """
    subjects = histograms.sum(0)
    expected = risks * subjects
    doubt = expected.clip(min=0) + (MISFIT * expected.clip(min=0)) ** 2
    heard = doubt / (doubt + noise**2)
    cases = expected + heard * (histograms[1] - expected)
    assumed = (1 - heard) * risks
    deviations = noise * np.sqrt(np.cumsum(assumed**2 + (heard + assumed) ** 2))
    total = cases[subjects > 2 * np.sqrt(2) * noise].clip(min=0).sum()
    return total, np.maximum.accumulate(np.append(0, cases.cumsum() + deviations))


def _risk(log_odds: ArrayLike) -> np.ndarray:
    return 1 / (1 + np.exp(np.negative(log_odds)))


def _per_unknown(total: CalibrationSums, scale: float, shift: float) -> np.ndarray:
    return np.append(scale, np.full(len(total.gradient) - 1, shift))


def _shortened(step: np.ndarray) -> np.ndarray:
    return step / max(np.abs(step).max() / LONGEST_STEP, 1)


def _centred(gradient: np.ndarray) -> np.ndarray:
    """Shifting all classes alike changes nothing, so any gradient that way is noise."""
    return np.append(gradient[0], gradient[1:] - gradient[1:].mean())


def _curvature(total: CalibrationSums) -> np.ndarray:
    """The nearest curvature that could be true."""
    centring = np.array([_centred(row) for row in np.eye(len(total.gradient))])
    values, vectors = np.linalg.eigh(centring @ (total.curvature + total.curvature.T) @ centring / 2)
    return (vectors * values.clip(min=0)) @ vectors.T / CURVATURE_GAIN
