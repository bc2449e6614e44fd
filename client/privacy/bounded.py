"""A private study's answers, before noise: sums that one patient can move by no more than a stated norm.

No patient's part may depend on another's, and no key or shape on any patient.
"""

import itertools
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from fedquilt.client.answers.evaluation import outputs
from fedquilt.client.compute import prefetched, subjects_at_once
from fedquilt.client.data.cohort import TEST, TRAIN, VALIDATION
from fedquilt.client.privacy.clipping import add_clipped
from fedquilt.client.privacy.randomness import Secure
from fedquilt.client.workspace import Workspace
from fedquilt.shared_models import calibration, payloads
from fedquilt.shared_models.fit import Fit
from fedquilt.shared_models.inputs import numbers_of
from fedquilt.shared_models.metrics import NOISED_BINS, softmax, tally
from fedquilt.shared_models.networks.rows import Call, Rows
from fedquilt.shared_models.privacy.plan import clip_norm, counted_columns
from fedquilt.shared_models.study import Modality

MOST_ROWS_PER_STEP = 16  # of one patient, drawn afresh each step
LARGEST_LOGIT = 1e100
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Bounded:
    answer: object
    sensitivity: float  # the L2 norm, over all of the answer's arrays together


@dataclass(frozen=True)
class Sampling:
    """The rate that the accountant was told, and the release's own generator."""

    rate: float
    secure: Secure

    def patients(self, count: int) -> np.ndarray:
        """A Poisson sample: each patient is in it by a coin of their own."""
        return self.secure.uniform(count) < self.rate


def class_counts(site: Workspace, question: payloads.AskClassCounts, sampling: Sampling) -> Bounded:
    labels = site.subjects(TRAIN).roster.labels
    counts = np.bincount(labels, _row_shares(site.patients(TRAIN)), len(site.protocol.classes))
    return Bounded(payloads.ClassCounts(counts), 1.0)


def column_counts(site: Workspace, question: payloads.AskColumnCounts, sampling: Sampling) -> Bounded:
    """A row adds to one bin of each column that it has, and its images' features, scaled to unit norm.

    A patient adds the mean of its rows.
    """
    training, modalities = site.subjects(TRAIN), site.protocol.modalities
    present = training.present[:, [list(modalities).index(name) for name in site.modalities]]
    # The squared norm of a row's part, before weights. A narrow modality's columns tend to matter more.
    sizes = np.array(
        [2 if modalities[m].has_features else len(counted_columns(modalities[m])) for m in site.modalities]
    )
    weights = present * sizes.clip(min=1) ** -0.25
    norms = np.sqrt(weights**2 @ sizes).clip(min=1e-12)
    weights *= (_row_shares(site.patients(TRAIN)) / norms)[:, None]
    counts = payloads.ColumnCounts({}, {}, {})
    for name, own in zip(site.modalities, weights.T, strict=True):
        modality, table = modalities[name], training.values[name]
        if modality.has_features:
            units = np.nan_to_num(numbers_of(modality, table)) / math.sqrt(modality.width)
            counts.features[name] = np.append(own @ units, own.sum())
        else:
            counts.numbers[name], counts.categories[name] = _count(modality, table, question.edges[name], own)
    return Bounded(counts, 1.0)


def _count(
    modality: Modality, table: np.ndarray, edges: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    categories: list[np.ndarray] = [np.zeros(0)]
    numbers, cuts = [], iter(edges)
    for column in counted_columns(modality):
        cells, levels = table[:, column], modality.levels[column]
        if levels:
            categories.append(
                np.bincount(np.where(np.isnan(cells), levels, cells).astype(int), weights, levels + 1)
            )
        else:
            bins = np.where(np.isnan(cells), edges.shape[1] + 1, (cells[:, None] >= next(cuts)).sum(1))
            numbers.append(np.bincount(bins, weights, edges.shape[1] + 2))
    return np.reshape(numbers, (-1, edges.shape[1] + 2)), np.concatenate(categories)


def gradient(site: Workspace, question: payloads.AskGradient, sampling: Sampling) -> Bounded:
    """DP-SGD's sum (Abadi et al., 2016). An empty sample gives zeros, and is released like any other."""
    network, clip = site.network, clip_norm(site.protocol)
    training, patients = site.batch(TRAIN, question.scalings), site.patients(TRAIN)
    network.load(question.weights)
    network.gradient.zero_()
    draws, components = sampling.secure.draws().on(network.flat.device), frozenset(site.trainable)
    # A request may leave out a scaling. Which layers run on a subject with no input depends on its batch.
    usable = training.present.any(1).numpy(force=True)
    chunks, ahead = itertools.tee(_sample(patients, usable, sampling, subjects_at_once(site.protocol)))
    norms = [network.flat[:0]]
    for subjects, batch in zip(
        chunks, prefetched(training.take(torch.from_numpy(s)) for s in ahead), strict=True
    ):
        batch = network.taught(batch, question.teacher)
        calls: list[Call] = []
        output = network(batch, Rows.of(batch.present, draws, calls), question.blend.tolist())
        owners = pd.factorize(patients[subjects])[0]
        norms.append(add_clipped(output.loss(batch.labels), calls, owners, clip, components))
    if unsound := int((~torch.cat(norms).isfinite()).sum()):
        _log.warning("%d patients' gradients were not finite, and added zero.", unsound)
    sums = network.components.split(network.gradient.numpy(force=True), site.trainable)
    return Bounded(payloads.Gradient(sums), clip)


def _sample(
    patients: np.ndarray, usable: np.ndarray, sampling: Sampling, at_once: int
) -> Iterator[np.ndarray]:
    """The usable subjects of a Poisson sample of the patients, in chunks that each hold whole patients."""
    sizes = np.bincount(patients)
    subjects = np.flatnonzero(sampling.patients(len(sizes))[patients] & usable)
    # Patients with as many rows go together, so that joining their rows pads little.
    owners = patients[subjects]
    subjects = subjects[np.lexsort((sampling.secure.uniform(len(subjects)), owners, sizes[owners]))]
    place = np.arange(len(subjects))
    rank = place - np.maximum.accumulate(place * (np.diff(patients[subjects], prepend=-1) != 0))
    subjects, rank = subjects[rank < MOST_ROWS_PER_STEP], rank[rank < MOST_ROWS_PER_STEP]
    chunks = math.ceil(len(subjects) / at_once)  # of one size, since a small last one costs much
    chunk = (np.arange(len(subjects)) - rank) * chunks // max(len(subjects), 1)
    return iter(np.split(subjects, np.flatnonzero(np.diff(chunk)) + 1) if len(subjects) else ())


def calibration_sums(site: Workspace, question: payloads.AskCalibrationSums, sampling: Sampling) -> Bounded:
    logits, labels, weights = _judged(site, question.fit, VALIDATION)
    return Bounded(calibration.sums(logits, labels, weights), calibration.SENSITIVITY)


def risks(site: Workspace, question: payloads.AskRisks, sampling: Sampling) -> Bounded:
    logits, labels, weights = _judged(site, question.fit, VALIDATION)
    histograms = tally(softmax(logits), labels, calibration.NOISED_RISK_BINS, weights).histograms
    return Bounded(payloads.Risks(histograms[1]), 1.0)


def scores(site: Workspace, question: payloads.AskScores, sampling: Sampling) -> Bounded:
    logits, labels, weights = _judged(site, question.fit, TEST)
    answer = tally(softmax(logits), labels, NOISED_BINS, weights, question.fit.threshold)
    return Bounded(answer, math.sqrt(len(site.protocol.classes) + 1))


def _judged(site: Workspace, fit: Fit, split: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A split's logits, labels and weights. A subject whose logits have overflowed weighs nothing."""
    with np.errstate(all="ignore"):
        batch, logits, _ = outputs(site, fit, split)
        sound = (np.abs(logits) < LARGEST_LOGIT).all(1)
    weights = _row_shares(site.patients(split)) * sound
    return np.where(sound[:, None], logits, 0), batch.labels.numpy(force=True), weights


def _row_shares(patients: np.ndarray) -> np.ndarray:
    """Weights for the subjects that sum to one for each patient."""
    return 1 / np.bincount(patients)[patients]
