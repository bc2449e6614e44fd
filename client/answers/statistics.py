"""Counts, histograms and moments of the training subjects."""

from collections.abc import Iterator

import numpy as np

from fedquilt.client.answers.groups import Groups
from fedquilt.client.data.cohort import TEST, TRAIN, VALIDATION
from fedquilt.client.workspace import Workspace
from fedquilt.shared_models.inputs import numbers_of
from fedquilt.shared_models.payloads import AskCensus, AskHistograms, AskMoments, Census, Histograms, Moments
from fedquilt.shared_models.study import Modality

FARTHEST = 1e30  # keeps a sum of distances finite


def census(site: Workspace, question: AskCensus) -> Census:
    training, groups = site.subjects(TRAIN), Groups.of(site, TRAIN)
    splits = [Groups.of(site, split) for split in (TRAIN, VALIDATION, TEST)]
    # The test sums leave a small class out, and the number of test subjects would give its size away.
    hidden = groups.too_few, splits[1].too_few, groups.ruled
    classes = training.roster.labels[:, None] == np.arange(len(site.protocol.classes))
    pairs = (training.present & holders[:, None] for holders in training.present.T)
    return Census(
        np.array([len(split.patients) for split in splits]) * ~np.array(hidden),
        classes.sum(0) * ~groups.hidden_parts(classes),
        np.array([both.sum(0) * ~groups.small(both) for both in pairs], dtype=float),
    )


def histograms(site: Workspace, question: AskHistograms) -> Histograms:
    counts, distances = {}, {}
    for name, modality, table, _ in _modalities(site):
        numbers, edges, groups = numbers_of(modality, table), question.edges[name], Groups.of(site, TRAIN)
        numbers = np.where(groups.rare(numbers), np.nan, numbers) if groups.ruled else numbers
        counts[name] = np.zeros((len(edges), edges.shape[1] + 1), dtype=np.int64)
        for row, column, cuts in zip(counts[name], numbers.T, edges, strict=True):
            known = ~np.isnan(column)
            row += groups.take(known).merged(cuts.searchsorted(column[known], side="right"), len(row))
        distances[name] = np.nansum(
            np.abs(numbers - edges[:, edges.shape[1] // 2]).clip(max=FARTHEST), axis=0
        )
    return Histograms(counts, distances)


def moments(site: Workspace, question: AskMoments) -> Moments:
    powers = {}
    for name, modality, table, holders in _modalities(site):
        if name in question.scalings:
            inputs = question.scalings[name].squashed(modality, table[holders])
            inputs[:, Groups.of(site, TRAIN).take(holders).rare_inputs(modality, inputs)] = np.nan
            powers[name] = np.stack(
                [(~np.isnan(inputs)).sum(0), np.nansum(inputs, 0), np.nansum(inputs**2, 0)]
            )
    return Moments(powers)


def _modalities(site: Workspace) -> Iterator[tuple[str, Modality, np.ndarray, np.ndarray]]:
    """Each modality that enough training patients have, with its table and which subjects have it."""
    training = site.subjects(TRAIN)
    few = Groups.of(site, TRAIN).small(training.present)
    for index, (name, modality) in enumerate(site.protocol.modalities.items()):
        if name in training.values and not few[index]:
            yield name, modality, training.values[name], training.present[:, index]
