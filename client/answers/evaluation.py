"""How a fitted network does on a site's subjects."""

from dataclasses import replace

import numpy as np

from fedquilt.client.answers.details import Tested, details
from fedquilt.client.answers.groups import Groups
from fedquilt.client.answers.refusals import offset_sums
from fedquilt.client.data.cohort import TEST, TRAIN, VALIDATION
from fedquilt.client.inference import infer
from fedquilt.client.workspace import Workspace
from fedquilt.shared_models.fit import Fit
from fedquilt.shared_models.metrics import BINS, decide, positions, softmax, tally
from fedquilt.shared_models.networks.contract import Batch
from fedquilt.shared_models.payloads import (
    AskBlendLosses,
    AskEvidenceSums,
    AskScores,
    BlendLosses,
    EvidenceSums,
    Scores,
)


def blend_losses(site: Workspace, question: AskBlendLosses) -> BlendLosses:
    if Groups.of(site, VALIDATION).too_few:
        return BlendLosses(np.zeros(len(question.shares)))
    batch, direct, _ = outputs(site, replace(question.fit, blend=np.array([1.0, 0.0])), VALIDATION)
    _, core, _ = outputs(site, replace(question.fit, blend=np.array([0.0, 1.0])), VALIDATION)
    truth = np.arange(len(batch)), batch.labels.numpy(force=True)
    chances = (softmax(share * direct + (1 - share) * core)[truth] for share in question.shares)
    return BlendLosses(np.array([-np.log(chance.clip(min=1e-300)).sum() for chance in chances]))


def evidence_sums(site: Workspace, question: AskEvidenceSums) -> EvidenceSums:
    batch, logits, evidence = outputs(site, question.fit, TRAIN)
    present = batch.present.numpy(force=True)
    sums = np.vstack([(evidence * present[..., None]).sum(0), logits.sum(0)])
    members = np.column_stack([present, np.ones(len(batch), bool)])
    few = Groups.of(site, TRAIN).small(members)
    offsets = offset_sums(site, question.fit, logits)
    return EvidenceSums(np.where(few[:, None], 0, sums), members.sum(0) * ~few, offsets)


def scores(site: Workspace, question: AskScores) -> Scores:
    fit, subjects, groups = question.fit, site.subjects(TEST), Groups.of(site, TEST)
    _, logits, evidence = outputs(site, fit, TEST)
    probabilities, labels, classes = softmax(logits), subjects.roster.labels, np.arange(logits.shape[1])
    exact = tally(probabilities, labels, threshold=fit.threshold)
    # Hiding some cells alone would give a wrong accuracy, so the matrix goes whole or not at all.
    predicted = decide(probabilities, fit.threshold)[:, None] == classes
    whole = not any(groups.small(predicted & (labels == own)[:, None]).any() for own in classes)
    # A small class is left out of every sum, or else subtracting one from another would single it out.
    kept = ~groups.small(labels[:, None] == classes)[labels]
    tested = Tested(subjects.take(kept), groups.take(kept), logits[kept], evidence[kept], fit)
    more = details(site, tested, exact.confusion if whole else None)
    if not groups.ruled:
        return replace(exact, details=more)
    bins = positions(probabilities[kept], BINS)
    histograms = tested.by_side(lambda side, own: tested.groups.take(side).smoothed(bins[side, own], BINS))
    return Scores(exact.confusion * whole, histograms, more)


def outputs(site: Workspace, fit: Fit, split: int) -> tuple[Batch, np.ndarray, np.ndarray]:
    """A split's subjects, their logits and their evidence."""
    batch = site.batch(split, fit.scalings)
    site.network.load(fit.weights)
    return batch, *infer(site.network, site.protocol, fit, batch)
