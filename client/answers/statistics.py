"""Counts, histograms and moments of the training subjects."""

import numpy as np

from fedquilt.client.data.cohort import TEST, TRAIN, VALIDATION
from fedquilt.client.workspace import Workspace
from fedquilt.shared_models.inputs import numbers_of
from fedquilt.shared_models.payloads import AskCensus, AskHistograms, AskMoments, Census, Histograms, Moments

FARTHEST = 1e30  # keeps a sum of distances finite


def census(site: Workspace, question: AskCensus) -> Census:
    training, *others = (site.subjects(split) for split in (TRAIN, VALIDATION, TEST))
    present = training.present.astype(float)
    return Census(
        np.array([len(split) for split in (training, *others)]),
        np.bincount(training.roster.labels, minlength=len(site.protocol.classes)),
        present.T @ present,
    )


def histograms(site: Workspace, question: AskHistograms) -> Histograms:
    counts, distances = {}, {}
    for name, table in site.subjects(TRAIN).values.items():
        numbers, edges = numbers_of(site.protocol.modalities[name], table), question.edges[name]
        counts[name] = np.zeros((len(edges), edges.shape[1] + 1), dtype=np.int64)
        for row, column, cuts in zip(counts[name], numbers.T, edges, strict=True):
            row += np.bincount(cuts.searchsorted(column[~np.isnan(column)], side="right"), minlength=len(row))
        distances[name] = np.nansum(
            np.abs(numbers - edges[:, edges.shape[1] // 2]).clip(max=FARTHEST), axis=0
        )
    return Histograms(counts, distances)


def moments(site: Workspace, question: AskMoments) -> Moments:
    training, powers = site.subjects(TRAIN), {}
    for index, (name, modality) in enumerate(site.protocol.modalities.items()):
        if name in training.values and name in question.scalings:
            inputs = question.scalings[name].squashed(
                modality, training.values[name][training.present[:, index]]
            )
            powers[name] = np.stack(
                [(~np.isnan(inputs)).sum(0), np.nansum(inputs, 0), np.nansum(inputs**2, 0)]
            )
    return Moments(powers)
